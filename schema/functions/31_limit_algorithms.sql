-- The algorithms, as functions of a key's row. Nothing here writes.

CREATE OR REPLACE FUNCTION pgconsole.limit_tokens(k pgconsole.limit_keys, t float8) RETURNS float8
LANGUAGE sql IMMUTABLE AS $$
    SELECT least(k.capacity, k.tokens + (t - k.at) * k.refill)
$$;

-- Seconds from k.at until the whole quota is back.
CREATE OR REPLACE FUNCTION pgconsole.limit_reset_after(k pgconsole.limit_keys) RETURNS float8
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(k.full_at - k.at, (k.capacity - k.tokens) / k.refill)
$$;

-- Seconds from k.at until a refused hit of this cost would pass.
CREATE OR REPLACE FUNCTION pgconsole.limit_retry_after(k pgconsole.limit_keys, cost integer) RETURNS float8
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    missing float8 := cost - k.tokens;
BEGIN
    IF k.rule = 'block' OR cost > k.capacity THEN
        -- Only the end of the rule helps. One that has none is worth asking about again tomorrow.
        RETURN coalesce(k.rule_ends - k.at, 86400);
    ELSIF k.algorithm = 'token_bucket' THEN
        RETURN missing / k.refill;
    ELSIF k.algorithm = 'sliding_window' THEN
        FOR entry IN 1 .. coalesce(cardinality(k.log_tokens), 0) LOOP
            missing := missing - k.log_tokens[entry];
            IF missing <= 0 THEN
                RETURN k.log_ends[entry] - k.at;
            END IF;
        END LOOP;
    ELSIF k.algorithm = 'sliding_counter' THEN
        -- The time at which the earlier window's weight, or else this one's, has fallen far enough.
        RETURN 1e-6 + k.full_at - k.at - k.span * CASE WHEN missing <= k.log_tokens[2]
            THEN 1 + (k.log_tokens[2] - missing + 1) / k.log_tokens[1]
            ELSE (k.capacity - cost + 1) / (k.capacity - k.tokens - k.log_tokens[2])
        END;
    END IF;
    RETURN k.full_at - k.at;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.limit_passes(k pgconsole.limit_keys, cost integer) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE k.rule WHEN 'block' THEN false WHEN 'allow' THEN true ELSE k.tokens >= cost END
$$;

CREATE OR REPLACE FUNCTION pgconsole.limit_remaining(k pgconsole.limit_keys) RETURNS integer
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE k.rule WHEN 'block' THEN 0 WHEN 'allow' THEN k.capacity ELSE greatest(floor(k.tokens), 0) END::integer
$$;

CREATE OR REPLACE FUNCTION pgconsole.limit_describe(k pgconsole.limit_keys, allowed boolean, cost integer)
RETURNS pgconsole.limit_decision LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(
        allowed, pgconsole.limit_remaining(k), CASE WHEN allowed THEN 0 ELSE pgconsole.limit_retry_after(k, cost) END,
        CASE WHEN k.tokens < k.capacity THEN pgconsole.limit_reset_after(k) ELSE 0 END, k.capacity::integer, k.rule
    )::pgconsole.limit_decision
$$;

-- Never more than the quota in any one period. Up to a quota of 100 the log holds every hit. Above that,
-- hits that follow closely share an entry for a hundredth of the period, and all come back at its end.
CREATE OR REPLACE FUNCTION pgconsole.limit_slide_log(k pgconsole.limit_keys, cost integer)
RETURNS pgconsole.limit_keys LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    entries integer := coalesce(cardinality(k.log_ends), 0);
    in_last float8 := k.capacity - k.tokens;
    first integer := 1;
BEGIN
    FOR entry IN 1 .. entries - 1 LOOP
        in_last := in_last - k.log_tokens[entry];
    END LOOP;
    k.log_tokens := k.log_tokens || in_last;
    WHILE first <= entries AND k.log_ends[first] <= k.at LOOP
        k.tokens := k.tokens + k.log_tokens[first];
        first := first + 1;
    END LOOP;
    entries := entries - (in_last = 0)::integer;
    k.log_ends := k.log_ends[first : entries];
    IF k.tokens >= cost AND coalesce(k.rule, 'rate') = 'rate' THEN
        k.steady_until := k.at + CASE WHEN k.capacity > 100 AND k.log_ends[cardinality(k.log_ends)] > k.at + 0.99 * k.span
            THEN k.span / 100 ELSE 0 END;
        k.log_tokens := k.log_tokens[first : entries];
        IF k.log_ends[cardinality(k.log_ends)] >= k.at + k.span THEN
            -- The last entry is still open.
            k.steady_until := k.log_ends[cardinality(k.log_ends)] - k.span;
            k.log_tokens := trim_array(k.log_tokens, 1);
        ELSE
            k.log_ends := k.log_ends || k.steady_until + k.span;
        END IF;
    ELSE
        -- No entry is open, so a cheaper hit must not pass by a shortcut.
        k.steady_until := CASE WHEN k.tokens >= 1 AND k.rule IS DISTINCT FROM 'block' THEN k.at END;
        k.log_tokens := k.log_tokens[first : entries - 1];
    END IF;
    k.steady_until := least(k.steady_until, k.log_ends[1]);
    k.full_at := coalesce(k.log_ends[cardinality(k.log_ends)], k.at);
    RETURN k;
