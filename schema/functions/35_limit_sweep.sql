-- Writes the totals of the minutes that have finished since the last call. It reads only the keys hit since then.
CREATE OR REPLACE FUNCTION pgconsole.limit_roll_up(t float8) RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    -- A hit that read the clock just before the minute ended has a second to commit.
    finished integer := floor((t - 1) / 60) - 1;
    rolled integer := greatest(
        (SELECT date_part('epoch', max(h.minute)) / 60 FROM pgconsole.limit_history h), finished - 1440);
BEGIN
    IF rolled >= finished THEN
        RETURN;
    END IF;
    INSERT INTO pgconsole.limit_history (minute, hits, denied)
    SELECT to_timestamp(minute * 60.0), coalesce(sum(hits), 0), coalesce(sum(denied), 0)
    FROM (
        SELECT last_seen.minute - c.age + 1 AS minute, c.hits, c.denied
        FROM (
            SELECT k.minute, sum(k.hits)::bigint AS hits, sum(k.denied)::bigint AS denied,
                ARRAY[sum(k.past_hits[1]), sum(k.past_hits[2]), sum(k.past_hits[3]), sum(k.past_hits[4])]::bigint[] AS past_hits,
                ARRAY[sum(k.past_denied[1]), sum(k.past_denied[2]), sum(k.past_denied[3]), sum(k.past_denied[4])]::bigint[] AS past_denied
            FROM pgconsole.limit_keys k WHERE k.minute > rolled GROUP BY k.minute
        ) last_seen, unnest(
            pgconsole.limit_by_minute(last_seen.hits, last_seen.past_hits, 0, 0),
            pgconsole.limit_by_minute(last_seen.denied, last_seen.past_denied, 0, 0)
        ) WITH ORDINALITY c (hits, denied, age)
        UNION ALL
        SELECT finished, 0, 0 -- Marks how far the roll-up has come.
    ) counted
    WHERE minute > rolled AND minute <= finished
    GROUP BY counted.minute;
    DELETE FROM pgconsole.limit_history h WHERE h.minute <= to_timestamp((finished - 1440) * 60.0);
END $$;

CREATE OR REPLACE FUNCTION pgconsole.sweep_limits() RETURNS TABLE (action text, count bigint, more boolean)
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    batch CONSTANT integer := 5000;
    t float8 := pgconsole.limit_clock();
    idle_since integer := floor(t / 60) - 5;
    idle tid[];
    expired bigint[];
BEGIN
    PERFORM pgconsole.limit_roll_up(t);

    idle := ARRAY(
        SELECT k.ctid FROM pgconsole.limit_keys k WHERE k.minute <= idle_since
        ORDER BY k.minute LIMIT batch FOR UPDATE SKIP LOCKED
    ) || ARRAY(
        SELECT k.ctid FROM pgconsole.limit_keys k WHERE k.keep_until <= t
        ORDER BY k.keep_until LIMIT batch FOR UPDATE SKIP LOCKED
    );
    -- Forgetting a key that is still owed tokens would give them back early. Set it aside until then.
    DELETE FROM pgconsole.limit_keys k
    WHERE k.ctid = ANY (idle) AND (k.tokens >= k.capacity OR k.at + pgconsole.limit_reset_after(k) <= t OR k.keep_until <= t);
    GET DIAGNOSTICS count = ROW_COUNT;
    UPDATE pgconsole.limit_keys k SET minute = NULL, keep_until = k.at + pgconsole.limit_reset_after(k)
    WHERE k.ctid = ANY (idle);
    action := 'idle limiter keys deleted';
    more := cardinality(idle) >= batch;
    RETURN NEXT;

    -- Any statement that could change the rules makes every key look at them again, so ask first. The same
    -- statement brings the version level with its sequence, which a rollback or a crash leaves ahead.
    count := 0;
    expired := ARRAY(SELECT r.id FROM pgconsole.limit_rules r WHERE r.expires_at <= to_timestamp(t) LIMIT batch);
    PERFORM FROM pgconsole.limit_rules_version v
    WHERE expired <> '{}' OR v.version <> pg_sequence_last_value('pgconsole.limit_rules_changes')
    FOR UPDATE SKIP LOCKED;
    IF FOUND THEN
        DELETE FROM pgconsole.limit_rules r WHERE r.id = ANY (expired) AND r.expires_at <= to_timestamp(t);
        GET DIAGNOSTICS count = ROW_COUNT;
    END IF;
    action := 'expired limiter rules deleted';
    more := count = batch;
    RETURN NEXT;
END $$;
