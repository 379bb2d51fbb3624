-- Facts for the health checks. They are wanted most when something holds a lock, so these read the catalogs and the
-- statistics only: sizes come from relpages, since pg_relation_size() would wait.

-- Replication slots, and transactions prepared for two-phase commit.
CREATE OR REPLACE FUNCTION pgconsole.health_holders() RETURNS TABLE (
    kind text, name text, quoted text, active boolean, seconds float8, vacuum_lag integer, wal_bytes float8, database text
) LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'slot', s.slot_name::text, quote_literal(s.slot_name), s.active, NULL, greatest(age(s.xmin), age(s.catalog_xmin)),
        (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END - s.restart_lsn)::float8,
        s.database::text
    FROM pg_replication_slots s
    UNION ALL
    SELECT 'prepared', p.gid, quote_literal(p.gid), false, extract(epoch FROM clock_timestamp() - p.prepared)::float8,
        age(p.transaction), NULL, p.database::text
    FROM pg_prepared_xacts p
$$;

-- Tables with enough dead rows to matter, and more than autovacuum is set to allow.
CREATE OR REPLACE FUNCTION pgconsole.health_dead_rows() RETURNS TABLE (
    name text, dead bigint, live bigint, enabled boolean, vacuuming boolean, vacuumed_seconds float8, due_seconds float8
) LANGUAGE sql SET jit = off SET search_path = pg_catalog, pg_temp SET stats_fetch_consistency = none AS $$
    SELECT c.oid::regclass::text, pg_stat_get_dead_tuples(c.oid), pg_stat_get_live_tuples(c.oid),
        current_setting('autovacuum')::boolean AND coalesce((o.options ->> 'autovacuum_enabled')::boolean, true),
        c.oid IN (SELECT v.relid FROM pg_stat_progress_vacuum v WHERE v.datname = current_database()) IS TRUE,
        extract(epoch FROM clock_timestamp()
            - greatest(pg_stat_get_last_vacuum_time(c.oid), pg_stat_get_last_autovacuum_time(c.oid)))::float8,
        coalesce(extract(epoch FROM clock_timestamp() - w.since)::float8, 0)
    FROM pg_class c
    CROSS JOIN LATERAL (SELECT jsonb_object_agg(option_name, option_value) FROM pg_options_to_table(c.reloptions)) o (options)
    LEFT JOIN pgconsole.health_watch w ON w.kind = 'vacuum due' AND w.name = c.oid::regclass::text
    WHERE CASE WHEN c.relkind IN ('r', 'm') AND c.relpersistence <> 't' AND NOT c.relisshared
            THEN pg_stat_get_dead_tuples(c.oid) >= 10000 END
        AND pg_stat_get_dead_tuples(c.oid) >
            coalesce(o.options ->> 'autovacuum_vacuum_threshold', current_setting('autovacuum_vacuum_threshold'))::float8
            + coalesce(o.options ->> 'autovacuum_vacuum_scale_factor', current_setting('autovacuum_vacuum_scale_factor'))::float8
            * greatest(c.reltuples, 0)
    ORDER BY 2 DESC
$$;

CREATE OR REPLACE FUNCTION pgconsole.health_invalid_indexes() RETURNS TABLE (name text, "table" text, is_unique boolean)
LANGUAGE sql SET jit = off SET search_path = pg_catalog, pg_temp AS $$
    SELECT i.indexrelid::regclass::text, i.indrelid::regclass::text, i.indisunique
    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
    WHERE NOT i.indisvalid AND c.relkind = 'i'
        -- An index is also invalid while it is built or dropped concurrently, which holds this lock throughout.
        AND NOT EXISTS (
            SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database AND d.datname = current_database()
            WHERE l.relation = i.indrelid AND l.mode = 'ShareUpdateExclusiveLock' AND l.granted
                AND l.pid NOT IN (SELECT v.pid FROM pg_stat_progress_vacuum v)
        )
    ORDER BY 1
$$;

-- The application's indexes that enforce nothing and that no query has read since the statistics began.
CREATE OR REPLACE FUNCTION pgconsole.health_unread_indexes()
RETURNS TABLE (name text, "table" text, bytes float8, unread_seconds float8)
LANGUAGE sql SET jit = off SET search_path = pg_catalog, pg_temp SET stats_fetch_consistency = none AS $$
    SELECT c.oid::regclass::text, i.indrelid::regclass::text, c.relpages * current_setting('block_size')::float8,
        coalesce(extract(epoch FROM clock_timestamp() - w.since)::float8, 0)
    FROM pg_class c
    JOIN pg_index i ON i.indexrelid = c.oid
    LEFT JOIN pgconsole.health_watch w ON w.kind = 'index unread' AND w.name = c.oid::regclass::text
    WHERE c.relkind = 'i' AND c.relpages > 1024 AND NOT c.relispartition AND pg_stat_get_numscans(c.oid) = 0
        AND c.relnamespace NOT IN ('pgconsole'::regnamespace, 'pg_catalog'::regnamespace)
        AND i.indisvalid AND NOT (i.indisunique OR i.indisexclusion)
    ORDER BY 3 DESC
