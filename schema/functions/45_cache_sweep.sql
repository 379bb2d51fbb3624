-- The sweep skips locked rows everywhere, so it never waits for an application's transaction.

-- Moves the ledger into the sizes, the roll-ups and the sample of missed keys. True if it left some.
CREATE OR REPLACE FUNCTION pgconsole.cache_fold() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    batch CONSTANT integer := 50000;
    more boolean;
    used text[];
BEGIN
    WITH taken AS (
        DELETE FROM pgconsole.cache_ledger WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM pgconsole.cache_ledger LIMIT batch FOR UPDATE SKIP LOCKED))
        RETURNING *
    ), old_sizes AS (
        DELETE FROM pgconsole.cache_namespaces WHERE namespace IN (SELECT namespace FROM taken) RETURNING *
    ), sizes AS (
        INSERT INTO pgconsole.cache_namespaces
        SELECT namespace, sum(entries), sum(bytes)
        FROM (SELECT namespace, entries, bytes FROM taken UNION ALL TABLE old_sizes) parts GROUP BY namespace
    ), rolled_up AS (
        INSERT INTO pgconsole.cache_rollups AS r
        SELECT step, pgconsole.cache_bin(step, at), sum(hits), sum(misses), sum(sets), sum(deletes), sum(expiries),
            sum(evictions), namespace
        FROM taken, pgconsole.cache_steps GROUP BY 1, 2, namespace
        ON CONFLICT (step, at, namespace) DO UPDATE
        SET hits = r.hits + excluded.hits, misses = r.misses + excluded.misses, sets = r.sets + excluded.sets,
            deletes = r.deletes + excluded.deletes, expiries = r.expiries + excluded.expiries,
            evictions = r.evictions + excluded.evictions
    ), sampled AS (
        INSERT INTO pgconsole.cache_missed
        SELECT max(at), namespace, missed_key FROM taken WHERE missed_key IS NOT NULL GROUP BY namespace, missed_key
        ON CONFLICT (namespace, key) DO UPDATE SET at = excluded.at
    )
    SELECT count(*) = batch, array_agg(used_key) FILTER (WHERE used_key IS NOT NULL) INTO more, used FROM taken;
    PERFORM pgconsole.cache_mark_used(used);
    RETURN more;
END $$;

-- Keys such as "<user id>:profile" would take every name for good. While traffic goes to "(other)", the
-- quietest small namespaces join it, so that a busy newcomer gets a name and keeps it.
CREATE OR REPLACE FUNCTION pgconsole.cache_retire_namespaces() RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    name text;
    quiet text[];
BEGIN
    WITH traffic AS (
        SELECT namespace, sum(hits + misses + sets) AS calls
        FROM pgconsole.cache_activity('1 minute', clock_timestamp() - interval '5 minutes') GROUP BY namespace
    )
    SELECT ARRAY(
        SELECT namespace FROM pgconsole.cache_sizes LEFT JOIN traffic USING (namespace)
        WHERE entries <= 100 AND namespace NOT IN ('(other)', '(none)')
            AND coalesce(calls, 0) < (SELECT calls FROM traffic WHERE namespace = '(other)')
        ORDER BY coalesce(calls, 0), namespace LIMIT 10
    ) INTO quiet;
    IF quiet = '{}' THEN
        RETURN;
    END IF;
    FOREACH name IN ARRAY quiet LOOP
        UPDATE pgconsole.cache_entries SET namespace = '(other)', writes = 0 WHERE key = ANY (ARRAY(
            SELECT key FROM pgconsole.cache_live WHERE key ^@ (name || ':') AND namespace = name
            FOR UPDATE SKIP LOCKED));
    END LOOP;
    PERFORM pgconsole.cache_fold();
    quiet := ARRAY(SELECT namespace FROM pgconsole.cache_sizes WHERE namespace = ANY (quiet) AND entries = 0);
    DELETE FROM pgconsole.cache_namespaces WHERE namespace = ANY (quiet) AND entries = 0;
    DELETE FROM pgconsole.cache_missed WHERE namespace = ANY (quiet);
    WITH gone AS (DELETE FROM pgconsole.cache_rollups WHERE namespace = ANY (quiet) RETURNING *)
    INSERT INTO pgconsole.cache_rollups AS r
    SELECT step, at, sum(hits), sum(misses), sum(sets), sum(deletes), sum(expiries), sum(evictions), '(other)'
    FROM gone GROUP BY step, at
    ON CONFLICT (step, at, namespace) DO UPDATE
    SET hits = r.hits + excluded.hits, misses = r.misses + excluded.misses, sets = r.sets + excluded.sets,
        deletes = r.deletes + excluded.deletes, expiries = r.expiries + excluded.expiries,
        evictions = r.evictions + excluded.evictions;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.cache_forget_old_figures() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    level record;
