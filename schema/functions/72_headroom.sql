-- Which primitive a table or a statement belongs to, by the name of the first pgconsole object in it.
CREATE OR REPLACE FUNCTION pgconsole.health_part(name text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN name ^@ 'health_' THEN 'everything else'
        WHEN name ^@ 'limit_' AND name <> 'limit_queue' THEN 'limiter'
        WHEN name ^@ 'cache_' THEN 'cache'
        WHEN name ^@ 'search' THEN 'search'
        WHEN name ~ 'job|queue|task|worker|schedule|stack|heartbeat|claim|_runs|progress|fail|pause|resume' THEN 'queue'
        ELSE 'everything else'
    END
$$;

CREATE OR REPLACE FUNCTION pgconsole.health_counters() RETURNS TABLE (part text, writes bigint, pages bigint, pages_hit bigint)
LANGUAGE sql SET jit = off SET search_path = pg_catalog, pg_temp SET stats_fetch_consistency = none
SET enable_nestloop = off AS $$
    WITH ours AS MATERIALIZED (
        SELECT pgconsole.health_part(t.relname) AS part, unnest(ARRAY[t.oid, t.reltoastrelid]) AS oid
        FROM pg_class t WHERE t.relnamespace = 'pgconsole'::regnamespace AND t.relkind = 'r'
    )
    SELECT coalesce(o.part, pgconsole.health_part(NULL)),
        coalesce(sum(pg_stat_get_tuples_inserted(c.oid) + pg_stat_get_tuples_updated(c.oid) + pg_stat_get_tuples_deleted(c.oid))
            FILTER (WHERE c.relkind IN ('r', 'm')), 0)::bigint,
        sum(pg_stat_get_blocks_fetched(c.oid))::bigint, sum(pg_stat_get_blocks_hit(c.oid))::bigint
    FROM pg_class c LEFT JOIN pg_index i ON i.indexrelid = c.oid LEFT JOIN ours o ON o.oid = coalesce(i.indrelid, c.oid)
    -- Objects numbered below 16384 came with PostgreSQL.
    WHERE c.relkind IN ('r', 'm', 't', 'i') AND c.oid >= 16384
    GROUP BY 1
$$;

CREATE OR REPLACE FUNCTION pgconsole.sweep_headroom() RETURNS TABLE (action text, count bigint, more boolean)
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM pgconsole.health_samples WHERE at < now() - interval '1 hour';
    INSERT INTO pgconsole.health_samples SELECT now(), * FROM pgconsole.health_counters() ON CONFLICT DO NOTHING;
END $$;

-- The work is that of the last `seconds`; where that is NULL, all since the statistics began.
CREATE OR REPLACE FUNCTION pgconsole.health_shares()
RETURNS TABLE (part text, bytes bigint, writes bigint, pages bigint, pages_hit bigint, seconds float8)
LANGUAGE sql SET jit = off SET search_path = pg_catalog, pg_temp AS $$
    WITH counters AS MATERIALIZED (
        SELECT * FROM pgconsole.health_counters()
    ), base AS (
        -- A reset, a restore or a dropped table takes counters back, and spoils the samples from before it.
        SELECT s.at FROM pgconsole.health_samples s JOIN counters c USING (part)
        WHERE s.at BETWEEN now() - interval '70 minutes' AND now() - interval '10 seconds'
        GROUP BY s.at HAVING bool_and(s.writes <= c.writes AND s.pages <= c.pages) ORDER BY s.at LIMIT 1
    ), sizes AS (
        SELECT pgconsole.health_part(t.relname) AS part, sum(pg_total_relation_size(t.oid)) AS bytes
        FROM pg_class t WHERE t.relnamespace = 'pgconsole'::regnamespace AND t.relkind = 'r'
            AND pgconsole.health_part(t.relname) <> pgconsole.health_part(NULL)
        GROUP BY 1
    )
    SELECT c.part, coalesce(z.bytes, pg_database_size(current_database()) - (SELECT sum(bytes) FROM sizes))::bigint,
        c.writes - coalesce(s.writes, 0), c.pages - coalesce(s.pages, 0), c.pages_hit - coalesce(s.pages_hit, 0),
        (SELECT extract(epoch FROM now() - at)::float8 FROM base)
    FROM counters c LEFT JOIN sizes z USING (part)
    LEFT JOIN pgconsole.health_samples s ON s.part = c.part AND s.at = (SELECT at FROM base)
    ORDER BY array_position('{queue, limiter, cache, search}', c.part)
$$;

CREATE OR REPLACE FUNCTION pgconsole.costliest_statements(most integer DEFAULT 20)
RETURNS TABLE (id text, part text, role text, calls bigint, seconds float8, share float8, rows bigint, query text)
LANGUAGE plpgsql SET jit = off SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    home regnamespace := (SELECT extnamespace FROM pg_extension WHERE extname = 'pg_stat_statements');
    how constant text := 'add it to shared_preload_libraries, restart, and run CREATE EXTENSION pg_stat_statements';
BEGIN
    IF home IS NULL THEN
        RAISE no_data_found USING MESSAGE = 'pg_stat_statements is not on in this database', HINT = how;
    END IF;
    RETURN QUERY EXECUTE format($query$
        SELECT concat(s.userid, ':', coalesce(s.queryid::text, 'hidden ' || s.place)),
            nullif(pgconsole.health_part(substring(s.query FROM E'pgconsole\\.(\\w+)')), pgconsole.health_part(NULL)),
            pg_get_userbyid(s.userid)::text, s.calls, s.total_exec_time / 1000, s.share, s.rows,
            CASE WHEN s.queryid IS NOT NULL THEN pgconsole.without_passwords(left(s.query, 10000)) END
        FROM (
            SELECT *, total_exec_time / nullif(sum(total_exec_time) OVER (), 0) AS share, row_number() OVER () AS place
            FROM %s.pg_stat_statements
            WHERE toplevel AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
            ORDER BY total_exec_time DESC LIMIT $1
        ) s
        ORDER BY s.total_exec_time DESC
    $query$, home) USING most;
EXCEPTION WHEN object_not_in_prerequisite_state THEN
    RAISE no_data_found USING MESSAGE = 'pg_stat_statements is installed, but the server has not loaded it', HINT = how;
END $$;
