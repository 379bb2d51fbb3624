-- Deciding on hits. limit_take can decide any hit. limit_hit and limit_hit_many first try one small UPDATE
-- for the usual case, since PostgreSQL compiles each expression of a statement again on every call.
--
-- They forbid sequential scans: a plan made while the table was nearly empty would otherwise still be
-- in use when a flood of new keys arrives.

-- Decides `times` hits in a row on the key that `wanted` identifies.
CREATE OR REPLACE FUNCTION pgconsole.limit_take(wanted pgconsole.limit_keys, cost integer, times integer)
RETURNS pgconsole.limit_decision[] LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    k pgconsole.limit_keys;
    known boolean;
    allowed boolean;
    decisions pgconsole.limit_decision[];
BEGIN
    SELECT * INTO k FROM pgconsole.limit_keys s
    WHERE (s.key, s.policy, s.period, s.quota, s.burst, s.algorithm)
        = (wanted.key, wanted.policy, wanted.period, wanted.quota, wanted.burst, wanted.algorithm)
    FOR UPDATE;
    known := FOUND;
    k := pgconsole.limit_renewed(CASE WHEN known THEN k ELSE wanted END, pgconsole.limit_clock(), cost);
    IF k.minute IS DISTINCT FROM floor(k.at / 60) THEN
        k := pgconsole.limit_turn_minute(k, floor(k.at / 60)::integer);
    END IF;
    k.steady_until := CASE WHEN k.rule IS DISTINCT FROM 'allow'
        THEN least(k.steady_until, k.rule_ends, (k.minute + 1) * float8 '60') END;

    FOR hit IN 1 .. times LOOP
        allowed := pgconsole.limit_passes(k, cost);
        IF NOT allowed THEN
            k.denied := k.denied + 1;
        ELSIF k.rule IS DISTINCT FROM 'allow' THEN
            k.tokens := k.tokens - cost;
        END IF;
        decisions[hit] := pgconsole.limit_describe(k, allowed, cost);
    END LOOP;
    k.hits := k.hits + times;
    k.heat := pgconsole.limit_heat(k.heat, k.hits);

    IF known THEN
        UPDATE pgconsole.limit_keys s
        SET tokens = k.tokens, at = k.at, refill = k.refill, capacity = k.capacity, full_at = k.full_at,
            steady_until = k.steady_until, rules_version = k.rules_version, rule = k.rule, rule_ends = k.rule_ends,
            allowance = k.allowance, span = k.span, address = k.address, log_ends = k.log_ends,
            log_tokens = k.log_tokens, minute = k.minute, hits = k.hits, denied = k.denied, heat = k.heat,
            past_hits = k.past_hits, past_denied = k.past_denied, keep_until = NULL
        WHERE (s.key, s.policy, s.period, s.quota, s.burst, s.algorithm)
            = (k.key, k.policy, k.period, k.quota, k.burst, k.algorithm);
    ELSE
        INSERT INTO pgconsole.limit_keys VALUES (k.*) ON CONFLICT DO NOTHING;
    END IF;
    IF FOUND THEN
        RETURN decisions;
    END IF;
    -- Another process created the key meanwhile.
    RETURN pgconsole.limit_take(wanted, cost, times);
END $$;

CREATE OR REPLACE FUNCTION pgconsole.limit_is_steady(k pgconsole.limit_keys, t float8) RETURNS boolean
LANGUAGE sql VOLATILE AS $$
    SELECT t >= k.at AND t < k.steady_until AND pgconsole.limit_saw_the_rules(k)
$$;

-- How many of `times` hits in a row pass on a steady key.
CREATE OR REPLACE FUNCTION pgconsole.limit_passing(k pgconsole.limit_keys, t float8, price float8, times bigint)
RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN k.rule = 'block' THEN 0 ELSE greatest(least(floor(pgconsole.limit_tokens(k, t) / price), times), 0)::integer END
$$;

-- Counts one hit, and says whether it may pass. Times are in seconds. A refused hit takes nothing.
-- The key stays locked until the transaction ends, so call this outside any longer one.
CREATE OR REPLACE FUNCTION pgconsole.limit_hit(
    key text, quota integer, period interval, cost integer DEFAULT 1, policy text DEFAULT 'default',
    algorithm text DEFAULT 'token_bucket', burst integer DEFAULT NULL
) RETURNS pgconsole.limit_decision
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    -- No time, and so no shortcut, for a cost that limit_identify will refuse.
    t float8 := CASE WHEN cost > 0 THEN pgconsole.limit_clock() END;
    price float8 := cost;
    decision pgconsole.limit_decision;
    refused pgconsole.limit_keys;
BEGIN
    UPDATE pgconsole.limit_keys k
    SET tokens = pgconsole.limit_tokens(k, t) - price, at = t, hits = k.hits + 1, heat = pgconsole.limit_heat(k.heat, k.hits + 1)
    WHERE (k.key, k.policy, k.period, k.quota, k.burst, k.algorithm) = (limit_hit.key, limit_hit.policy,
            limit_hit.period, limit_hit.quota, coalesce(limit_hit.burst, limit_hit.quota), limit_hit.algorithm)
        AND k.tokens >= price AND k.rule IS DISTINCT FROM 'block' AND pgconsole.limit_is_steady(k, t)
    RETURNING true, floor(k.tokens)::integer, float8 '0', pgconsole.limit_reset_after(k), k.capacity::integer, k.rule
    INTO decision;
    IF FOUND THEN
        RETURN decision;
    END IF;
    UPDATE pgconsole.limit_keys k
    SET tokens = pgconsole.limit_tokens(k, t), at = t, hits = k.hits + 1, denied = k.denied + 1,
        heat = pgconsole.limit_heat(k.heat, k.hits + 1)
    WHERE (k.key, k.policy, k.period, k.quota, k.burst, k.algorithm) = (limit_hit.key, limit_hit.policy,
            limit_hit.period, limit_hit.quota, coalesce(limit_hit.burst, limit_hit.quota), limit_hit.algorithm)
        AND cost <= k.burst AND pgconsole.limit_passing(k, t, price, 1) = 0 AND pgconsole.limit_is_steady(k, t)
    RETURNING k.* INTO refused;
    IF FOUND THEN
        RETURN pgconsole.limit_describe(refused, false, cost);
    END IF;
    RETURN (pgconsole.limit_take(pgconsole.limit_identify(key, quota, period, cost, policy, algorithm, burst), cost, 1))[1];