$$;

-- Each cap on connections that applies here: the server's, this database's and those of the roles that use it.
CREATE OR REPLACE FUNCTION pgconsole.health_connections() RETURNS TABLE (scope text, name text, used bigint, cap integer)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH clients AS (
        SELECT a.datname, a.usesysid FROM pg_stat_activity a
        WHERE a.datid IS NOT NULL AND a.usesysid IS NOT NULL AND coalesce(a.backend_type, 'client backend') = 'client backend'
    )
    SELECT 'server', NULL, (SELECT count(*) FROM clients),
        current_setting('max_connections')::integer - current_setting('superuser_reserved_connections')::integer
            - coalesce(current_setting('reserved_connections', true)::integer, 0)
    UNION ALL
    SELECT 'database', d.datname::text, (SELECT count(*) FROM clients c WHERE c.datname = d.datname), d.datconnlimit
    FROM pg_database d WHERE d.datname = current_database() AND d.datconnlimit > 0
    UNION ALL
    SELECT 'role', r.rolname::text, (SELECT count(*) FROM clients c WHERE c.usesysid = r.oid), r.rolconnlimit
    FROM pg_roles r
    WHERE r.rolconnlimit > 0 AND NOT r.rolsuper
        AND r.oid IN (SELECT c.usesysid FROM clients c WHERE c.datname = current_database())
$$;

CREATE OR REPLACE FUNCTION pgconsole.sweep_health() RETURNS TABLE (action text, count bigint, more boolean)
LANGUAGE sql AS $$
    WITH suspects (kind, name) AS (
        SELECT 'vacuum due', d.name FROM pgconsole.health_dead_rows() d
        UNION ALL
        SELECT 'index unread', u.name FROM pgconsole.health_unread_indexes() u
    ), cleared AS (
        DELETE FROM pgconsole.health_watch w WHERE (w.kind, w.name) NOT IN (SELECT * FROM suspects)
    )
    INSERT INTO pgconsole.health_watch (kind, name) SELECT * FROM suspects ON CONFLICT DO NOTHING;

    WITH pruned AS (
        DELETE FROM pgconsole.audit_log WHERE id = ANY (ARRAY(
            SELECT id FROM pgconsole.audit_log
            WHERE at < pg_catalog.now() - pgconsole.setting('audit_retention')::interval ORDER BY at LIMIT 5000
        )) RETURNING 1
    )
    SELECT 'old audit entries deleted', count(*), count(*) = 5000 FROM pruned;
$$;

-- Queues in which attempts failed in the last five minutes, beside the hour before that.
CREATE OR REPLACE FUNCTION pgconsole.health_failure_rates()
RETURNS TABLE (queue text, failed bigint, ended bigint, failed_before bigint, ended_before bigint)
LANGUAGE sql STABLE SET jit = off AS $$
    SELECT lately.queue, lately.failed, lately.ended, coalesce(before.failed, 0), coalesce(before.ended, 0)
    FROM (
        SELECT h.queue, sum(h.failed + h.retrying)::bigint AS failed, sum(h.failed + h.retrying + h.succeeded)::bigint AS ended
        FROM pgconsole.job_history h
        WHERE h.step = '30 seconds' AND h.at > pg_catalog.now() - interval '5 minutes' AND h.queue <> ''
        GROUP BY 1 HAVING sum(h.failed + h.retrying) > 0
    ) lately, LATERAL (
        SELECT sum(h.failed + h.retrying)::bigint AS failed, sum(h.failed + h.retrying + h.succeeded)::bigint AS ended
        FROM pgconsole.job_history h
        WHERE h.step = '30 seconds' AND h.queue = lately.queue
            AND h.at > pg_catalog.now() - interval '65 minutes' AND h.at <= pg_catalog.now() - interval '5 minutes'
    ) before
    ORDER BY 2 DESC
$$;

-- An installation that nothing has used needs no sweep.
CREATE OR REPLACE FUNCTION pgconsole.health_overdue_sweeps() RETURNS TABLE (part text, seconds float8, every float8)
LANGUAGE sql STABLE AS $$
    SELECT p.name, extract(epoch FROM pg_catalog.now() - p.swept_at)::float8, extract(epoch FROM p.every)::float8
    FROM pgconsole.sweep_parts p
    WHERE p.swept_at + p.every < pg_catalog.now() - interval '5 minutes' AND (
        EXISTS (SELECT FROM pgconsole.job_lanes) OR EXISTS (SELECT FROM pgconsole.cache_namespaces)
        OR EXISTS (SELECT FROM pgconsole.cache_ledger) OR EXISTS (SELECT FROM pgconsole.limit_keys))
    ORDER BY 2 DESC, 1
$$;