END $$;

-- Two fixed windows: the earlier one's count weighs less and less as the later one passes. k.full_at is a
-- period past the later one's end, and k.log_tokens holds the earlier count and its weight, rounded down.
CREATE OR REPLACE FUNCTION pgconsole.limit_slide_counter(k pgconsole.limit_keys, was pgconsole.limit_keys)
RETURNS pgconsole.limit_keys LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    window_end float8 := was.full_at - was.span;
    earlier float8 := was.log_tokens[1];
    later float8 := was.capacity - was.tokens - was.log_tokens[2];
    weight float8;
BEGIN
    IF (k.at < window_end) IS NOT TRUE THEN
        earlier := CASE WHEN k.at < was.full_at THEN later ELSE 0 END;
        later := 0;
        window_end := CASE WHEN earlier > 0 THEN was.full_at END;
    END IF;
    window_end := least(window_end, k.at + k.span);
    weight := floor(earlier * (window_end - k.at) / k.span);
    k.tokens := k.capacity - later - weight;
    k.log_tokens := ARRAY[earlier, weight];
    k.full_at := window_end + k.span;
    k.steady_until := window_end - k.span * weight / greatest(earlier, 1);
    RETURN k;
END $$;

-- The narrowest target wins, and then the rule that names the policy.
CREATE OR REPLACE FUNCTION pgconsole.limit_apply_rules(k pgconsole.limit_keys, t float8)
RETURNS pgconsole.limit_keys LANGUAGE plpgsql STABLE AS $$
DECLARE
    any_rules boolean;
    r pgconsole.limit_rules;
BEGIN
    SELECT v.version, EXISTS (SELECT FROM pgconsole.limit_rules s WHERE s.id > 0) INTO k.rules_version, any_rules
    FROM pgconsole.limit_rules_version v WHERE v.only_row;
    k.address := coalesce(k.address, pgconsole.limit_network(k.key));
    IF any_rules THEN
        SELECT * INTO r FROM pgconsole.limit_rules s
        WHERE (s.target = k.key OR s.network >>= k.address OR s.target IS NULL)
            AND (s.policy IS NULL OR s.policy = k.policy) AND (s.expires_at IS NULL OR s.expires_at > to_timestamp(t))
        ORDER BY s.target IS NULL, masklen(s.network) DESC, s.policy
        LIMIT 1;
    END IF;
    k.rule := r.action;
    k.rule_ends := date_part('epoch', r.expires_at);
    k.allowance := coalesce(r.quota, k.quota);
    k.capacity := coalesce(r.quota, k.burst);
    k.span := date_part('epoch', coalesce(r.period, k.period));
    RETURN k;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.limit_saw_the_rules(k pgconsole.limit_keys) RETURNS boolean
LANGUAGE sql VOLATILE AS $$
    SELECT k.rules_version = pg_sequence_last_value('pgconsole.limit_rules_changes')
$$;

-- The row as it stands at time t, ready for a hit of this cost, or for none if the cost is NULL.
CREATE OR REPLACE FUNCTION pgconsole.limit_renewed(was pgconsole.limit_keys, t float8, cost integer)
RETURNS pgconsole.limit_keys LANGUAGE plpgsql AS $$
DECLARE
    k pgconsole.limit_keys := was;
BEGIN
    IF pgconsole.limit_saw_the_rules(k) IS NOT TRUE OR t >= k.rule_ends THEN
        k := pgconsole.limit_apply_rules(k, t);
    END IF;
    -- What has been used stays used when a rule changes the capacity, or the clock is set back.
    k.tokens := coalesce(pgconsole.limit_tokens(was, greatest(t, was.at)) + (k.capacity - was.capacity), k.capacity);
    k.at := t;
    k.refill := 0;
    IF k.algorithm = 'token_bucket' THEN
        k.tokens := greatest(k.tokens, 0);
        k.refill := k.allowance / k.span;
        k.steady_until := NULL;
    ELSIF k.algorithm = 'fixed_window' THEN
        IF (t < k.full_at AND k.tokens < k.capacity) IS NOT TRUE THEN
            k.tokens := k.capacity;
            k.full_at := NULL;
        END IF;
        k.full_at := least(k.full_at, t + k.span);
        k.steady_until := k.full_at;
    ELSIF k.algorithm = 'sliding_window' THEN
        k := pgconsole.limit_slide_log(k, cost);
    ELSE
        k := pgconsole.limit_slide_counter(k, was);
    END IF;
    RETURN k;
END $$;