END $$;

-- A decision for each key, in the order given. A repeated key is decided in its own order.
CREATE OR REPLACE FUNCTION pgconsole.limit_hit_many(
    keys text[], quota integer, period interval, cost integer DEFAULT 1, policy text DEFAULT 'default',
    algorithm text DEFAULT 'token_bucket', burst integer DEFAULT NULL
) RETURNS SETOF pgconsole.limit_decision
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    wanted pgconsole.limit_keys := pgconsole.limit_identify('any', quota, period, cost, policy, algorithm, burst);
    t float8 := pgconsole.limit_clock();
    price float8 := cost;
    one record;
    k pgconsole.limit_keys;
    taken pgconsole.limit_decision[];
    decisions pgconsole.limit_decision[] := array_fill(NULL::pgconsole.limit_decision, ARRAY[coalesce(cardinality(keys), 0)]);
BEGIN
    -- The upsert locks every row, served or not, and in sorted order, so two calls cannot deadlock.
    FOR one IN
        WITH asked AS MATERIALIZED (
            SELECT pgconsole.limit_key(u.key) COLLATE "C" AS key,
                array_agg(u.place::integer ORDER BY u.place) AS places
            FROM unnest(keys) WITH ORDINALITY u (key, place) GROUP BY 1 ORDER BY 1
        ), served AS (
            INSERT INTO pgconsole.limit_keys AS s (key, policy, period, quota, burst, algorithm, hits)
            SELECT pgconsole.limit_checked_name(a.key, 'key', 1000), wanted.policy, wanted.period, wanted.quota,
                wanted.burst, wanted.algorithm, cardinality(a.places)
            FROM asked a
            ON CONFLICT (key, policy, period, quota, burst, algorithm) DO UPDATE
            SET passed = pgconsole.limit_passing(s, t, price, excluded.hits),
                tokens = pgconsole.limit_tokens(s, t) - pgconsole.limit_passing(s, t, price, excluded.hits) * price,
                denied = s.denied + excluded.hits - pgconsole.limit_passing(s, t, price, excluded.hits),
                at = t, hits = s.hits + excluded.hits, heat = pgconsole.limit_heat(s.heat, s.hits + excluded.hits)
            WHERE pgconsole.limit_is_steady(s, t)
            RETURNING s.key, s.passed IS NOT NULL AS served, s AS state,
                CASE WHEN s.passed IS NOT NULL THEN pgconsole.limit_describe(s, s.passed > 0, cost) END AS decision
        )
        SELECT key, places, served.served, decision, CASE WHEN cardinality(places) > 1 THEN state END AS state
        FROM asked FULL JOIN served USING (key)
    LOOP
        IF one.served AND cardinality(one.places) = 1 THEN
            decisions[one.places[1]] := one.decision;
        ELSIF one.served THEN
            k := one.state;
            FOR hit IN REVERSE cardinality(one.places) .. 1 LOOP
                decisions[one.places[hit]] := pgconsole.limit_describe(k, hit <= k.passed, cost);
                k.tokens := k.tokens + CASE WHEN hit <= k.passed THEN price ELSE 0 END;
            END LOOP;
        ELSE
            wanted.key := one.key;
            taken := pgconsole.limit_take(wanted, cost, cardinality(one.places));
            FOR hit IN 1 .. cardinality(one.places) LOOP
                decisions[one.places[hit]] := taken[hit];
            END LOOP;
        END IF;
    END LOOP;
    RETURN QUERY SELECT * FROM unnest(decisions);
END $$;

-- The key's row as it stands now, without a hit and without a lock.
CREATE OR REPLACE FUNCTION pgconsole.limit_inspect(wanted pgconsole.limit_keys) RETURNS pgconsole.limit_keys
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    k pgconsole.limit_keys;
BEGIN
    SELECT * INTO k FROM pgconsole.limit_keys s
    WHERE (s.key, s.policy, s.period, s.quota, s.burst, s.algorithm)
        = (wanted.key, wanted.policy, wanted.period, wanted.quota, wanted.burst, wanted.algorithm);
    RETURN pgconsole.limit_renewed(CASE WHEN FOUND THEN k ELSE wanted END, pgconsole.limit_clock(), NULL);
END $$;

-- Whether such a hit would pass now. It counts nothing.
CREATE OR REPLACE FUNCTION pgconsole.limit_peek(
    key text, quota integer, period interval, cost integer DEFAULT 1, policy text DEFAULT 'default',
    algorithm text DEFAULT 'token_bucket', burst integer DEFAULT NULL
) RETURNS pgconsole.limit_decision
LANGUAGE plpgsql AS $$
DECLARE
    k pgconsole.limit_keys := pgconsole.limit_inspect(
        pgconsole.limit_identify(key, quota, period, cost, policy, algorithm, burst));
BEGIN
    RETURN pgconsole.limit_describe(k, pgconsole.limit_passes(k, cost), cost);
END $$;
