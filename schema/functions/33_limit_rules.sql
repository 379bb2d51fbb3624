-- Rules, and giving quota back. A target is a key, an address or a network; NULL is every key.

-- The target's one spelling. What looks like a mistyped address is refused, since it would match nothing.
CREATE OR REPLACE FUNCTION pgconsole.limit_target(target text) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    network inet := pgconsole.limit_network(trim(pgconsole.limit_checked_name(target, 'key', 1000)));
BEGIN
    IF network IS NULL AND trim(target) ~ E'^([0-9]+(\\.[0-9*]+){3}|[0-9]+(\\.[0-9*]+){1,3}/.*|[0-9a-fA-F:]*::[0-9a-fA-F:]*/.*)$' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%L is not a valid address or network', target),
            HINT = 'write it like 203.0.113.7, 203.0.113.0/24 or 2001:db8::/48';
    END IF;
    RETURN coalesce(abbrev(network), target);
END $$;

-- True for a network that holds more than one key.
CREATE OR REPLACE FUNCTION pgconsole.limit_is_wide(network inet) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(masklen(network) < CASE family(network) WHEN 4 THEN 32 ELSE 64 END, false)
$$;

CREATE OR REPLACE FUNCTION pgconsole.limit_covers(k pgconsole.limit_keys, target text, network inet, policy text)
RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT (policy IS NULL OR k.policy = policy) AND CASE
        WHEN target IS NULL THEN true
        WHEN pgconsole.limit_is_wide(network) THEN k.address <<= network
        ELSE k.key = target
    END
$$;

-- The keys that were hit in the last five minutes and that a rule for this target would cover, and their hits.
CREATE OR REPLACE FUNCTION pgconsole.limit_reach(
    INOUT target text, policy text DEFAULT NULL, OUT several boolean, OUT keys bigint, OUT hits bigint
) LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan SET jit = off AS $$
DECLARE
    this_minute integer := floor(pgconsole.limit_clock() / 60);
    network inet;
BEGIN
    target := pgconsole.limit_target(target);
    network := pgconsole.limit_network(target);
    several := target IS NULL OR pgconsole.limit_is_wide(network);
    SELECT count(DISTINCT k.key), coalesce(sum(pgconsole.limit_recent(k.hits, k.past_hits, k.minute, this_minute)), 0)
    INTO keys, hits
    FROM pgconsole.limit_keys k
    WHERE pgconsole.limit_covers(k, target, network, limit_reach.policy) AND k.minute > this_minute - 5;
END $$;

