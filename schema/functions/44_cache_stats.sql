-- Figures come from the roll-ups plus the ledger, so they are exact without a look at the entries.

CREATE OR REPLACE VIEW pgconsole.cache_steps (step, kept) AS
VALUES (interval '10 seconds', interval '15 minutes'), ('1 minute', '3 hours'), ('10 minutes', '25 hours');

CREATE OR REPLACE FUNCTION pgconsole.cache_bin(step interval, at timestamptz) RETURNS timestamptz
LANGUAGE sql IMMUTABLE AS $$
    SELECT date_bin(step, at, timestamptz '2000-01-01 00:00+00')
$$;

-- The finest step that is kept for this long.
CREATE OR REPLACE FUNCTION pgconsole.cache_step(span interval) RETURNS interval
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF span IS NULL OR span NOT BETWEEN interval '10 seconds' AND interval '24 hours' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('cache figures cover from 10 seconds to 24 hours, not %s', span);
    END IF;
    RETURN (SELECT min(step) FROM pgconsole.cache_steps WHERE kept >= span);
END $$;

-- Entries that have expired count until the sweep deletes them.
CREATE OR REPLACE VIEW pgconsole.cache_sizes AS
SELECT namespace, sum(entries)::bigint AS entries, sum(bytes)::bigint AS bytes
FROM (
    SELECT namespace, entries, bytes FROM pgconsole.cache_namespaces
    UNION ALL
    SELECT namespace, entries, bytes FROM pgconsole.cache_ledger
) parts
GROUP BY namespace;

-- A namespace may have several rows for one step.
CREATE OR REPLACE FUNCTION pgconsole.cache_activity(step interval, since timestamptz)
RETURNS SETOF pgconsole.cache_rollups LANGUAGE sql STABLE AS $$
    SELECT * FROM pgconsole.cache_rollups r WHERE r.step = $1 AND r.at >= pgconsole.cache_bin($1, since)
    UNION ALL
    SELECT $1, pgconsole.cache_bin($1, at), hits, misses, sets, deletes, expiries, evictions, namespace
    FROM pgconsole.cache_ledger WHERE at >= pgconsole.cache_bin($1, since)
$$;

CREATE OR REPLACE FUNCTION pgconsole.cache_ratio(hits numeric, misses numeric) RETURNS float8
LANGUAGE sql IMMUTABLE AS $$
    SELECT hits::float8 / nullif(hits + misses, 0)::float8
$$;

-- Counts and hit_ratio cover `span`, as does the trend, oldest first. "Now" is the last minute, and
-- "earlier" the hour before it. Busiest first.
CREATE OR REPLACE FUNCTION pgconsole.cache_stats(span interval DEFAULT '15 minutes')
RETURNS TABLE (
    namespace text, hits bigint, misses bigint, hit_ratio float8,
    sets bigint, deletes bigint, expiries bigint, evictions bigint, entries bigint, bytes bigint,
    ratio_now float8, ratio_earlier float8, reads_per_second float8, misses_per_second float8, trend float8[]
) LANGUAGE plpgsql STABLE SET jit = off SET plan_cache_mode = force_generic_plan SET enable_nestloop = off AS $$
#variable_conflict use_column
DECLARE
    moment timestamptz := statement_timestamp();
    grain interval := pgconsole.cache_step(span);
    lately timestamptz := pgconsole.cache_bin('10 seconds', moment - interval '50 seconds');
    -- The trend has 30 points at most, each a whole number of steps.
    width interval := grain * ceil(date_part('epoch', span) / date_part('epoch', grain) / 30);
    points timestamptz[] := ARRAY(
        SELECT pgconsole.cache_bin(width, moment) - width * back
        FROM generate_series(ceil(date_part('epoch', span) / date_part('epoch', width))::integer - 1, 0, -1) back);
