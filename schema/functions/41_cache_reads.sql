-- Reads filter out what has expired and delete nothing.
--
-- Functions that look up keys turn sequential scans off: a plan made while the cache was empty, as it is
-- after a crash, would otherwise be kept while it fills.

CREATE OR REPLACE FUNCTION pgconsole.cache_is_live(size integer, expires_at timestamptz) RETURNS boolean
LANGUAGE sql AS $$
    SELECT size IS NOT NULL AND coalesce(expires_at > clock_timestamp(), true)
$$;

CREATE OR REPLACE VIEW pgconsole.cache_live AS
SELECT key, namespace, document, bytes, size, expires_at, written_at, used_at
FROM pgconsole.cache_entries WHERE pgconsole.cache_is_live(size, expires_at);

CREATE OR REPLACE FUNCTION pgconsole.cache_checked_key(key text) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF octet_length(key) BETWEEN 1 AND 1024 THEN
        RETURN key;
    END IF;
    RAISE invalid_parameter_value USING
        MESSAGE = format('a cache key is 1 to 1,024 bytes long, not %s', coalesce(octet_length(key)::text, 'NULL')),
        HINT = 'hash a long one';
END $$;

-- For clients that count their own reads. No row is a miss.
CREATE OR REPLACE FUNCTION pgconsole.cache_read_one(wanted text) RETURNS TABLE (document json, bytes bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    RETURN QUERY SELECT l.document, l.bytes FROM pgconsole.cache_live l WHERE l.key = wanted;
END $$;

-- Whether the planner would look a key up by the index unprompted. It takes a table that was never
-- analyzed for ten pages. Labelled immutable so that it is asked once, as a statement is planned.
CREATE OR REPLACE FUNCTION pgconsole.cache_favours_index() RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (
        SELECT greatest(pg_relation_size(oid) / current_setting('block_size')::integer,
                CASE WHEN reltuples < 0 THEN 10 END)
            * current_setting('seq_page_cost')::float8 > 2 * current_setting('random_page_cost')::float8 + 1
        FROM pg_catalog.pg_class WHERE oid = 'pgconsole.cache_entries'::regclass);
END $$;

-- cache_read_one for a prepared statement: slower to plan, and quicker to run. The planner inlines it and
-- keeps one branch; either gives the same answer.
CREATE OR REPLACE FUNCTION pgconsole.cache_read_prepared(wanted text) RETURNS TABLE (document json, bytes bytea)
LANGUAGE sql STABLE AS $$
    SELECT document, bytes FROM pgconsole.cache_live WHERE key = wanted AND pgconsole.cache_favours_index()
    UNION ALL
    SELECT document, bytes FROM pgconsole.cache_read_one(wanted) WHERE NOT pgconsole.cache_favours_index()
$$;

-- Likewise uncounted. Gives the places in `keys` that have a value or are being computed.
CREATE OR REPLACE FUNCTION pgconsole.cache_read(keys json)
RETURNS TABLE (place integer, computing boolean, document json, bytes bytea)
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT wanted.place::integer - 1, e.size IS NULL, e.document, e.bytes
    FROM json_array_elements_text(keys) WITH ORDINALITY wanted (key, place), LATERAL (
        SELECT * FROM pgconsole.cache_entries e WHERE e.key = wanted.key LIMIT 1
    ) e
    WHERE pgconsole.cache_is_live(e.size, e.expires_at) OR e.leased_until > clock_timestamp();
END $$;

-- One counted read. Both results are NULL for a miss.
CREATE OR REPLACE FUNCTION pgconsole.cache_lookup(key text, OUT document json, OUT bytes bytea)
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    wanted text := pgconsole.cache_checked_key(key);
    hit boolean;
    stale boolean;
BEGIN
    SELECT l.document, l.bytes, pgconsole.cache_use_is_stale(l.used_at) INTO document, bytes, stale
    FROM pgconsole.cache_live l WHERE l.key = wanted;
    hit := FOUND;
    PERFORM pgconsole.cache_count_reads(wanted, hit::integer, (NOT hit)::integer,
        CASE WHEN NOT hit THEN 'missed' WHEN stale THEN 'used' END);
END $$;

-- NULL for a miss; a stored JSON null is 'null'::jsonb.
CREATE OR REPLACE FUNCTION pgconsole.cache_get(key text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    entry record := pgconsole.cache_lookup(key);
BEGIN
    IF entry.bytes IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('cache key %L holds bytes, not JSON', key),
            HINT = 'read it with pgconsole.cache_get_bytes';
    END IF;
    RETURN entry.document;
END $$;

-- A JSON value comes as its UTF-8 text.
CREATE OR REPLACE FUNCTION pgconsole.cache_get_bytes(key text) RETURNS bytea
LANGUAGE sql AS $$
    SELECT coalesce(bytes, convert_to(document::text, 'UTF8')) FROM pgconsole.cache_lookup(key)
$$;

-- A row for each key that has a value.
CREATE OR REPLACE FUNCTION pgconsole.cache_get_many(keys text[]) RETURNS TABLE (key text, value jsonb, bytes bytea)
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH looked_up AS MATERIALIZED (
        SELECT wanted.key, l.document, l.bytes, l.used_at IS NOT NULL AS hit,
            pgconsole.cache_use_is_stale(l.used_at) AS stale
        FROM (SELECT pgconsole.cache_checked_key(key) AS key FROM unnest(keys) key OFFSET 0) wanted
        LEFT JOIN LATERAL (SELECT * FROM pgconsole.cache_live l WHERE l.key = wanted.key LIMIT 1) l ON true
    ), counted AS MATERIALIZED (
        -- Once a namespace for the fresh hits and for the misses, and once a key for those to be marked as used.
        SELECT count(pgconsole.cache_count_reads(key, hits, misses, sample))
        FROM (
            SELECT min(key) AS key, count(*) FILTER (WHERE hit) AS hits, count(*) FILTER (WHERE NOT hit) AS misses,
                CASE WHEN NOT hit THEN 'missed' WHEN stale THEN 'used' END AS sample
            FROM looked_up GROUP BY CASE WHEN stale THEN key ELSE left(key, strpos(key, ':')) END, hit, stale
        ) groups
    )
    -- Tested once before the first row, which is what makes the counting run.
    SELECT key, document::jsonb, bytes FROM looked_up WHERE hit AND (SELECT count > 0 FROM counted);
END $$;
