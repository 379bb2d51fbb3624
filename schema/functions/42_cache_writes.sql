-- Every write takes its keys in order, so that two of them cannot deadlock. A new value drops the key's
-- lease, which stops a slower recompute from overwriting it.

CREATE OR REPLACE FUNCTION pgconsole.cache_expiry(ttl interval) RETURNS timestamptz
LANGUAGE plpgsql AS $$
BEGIN
    IF ttl NOT BETWEEN interval '0' AND interval '100 years' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('ttl must be from 0 to 100 years, not %s', ttl),
            HINT = 'NULL never expires';
    END IF;
    -- In seconds, since a day is 23 or 25 hours long where the session's clocks change.
    RETURN clock_timestamp() + make_interval(secs => date_part('epoch', ttl));
END $$;

-- The arrays run in parallel, and each key has a document or bytes. Of a repeated key the last counts.
-- Returns the keys that were stored.
CREATE OR REPLACE FUNCTION pgconsole.cache_store(
    keys text[], documents json[], blobs bytea[], ttls interval[], only_if_absent boolean DEFAULT false
) RETURNS text[]
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    stored text[];
BEGIN
    WITH written AS (
        INSERT INTO pgconsole.cache_entries AS e (key, namespace, document, bytes, expires_at)
        SELECT pgconsole.cache_checked_value(pgconsole.cache_checked_key(given.key),
                coalesce(octet_length(given.document::text), octet_length(given.bytes))),
            pgconsole.cache_namespace(given.key), given.document, given.bytes, pgconsole.cache_expiry(given.ttl)
        FROM (
            SELECT DISTINCT ON (key COLLATE "C") *
            FROM unnest(keys, documents, blobs, ttls) WITH ORDINALITY given (key, document, bytes, ttl, place)
            ORDER BY key COLLATE "C", place DESC
        ) given
        ON CONFLICT (key) DO UPDATE
        SET namespace = excluded.namespace, document = excluded.document, bytes = excluded.bytes,
            expires_at = excluded.expires_at, written_at = excluded.written_at, used_at = excluded.used_at,
            writes = e.writes + 1, lease = NULL, leased_until = NULL
        WHERE NOT (only_if_absent AND pgconsole.cache_is_live(e.size, e.expires_at))
        RETURNING e.key
    )
    SELECT ARRAY(SELECT key FROM written) INTO stored;
    RETURN stored;
END $$;

-- Returns the key.
CREATE OR REPLACE FUNCTION pgconsole.cache_checked_value(key text, size integer) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF size IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('the value for cache key %L is NULL', key),
            HINT = 'a JSON null is ''null''';
    ELSIF size > 16 * 1024 * 1024 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('the value for cache key %L is %s bytes, and the limit is 16 MB', key, size);
    END IF;
    RETURN key;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.cache_set(key text, value jsonb, ttl interval DEFAULT NULL) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgconsole.cache_store(ARRAY[key], ARRAY[value::json], NULL, ARRAY[ttl]);
END $$;

CREATE OR REPLACE FUNCTION pgconsole.cache_set_bytes(key text, value bytea, ttl interval DEFAULT NULL) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgconsole.cache_store(ARRAY[key], NULL, ARRAY[value], ARRAY[ttl]);
END $$;

-- True if the key had no value, and now has this one.
CREATE OR REPLACE FUNCTION pgconsole.cache_add(key text, value jsonb, ttl interval DEFAULT NULL) RETURNS boolean
LANGUAGE sql AS $$
    SELECT pgconsole.cache_store(ARRAY[key], ARRAY[value::json], NULL, ARRAY[ttl], only_if_absent => true) <> '{}'
$$;

-- `entries` is a JSON object of keys and values. Returns the keys that were stored.
CREATE OR REPLACE FUNCTION pgconsole.cache_set_many(
    entries jsonb, ttl interval DEFAULT NULL, only_if_absent boolean DEFAULT false
) RETURNS text[]
LANGUAGE sql AS $$
    SELECT pgconsole.cache_store(array_agg(key), array_agg(value::json), NULL, array_agg(ttl), only_if_absent)
    FROM jsonb_each(entries)
$$;

-- Locks the keys until the transaction ends, absent ones too, by giving those a placeholder.
CREATE OR REPLACE FUNCTION pgconsole.cache_hold(keys text[]) RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    INSERT INTO pgconsole.cache_entries (key, namespace, writes, expires_at)
    SELECT pgconsole.cache_checked_key(key), '', 0, clock_timestamp()
    FROM (SELECT DISTINCT key COLLATE "C" FROM unnest(keys) key ORDER BY 1) given
    ON CONFLICT (key) DO UPDATE SET lease = NULL WHERE false;
END $$;

-- Returns the keys that had a value. Holding the absent ones keeps a recompute that starts before this
-- transaction commits from storing what it read before the commit.
CREATE OR REPLACE FUNCTION pgconsole.cache_delete_many(keys text[]) RETURNS text[]
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    deleted text[];
BEGIN
    PERFORM pgconsole.cache_hold(keys);
    WITH gone AS (DELETE FROM pgconsole.cache_entries WHERE key = ANY (keys) RETURNING key, size, expires_at)
    SELECT ARRAY(SELECT key FROM gone WHERE pgconsole.cache_is_live(size, expires_at)) INTO deleted;
    RETURN deleted;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.cache_delete(key text) RETURNS boolean