BEGIN
    RETURN QUERY
    WITH by_point AS (
        SELECT namespace, pgconsole.cache_bin(width, at) AS point, sum(hits) AS hits, sum(misses) AS misses,
            sum(sets) AS sets, sum(deletes) AS deletes, sum(expiries) AS expiries, sum(evictions) AS evictions
        FROM pgconsole.cache_activity(grain, moment - span + grain) GROUP BY 1, 2
    ), totals AS (
        SELECT namespace, sum(hits) AS hits, sum(misses) AS misses, sum(sets) AS sets, sum(deletes) AS deletes,
            sum(expiries) AS expiries, sum(evictions) AS evictions,
            array_agg(point) AS known, array_agg(pgconsole.cache_ratio(hits, misses)) AS ratios
        FROM by_point GROUP BY 1
    ), latest AS (
        SELECT namespace, sum(hits) AS hits, sum(misses) AS misses, min(at) AS first_at
        FROM pgconsole.cache_activity('10 seconds', lately) GROUP BY 1
    ), earlier AS (
        SELECT namespace, pgconsole.cache_ratio(sum(hits), sum(misses)) AS ratio
        FROM pgconsole.cache_activity('1 minute', lately - interval '1 hour')
        WHERE at < pgconsole.cache_bin('1 minute', lately) GROUP BY 1
    )
    SELECT namespace, coalesce(t.hits, 0)::bigint, coalesce(t.misses, 0)::bigint,
        pgconsole.cache_ratio(t.hits, t.misses), coalesce(t.sets, 0)::bigint, coalesce(t.deletes, 0)::bigint,
        coalesce(t.expiries, 0)::bigint, coalesce(t.evictions, 0)::bigint,
        coalesce(s.entries, 0), coalesce(s.bytes, 0), pgconsole.cache_ratio(l.hits, l.misses), e.ratio,
        coalesce((l.hits + l.misses)::float8 / l.seconds, 0), coalesce(l.misses::float8 / l.seconds, 0),
        ARRAY(SELECT t.ratios[array_position(t.known, point)] FROM unnest(points) point)
    FROM totals t
    FULL JOIN (SELECT * FROM pgconsole.cache_sizes WHERE entries > 0) s USING (namespace)
    LEFT JOIN earlier e USING (namespace)
    LEFT JOIN (SELECT *, greatest(date_part('epoch', moment - first_at), 10) AS seconds FROM latest) l USING (namespace)
    ORDER BY coalesce(t.hits + t.misses, 0) DESC, namespace;
END $$;

-- One row a step, oldest first, quiet steps included; of one namespace, or of all together.
CREATE OR REPLACE FUNCTION pgconsole.cache_history(span interval DEFAULT '1 hour', namespace text DEFAULT NULL)
RETURNS TABLE (
    at timestamptz, seconds float8, hits bigint, misses bigint, hit_ratio float8,
    sets bigint, deletes bigint, expiries bigint, evictions bigint
) LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    grain interval := pgconsole.cache_step(span);
    since timestamptz := pgconsole.cache_bin(grain, statement_timestamp() - span + grain);
BEGIN
    RETURN QUERY
    SELECT a.at, date_part('epoch', grain), sum(a.hits)::bigint, sum(a.misses)::bigint,
        pgconsole.cache_ratio(sum(a.hits), sum(a.misses)),
        sum(a.sets)::bigint, sum(a.deletes)::bigint, sum(a.expiries)::bigint, sum(a.evictions)::bigint
    FROM (
        SELECT r.at, r.hits, r.misses, r.sets, r.deletes, r.expiries, r.evictions
        FROM pgconsole.cache_activity(grain, since) r
        WHERE cache_history.namespace IS NULL OR r.namespace = cache_history.namespace
        UNION ALL
        SELECT tick, 0, 0, 0, 0, 0, 0 FROM generate_series(since, statement_timestamp(), grain) tick
    ) a
    GROUP BY a.at ORDER BY a.at;
END $$;

CREATE OR REPLACE VIEW pgconsole.cache_missed_keys AS
SELECT namespace, key, max(at) AS at
FROM (
    SELECT namespace, key, at FROM pgconsole.cache_missed
    UNION ALL
    SELECT namespace, missed_key, at FROM pgconsole.cache_ledger WHERE missed_key IS NOT NULL
) samples
GROUP BY namespace, key;