-- Saves a rule, in place of any other for the same target and policy. The action is block, allow or rate.
CREATE OR REPLACE FUNCTION pgconsole.limit_set_rule(
    target text, action text, quota integer DEFAULT NULL, period interval DEFAULT NULL,
    policy text DEFAULT NULL, expires_in interval DEFAULT NULL, reason text DEFAULT ''
) RETURNS pgconsole.limit_rules LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    saved pgconsole.limit_rules;
BEGIN
    IF (action IN ('block', 'allow', 'rate')) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = format('a rule''s action is block, allow or rate, not %L', action);
    ELSIF expires_in <= interval '0' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a rule must last longer than 0 seconds',
            HINT = 'leave the expiry out to keep it until it is removed';
    ELSIF length(reason) > 1000 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('a reason takes at most 1000 characters, not %s', length(reason));
    END IF;
    target := pgconsole.limit_target(target);
    INSERT INTO pgconsole.limit_rules AS r (target, network, policy, action, quota, period, reason, expires_at)
    VALUES (
        target, pgconsole.limit_network(target),
        CASE WHEN policy IS NOT NULL THEN pgconsole.limit_checked_name(policy, 'policy', 200) END, action,
        CASE action WHEN 'rate' THEN pgconsole.limit_checked_quota(quota, period) ELSE quota END, period,
        coalesce(reason, ''), to_timestamp(pgconsole.limit_clock() + date_part('epoch', expires_in))
    )
    ON CONFLICT (target, policy) DO UPDATE
    SET action = excluded.action, quota = excluded.quota, period = excluded.period, reason = excluded.reason,
        created_at = excluded.created_at, expires_at = excluded.expires_at
    RETURNING * INTO saved;
    RETURN saved;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.limit_remove_rule(target text, policy text DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    spelled text := pgconsole.limit_target(target);
BEGIN
    DELETE FROM pgconsole.limit_rules r
    WHERE (r.target = spelled OR r.target IS NULL AND spelled IS NULL) AND r.policy IS NOT DISTINCT FROM limit_remove_rule.policy;
    RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.limit_rules_changed() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE pgconsole.limit_rules_version SET version = nextval('pgconsole.limit_rules_changes');
    RETURN NULL;
END $$;

CALL pgconsole.ensure_trigger('pgconsole.limit_rules', 'changed', $$
    CREATE TRIGGER changed BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON pgconsole.limit_rules
    FOR EACH STATEMENT EXECUTE FUNCTION pgconsole.limit_rules_changed()
$$);

-- Gives the whole quota back, and keeps the counts. Returns the number of counters: a key has one for each limit.
CREATE OR REPLACE FUNCTION pgconsole.limit_restore(
    keys text[], of_policy text, policy_prefix text, of_quota integer, of_period interval
) RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    restored bigint;
BEGIN
    WITH chosen AS MATERIALIZED (
        SELECT k.key, k.policy, k.period, k.quota, k.burst, k.algorithm FROM pgconsole.limit_keys k
        WHERE k.key = ANY (keys) AND (of_policy IS NULL OR k.policy = of_policy) AND starts_with(k.policy, policy_prefix)
            AND (of_quota IS NULL OR (k.quota, k.period) = (of_quota, of_period))
        ORDER BY k.key FOR UPDATE -- The order in which hits take their locks.
    )
    UPDATE pgconsole.limit_keys k
    SET tokens = k.capacity, steady_until = NULL, full_at = NULL, log_ends = NULL, log_tokens = NULL
    FROM chosen c
    WHERE (k.key, k.policy, k.period, k.quota, k.burst, k.algorithm)
        = (c.key, c.policy, c.period, c.quota, c.burst, c.algorithm);
    GET DIAGNOSTICS restored = ROW_COUNT;
    RETURN restored;
END $$;

-- One key, whatever it looks like: a user named 0.0.0.0/0 resets nobody else.
CREATE OR REPLACE FUNCTION pgconsole.limit_reset(
    key text, policy text DEFAULT NULL, quota integer DEFAULT NULL, period interval DEFAULT NULL
) RETURNS bigint LANGUAGE sql AS $$
    SELECT pgconsole.limit_restore(
        ARRAY[pgconsole.limit_key(pgconsole.limit_checked_name(key, 'key', 1000))], policy, '', quota, period)
$$;

-- Resets the next few thousand keys that the target covers. Call it again with `after` until that is NULL.
CREATE OR REPLACE FUNCTION pgconsole.limit_reset_batch(
    target text, policy text DEFAULT NULL, policy_prefix text DEFAULT '', INOUT after text DEFAULT '', OUT count bigint
) LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan SET jit = off AS $$
DECLARE
    batch CONSTANT integer := 2000;
    spelled text := pgconsole.limit_target(target);
    network inet := pgconsole.limit_network(spelled);
    keys text[] := ARRAY(
        SELECT k.key FROM pgconsole.limit_keys k
        WHERE k.key > after AND pgconsole.limit_covers(k, spelled, network, limit_reset_batch.policy)
            AND starts_with(k.policy, policy_prefix)
        ORDER BY k.key LIMIT batch
    );
BEGIN
    count := pgconsole.limit_restore(keys, policy, policy_prefix, NULL, NULL);
    after := keys[batch];
END $$;