BEGIN
    FOR level IN TABLE pgconsole.cache_steps LOOP
        DELETE FROM pgconsole.cache_rollups
        WHERE step = level.step AND at < statement_timestamp() - level.kept - level.step;
    END LOOP;
    DELETE FROM pgconsole.cache_missed WHERE ctid = ANY (ARRAY(
        SELECT ctid
        FROM (SELECT ctid, at, row_number() OVER (PARTITION BY namespace ORDER BY at DESC) FROM pgconsole.cache_missed) m
        WHERE row_number > 20 OR at < statement_timestamp() - interval '1 hour'));
    DELETE FROM pgconsole.cache_namespaces
    WHERE entries = 0 AND namespace NOT IN (
        SELECT namespace FROM pgconsole.cache_activity('10 minutes', statement_timestamp() - interval '1 hour'));
END $$;

-- Evicts the least recently used entries, `batch` at most, until `excess` bytes are gone.
CREATE OR REPLACE FUNCTION pgconsole.cache_evict(excess bigint, batch integer) RETURNS bigint
LANGUAGE sql SET enable_seqscan = off AS $$
    WITH oldest AS (
        SELECT key, used_at, sum(size) OVER (ORDER BY used_at ROWS UNBOUNDED PRECEDING) - size AS freed_before
        FROM pgconsole.cache_live ORDER BY used_at LIMIT batch
    ), gone AS (
        DELETE FROM pgconsole.cache_entries WHERE key = ANY (ARRAY(
            SELECT key FROM pgconsole.cache_live
            WHERE key = ANY (ARRAY(SELECT key FROM oldest WHERE freed_before < excess))
            FOR UPDATE SKIP LOCKED))
        RETURNING namespace
    ), relabelled AS (
        -- The trigger takes them for deletes.
        INSERT INTO pgconsole.cache_ledger (namespace, deletes, evictions)
        SELECT namespace, -count(*), count(*) FROM gone GROUP BY namespace
    )
    SELECT count(*) FROM gone
$$;

CREATE OR REPLACE FUNCTION pgconsole.sweep_cache() RETURNS TABLE (action text, count bigint, more boolean)
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    batch CONSTANT integer := 20000;
    moment timestamptz := clock_timestamp();
    excess bigint;
    expired bigint;
    evicted bigint := 0;
    unfolded boolean := pgconsole.cache_fold();
BEGIN
    WITH gone AS (
        DELETE FROM pgconsole.cache_entries WHERE key = ANY (ARRAY(
            SELECT key FROM pgconsole.cache_entries WHERE expires_at <= moment
            ORDER BY expires_at LIMIT batch FOR UPDATE SKIP LOCKED))
        RETURNING size
    )
    SELECT count(size), count(*) = batch INTO expired, more FROM gone;
    excess := (SELECT sum(bytes) FROM pgconsole.cache_sizes) - pg_size_bytes(pgconsole.setting('cache_budget'));
    -- Nothing live goes while expired entries take up room.
    IF excess > 0 AND NOT more THEN
        evicted := pgconsole.cache_evict(excess, batch);
        more := evicted = batch;
    END IF;
    more := more OR unfolded;
    IF pgconsole.cache_namespaces_full() THEN
        PERFORM pgconsole.cache_retire_namespaces();
    END IF;
    PERFORM pgconsole.cache_forget_old_figures();
    RETURN QUERY VALUES ('expired cache entries deleted', expired, more), ('cache entries evicted', evicted, more);
END $$;
