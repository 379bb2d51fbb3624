-- Searching, and the sample of searches that went badly.

-- Parses the query and starts its clock. The calling function must have a SET clause for lock_timeout.
CREATE OR REPLACE FUNCTION pgconsole.search_begin(
    index text, query text, filter jsonb, prefix boolean, infix boolean, correct boolean, timeout interval,
    OUT idx pgconsole.search_indexes, OUT q pgconsole.search_query)
LANGUAGE plpgsql AS $$
DECLARE
    allowed interval := coalesce(timeout, pgconsole.setting('search_timeout')::interval);
    deadline timestamptz := clock_timestamp() + nullif(allowed, '0');
    obstacle text;
BEGIN
    IF jsonb_typeof(filter) <> 'object' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'filter must be a JSON object', HINT = 'for example {"status": "published"}';
    END IF;
    PERFORM set_config('lock_timeout', least(ceil(extract(epoch FROM allowed) * 1000), 2e9)::bigint::text, true);
    idx := pgconsole.search_open(index);
    obstacle := pgconsole.search_obstacle(idx);
    IF obstacle IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('index %L cannot be searched: %s', index, obstacle),
            HINT = 'rebuild it with the columns that there are now, or detach it';
    END IF;
    IF idx.columns IS NOT NULL AND filter - idx.columns <> '{}' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('index %L cannot filter by %s', index, (SELECT min(k) FROM jsonb_object_keys(filter - idx.columns) k)),
            HINT = format('it holds %s; rebuild it with more filters', array_to_string(idx.columns, ', '));
    END IF;
    q := pgconsole.search_parse(idx, coalesce(query, ''), coalesce(prefix, false), coalesce(infix, false), coalesce(correct, true));
    q.filter := nullif(filter, '{}');
    q.deadline := deadline;
END $$;

-- Notes a slow or empty search, unless that could fail or wait in the caller's transaction.
CREATE OR REPLACE FUNCTION pgconsole.search_record(index text, reason text, query text, options jsonb, seconds double precision)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    place integer := hashtext(query || options::text) & 127;
BEGIN
    IF current_setting('transaction_read_only')::boolean OR current_setting('transaction_isolation') <> 'read committed'
        OR length(query) + length(options::text) > 8000
        OR NOT pg_try_advisory_xact_lock(hashtextextended('pgconsole.search_sample ' || reason || index, place)) THEN
        RETURN;
    END IF;
    PERFORM pgconsole.search_open(index);
    INSERT INTO pgconsole.search_samples AS s VALUES (index, reason, place, query, options, seconds)
    ON CONFLICT ON CONSTRAINT search_samples_pkey DO UPDATE
    SET times = CASE WHEN (s.query, s.options) = (excluded.query, excluded.options) THEN s.times + 1 ELSE 1 END,
        query = excluded.query, options = excluded.options, seconds = excluded.seconds, at = excluded.at;
END $$;

-- Newest first, for the indexes that the caller may use.
CREATE OR REPLACE FUNCTION pgconsole.search_sample(index text DEFAULT NULL)
RETURNS TABLE (index_name text, reason text, query text, filter jsonb, prefix boolean, infix boolean,
               seconds double precision, times bigint, at timestamptz)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.index, s.reason, s.query, nullif(s.options -> 'filter', 'null'), s.options @> '{"prefix": true}',
        s.options @> '{"infix": true}', s.seconds, s.times, s.at
    FROM pgconsole.search_indexes i JOIN pgconsole.search_samples s ON s.index = i.name
    WHERE NOT i.spare AND ($1 IS NULL OR i.name = $1) AND pgconsole.search_refusal(i, pgconsole.search_caller()) IS NULL
    ORDER BY s.at DESC
$$;

CREATE OR REPLACE FUNCTION pgconsole.search_read_cursor(cursor text, fingerprint integer) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    after jsonb;
BEGIN
    after := convert_from(decode(translate(cursor, '-_', '+/'), 'base64'), 'UTF8');
    IF (after -> 'query')::integer = fingerprint AND after ?& '{id,score,seen,average,weights}'
        AND (after -> 'average')::float8 > 0 AND (after -> 'seen')::integer > 0 THEN
        RETURN after;
    END IF;
    RAISE invalid_parameter_value;
EXCEPTION WHEN data_exception THEN
    RAISE invalid_parameter_value USING MESSAGE = 'the cursor does not belong to this search',
        HINT = 'pass the cursor of the previous page, with the same index, query and options';
END $$;

-- One page of hits, with everything that there is to say about it.
CREATE OR REPLACE FUNCTION pgconsole.search_page(
    index text, query text, max_hits integer DEFAULT 10, filter jsonb DEFAULT NULL, after text DEFAULT NULL,
    prefix boolean DEFAULT false, infix boolean DEFAULT false, correct boolean DEFAULT true,
    exhaustive boolean DEFAULT false, timeout interval DEFAULT NULL, record boolean DEFAULT true)
