-- What findings need to know about the tables of a plan, given as [[schema, name], ...].
CREATE OR REPLACE FUNCTION pgconsole.plan_tables(wanted jsonb)
RETURNS TABLE (
    schema text, name text, written text, is_partition boolean, rows float8, has_statistics boolean,
    changed_rows bigint, growth float8, columns jsonb, index_keys jsonb, lossy_indexes jsonb
) LANGUAGE sql SET jit = off AS $$
    SELECT n.nspname::text, c.relname::text, coalesce(pg_partition_root(c.oid), c.oid::regclass)::text, c.relispartition,
        -- As the planner does: the last known density, times the size now.
        CASE WHEN c.reltuples > 0 AND c.relpages > 0 THEN c.reltuples / c.relpages * size.pages
            ELSE greatest(pg_stat_get_live_tuples(c.oid), size.pages * 50) END,
        -- pg_stats hides the tables that the caller may not read in full.
        last.analyzed IS NOT NULL
            OR EXISTS (SELECT FROM pg_catalog.pg_stats s WHERE s.schemaname = n.nspname AND s.tablename = c.relname)
            OR (c.reltuples >= 0 AND row_security_active(c.oid)),
        -- Rows inserted just before an ANALYZE are counted after it. Later ones show as growth, until a vacuum.
        least(pg_stat_get_mod_since_analyze(c.oid), CASE WHEN (last.vacuumed > last.analyzed) IS NOT TRUE
            THEN pg_stat_get_tuples_updated(c.oid) + pg_stat_get_tuples_deleted(c.oid) END),
        size.pages / greatest(c.relpages, 1),
        (
            SELECT coalesce(jsonb_object_agg(quote_ident(a.attname), t.typname), '{}')
            FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
            WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
        ),
        indexes.keys, indexes.lossy
    FROM pg_catalog.jsonb_array_elements(wanted) w
    JOIN pg_catalog.pg_namespace n ON n.nspname = (w ->> 0)::name
    JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = (w ->> 1)::name AND c.relkind IN ('r', 'm')
    CROSS JOIN LATERAL (SELECT pg_relation_size(c.oid) / current_setting('block_size')::float8) size (pages)
    CROSS JOIN LATERAL (
        SELECT greatest(pg_stat_get_last_analyze_time(c.oid), pg_stat_get_last_autoanalyze_time(c.oid)),
            greatest(pg_stat_get_last_vacuum_time(c.oid), pg_stat_get_last_autovacuum_time(c.oid))
    ) last (analyzed, vacuumed)
    CROSS JOIN LATERAL (
        SELECT coalesce(
                jsonb_object_agg(m.amname || ' ' || pg_get_indexdef(i.indexrelid, 1, false), x.relname)
                    FILTER (WHERE i.indpred IS NULL),
                '{}'),
            coalesce(jsonb_agg(x.relname) FILTER (WHERE m.amname = 'brin'), '[]')
        FROM pg_catalog.pg_index i
        JOIN pg_catalog.pg_class x ON x.oid = i.indexrelid
        JOIN pg_catalog.pg_am m ON m.oid = x.relam
        WHERE i.indrelid = c.oid AND i.indisvalid
    ) indexes (keys, lossy)
$$;
