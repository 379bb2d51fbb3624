-- Materialized views.

CREATE OR REPLACE VIEW pgconsole.materialized_views AS
SELECT named.name, c.oid::regclass AS relation,
    -- Measuring a view would wait for a refresh that has locked it, so that one gets the planner's figure.
    CASE WHEN busy.oid IS NULL THEN coalesce(pg_total_relation_size(c.oid), 0)
        ELSE c.relpages * current_setting('block_size')::bigint END AS bytes,
    nullif(c.reltuples, -1)::bigint AS estimated_rows, c.relispopulated AS populated,
    -- What REFRESH CONCURRENTLY asks for.
    c.relispopulated AND EXISTS (
        SELECT FROM pg_catalog.pg_index i
        WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
    ) AS concurrent,
    busy.oid IS NOT NULL AS refreshing, r.refreshed_at, r.took
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
CROSS JOIN format('%I.%I', n.nspname, c.relname) named (name)
LEFT JOIN pgconsole.view_refreshes r ON r.name = named.name
LEFT JOIN (
    SELECT DISTINCT l.relation AS oid FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_database d ON d.oid = l.database
    WHERE d.datname = current_database() AND l.mode IN ('ExclusiveLock', 'AccessExclusiveLock')
) busy ON busy.oid = c.oid
WHERE c.relkind = 'm';

-- Refreshes concurrently where PostgreSQL can. Otherwise readers queue up behind the refresh while it waits
-- for its lock, so it waits for five seconds at most.
CREATE OR REPLACE FUNCTION pgconsole.refresh_view(
    view_name text, OUT name text, OUT concurrent boolean, OUT took interval
) LANGUAGE plpgsql SET lock_timeout = '5s' AS $$
DECLARE
    started timestamptz := clock_timestamp();
BEGIN
    SELECT v.name, v.concurrent INTO name, concurrent
    FROM pgconsole.materialized_views v WHERE v.relation = to_regclass(view_name);
    IF NOT FOUND THEN
        RAISE no_data_found USING MESSAGE = format('there is no materialized view %L', view_name),
            HINT = '`pgconsole views list` names them';
    END IF;
    EXECUTE format('REFRESH MATERIALIZED VIEW %s %s', CASE WHEN concurrent THEN 'CONCURRENTLY' END, name);
    took := clock_timestamp() - started;
    INSERT INTO pgconsole.view_refreshes VALUES (name, started, took)
    ON CONFLICT ON CONSTRAINT view_refreshes_pkey
    DO UPDATE SET refreshed_at = excluded.refreshed_at, took = excluded.took;
EXCEPTION
    WHEN invalid_name OR syntax_error OR feature_not_supported THEN
        IF name IS NOT NULL THEN
            RAISE;
        END IF;
        RAISE invalid_parameter_value USING MESSAGE = format('%L is not a name that SQL accepts', view_name),
            HINT = 'write it as `pgconsole views list` does, double quotes included';
    WHEN lock_not_available THEN
        RAISE lock_not_available USING MESSAGE = format('%s, or a table that it reads, stayed locked for 5 s', name),
            HINT = CASE WHEN concurrent THEN 'another refresh may be running'
                ELSE 'with a unique index it could be refreshed while it is being read' END;
END $$;