RETURNS jsonb LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off SET max_parallel_workers_per_gather = 0
SET work_mem = '32MB' SET lock_timeout = 0 SET extra_float_digits = 1 SET gin_fuzzy_search_limit = 0 SET datestyle = 'ISO'
SET client_min_messages = warning AS $$
DECLARE
    started timestamptz := clock_timestamp();
    options jsonb := jsonb_build_object('filter', filter, 'prefix', prefix, 'infix', infix);
    fingerprint integer := hashtext(concat(index, ' ', query, options, correct));
    keyset jsonb := pgconsole.search_read_cursor(after, fingerprint);
    begun record;
    q pgconsole.search_query;
    ranked jsonb;
    hits jsonb;
    lexemes text[];
    cursor text;
    took interval;
BEGIN
    IF (max_hits BETWEEN 1 AND 1000) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = format('the limit must be from 1 to 1,000, not %s', max_hits),
            HINT = 'use the cursor for more';
    END IF;
    begun := pgconsole.search_begin(index, query, filter, prefix, infix, correct, timeout);
    q := begun.q;
    -- Later pages score with the first page's statistics, or any write would move every score past the cursor.
    IF keyset IS NOT NULL THEN
        q.average_length := keyset -> 'average';
        FOR t IN 1..least(cardinality(q.terms), jsonb_array_length(keyset -> 'weights')) LOOP
            q.terms[t].weight := CASE WHEN q.terms[t].weight > 0 THEN (keyset -> 'weights' -> (t - 1))::float8 ELSE 0 END;
        END LOOP;
    END IF;
    ranked := pgconsole.search_rank(begun.idx, q, max_hits + 1, keyset, coalesce(exhaustive, false));

    lexemes := ARRAY(SELECT DISTINCT unnest(t.lexemes) FROM unnest(q.terms) t WHERE t.weight > 0);
    SELECT coalesce(jsonb_agg(hit || pgconsole.search_snippet(begun.idx, hit -> 'fields', lexemes) ORDER BY place), '[]') INTO hits
    FROM jsonb_array_elements(ranked -> 'hits') WITH ORDINALITY h (hit, place)
    WHERE place <= max_hits AND (q.deadline IS NULL OR clock_timestamp() < q.deadline OR pgconsole.search_timed_out());
    IF jsonb_array_length(ranked -> 'hits') > max_hits THEN
        cursor := translate(encode(convert_to(jsonb_build_object(
            'query', fingerprint, 'id', hits -> -1 -> 'id', 'score', hits -> -1 -> 'score',
            'seen', coalesce((keyset -> 'seen')::integer, 0) + max_hits,
            'average', q.average_length, 'weights', ARRAY(SELECT weight FROM unnest(q.terms)))::text, 'UTF8'), 'base64'), E'+/\n', '-_');
    END IF;

    took := clock_timestamp() - started;
    IF record AND took > pgconsole.setting('search_slow')::interval THEN
        PERFORM pgconsole.search_record(index, 'slow', coalesce(query, ''), options, extract(epoch FROM took));
    ELSIF record AND hits = '[]' AND after IS NULL AND q.terms <> '{}' THEN
        PERFORM pgconsole.search_record(index, 'empty', query, options, extract(epoch FROM took));
    END IF;
    RETURN jsonb_build_object(
        'hits', hits, 'corrected', q.corrected, 'exact', q.complete AND (ranked -> 'exhaustive')::boolean, 'cursor', cursor,
        'scored', ranked -> 'matches', 'seconds', extract(epoch FROM took), 'terms', q.terms,
        'parsed', (q.wanted && !! q.unwanted)::text,
        'notes', q.notes || CASE WHEN NOT (ranked -> 'exhaustive')::boolean THEN
            ARRAY[format('too many matches to score them all; scored the likeliest %s', ranked -> 'matches')] END);
END $$;

-- search_page as rows, best first.
CREATE OR REPLACE FUNCTION pgconsole.search(
    index text, query text, max_hits integer DEFAULT 10, filter jsonb DEFAULT NULL, after text DEFAULT NULL,
    prefix boolean DEFAULT false, infix boolean DEFAULT false, correct boolean DEFAULT true,
    exhaustive boolean DEFAULT false, timeout interval DEFAULT NULL)
RETURNS TABLE (id text, score double precision, snippet text, spans jsonb, field text, fields jsonb,
               corrected text, exact boolean, cursor text)
LANGUAGE sql ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
    SELECT hit.*, page ->> 'corrected', (page -> 'exact')::boolean, page ->> 'cursor'
    FROM pgconsole.search_page($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) page,
        jsonb_to_recordset(page -> 'hits') hit (id text, score float8, snippet text, spans jsonb, field text, fields jsonb)
$$;

-- Runs the search, and gives EXPLAIN (ANALYZE, BUFFERS) of each statement that it ran on the index.
CREATE OR REPLACE FUNCTION pgconsole.search_explain(
    index text, query text, max_hits integer DEFAULT 10, filter jsonb DEFAULT NULL, after text DEFAULT NULL,
    prefix boolean DEFAULT false, infix boolean DEFAULT false, correct boolean DEFAULT true,
    exhaustive boolean DEFAULT false, timeout interval DEFAULT NULL)
RETURNS TABLE (purpose text, sql text, plan json) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('pgconsole.search_plans', '[]', true);
    PERFORM pgconsole.search_page($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, record => false);
    RETURN QUERY SELECT p.purpose, p.sql, p.plan::json
    FROM jsonb_to_recordset(current_setting('pgconsole.search_plans')::jsonb) p (purpose text, sql text, plan text);
    PERFORM set_config('pgconsole.search_plans', '', true);
END $$;