LANGUAGE sql AS $$
    SELECT pgconsole.cache_delete_many(ARRAY[key]) <> '{}'
$$;

-- Deletes keys that start with `prefix` and sort after `after`: all of them, or the first `batch`.
-- `last_key` is where to go on from, and NULL at the end.
CREATE OR REPLACE FUNCTION pgconsole.cache_delete_prefix(
    prefix text, batch integer DEFAULT NULL, after text DEFAULT '', OUT deleted bigint, OUT last_key text
) LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan SET jit = off AS $$
BEGIN
    WITH gone AS (
        DELETE FROM pgconsole.cache_entries WHERE key = ANY (ARRAY(
            SELECT key FROM pgconsole.cache_entries WHERE key ^@ prefix AND key > after
            ORDER BY key LIMIT batch FOR UPDATE))
        RETURNING key, size, expires_at
    )
    SELECT count(*) FILTER (WHERE pgconsole.cache_is_live(size, expires_at)),
        CASE WHEN count(*) = batch THEN max(key) END
    INTO deleted, last_key FROM gone;
END $$;

-- Gives the keys that have a value a new lifetime, and returns them.
CREATE OR REPLACE FUNCTION pgconsole.cache_touch_many(keys text[], ttl interval) RETURNS text[]
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    expiry timestamptz := pgconsole.cache_expiry(ttl);
    touched text[] := ARRAY(SELECT key FROM pgconsole.cache_live WHERE key = ANY (keys) ORDER BY key FOR UPDATE);
BEGIN
    UPDATE pgconsole.cache_entries SET expires_at = expiry, used_at = clock_timestamp() WHERE key = ANY (touched);
    RETURN touched;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.cache_touch(key text, ttl interval) RETURNS boolean
LANGUAGE sql AS $$
    SELECT pgconsole.cache_touch_many(ARRAY[pgconsole.cache_checked_key(key)], ttl) <> '{}'
$$;

CREATE OR REPLACE FUNCTION pgconsole.cache_sum(key text, document json, amount json) RETURNS json
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF document IS NULL OR document::text !~ '^-?[0-9]{1,19}$' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('cache key %L holds something other than a 64-bit integer', key);
    END IF;
    RETURN (document::text::bigint + amount::text::bigint)::text;
END $$;

-- A key with no value counts from 0 and gets its `ttl`; one that has a value keeps its expiry.
-- A repeated key's amounts add up, under its first ttl. `live` is false where a ttl of 0 started a counter.
CREATE OR REPLACE FUNCTION pgconsole.cache_incr_many(keys text[], amounts bigint[], ttls interval[] DEFAULT NULL)
RETURNS TABLE (key text, value bigint, live boolean)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
    IF array_position(amounts, NULL) IS NOT NULL OR coalesce(cardinality(amounts), 0) <> cardinality(keys) THEN
        RAISE invalid_parameter_value USING MESSAGE = 'each cache key needs an amount to add';
    END IF;
    RETURN QUERY
    INSERT INTO pgconsole.cache_entries AS e (key, namespace, document, expires_at)
    SELECT pgconsole.cache_checked_key(key), pgconsole.cache_namespace(key), to_json(amount), pgconsole.cache_expiry(ttl)
    FROM (
        SELECT key COLLATE "C", sum(amount)::bigint AS amount, (array_agg(ttl ORDER BY place))[1] AS ttl
        FROM unnest(keys, amounts, ttls) WITH ORDINALITY given (key, amount, ttl, place) GROUP BY 1 ORDER BY 1
    ) given
    ON CONFLICT (key) DO UPDATE
    SET (document, expires_at) = (
            -- OFFSET 0 has the clock read once, so that both columns agree on whether the old value had expired.
            SELECT CASE WHEN alive THEN pgconsole.cache_sum(e.key, e.document, excluded.document)
                    ELSE excluded.document END,
                CASE WHEN alive THEN e.expires_at ELSE excluded.expires_at END
            FROM (SELECT pgconsole.cache_is_live(e.size, e.expires_at) AS alive OFFSET 0) once),
        used_at = CASE WHEN pgconsole.cache_use_is_stale(e.used_at) THEN excluded.used_at ELSE e.used_at END,
        namespace = excluded.namespace, bytes = NULL, written_at = excluded.written_at, writes = e.writes + 1,
        lease = NULL, leased_until = NULL
    RETURNING e.key, e.document::text::bigint, pgconsole.cache_is_live(e.size, e.expires_at);
END $$;

CREATE OR REPLACE FUNCTION pgconsole.cache_incr(key text, amount bigint DEFAULT 1, ttl interval DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT counter.value FROM pgconsole.cache_incr_many(ARRAY[key], ARRAY[amount], ARRAY[ttl]) counter);
END $$;
