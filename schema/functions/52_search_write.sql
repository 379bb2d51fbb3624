-- Writing documents, and keeping the statistics.

-- On an index's documents. Its argument is the table of changes.
CREATE OR REPLACE FUNCTION pgconsole.search_count_changes() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format($sql$
        WITH changed AS NOT MATERIALIZED (%s)
        INSERT INTO %s (counts)
        SELECT jsonb_object_agg(token, count) FROM (
            SELECT token, sum(sign) AS count
            FROM (SELECT unnest(tsvector_to_array(vector)) COLLATE "C" AS token, sign FROM changed) t GROUP BY token
            UNION ALL SELECT '~documents', sum(sign) FROM changed
            UNION ALL SELECT '~length', sum(sign * ceil(length)::bigint)::bigint FROM changed
        ) counts WHERE count <> 0 HAVING count(*) > 0$sql$,
        concat_ws(' UNION ALL ',
            CASE WHEN TG_OP <> 'DELETE' THEN 'SELECT vector, length, 1 AS sign FROM new_rows' END,
            CASE WHEN TG_OP <> 'INSERT' THEN 'SELECT vector, length, -1 AS sign FROM old_rows' END),
        TG_ARGV[0]);
    RETURN NULL;
END $$;

-- Adds or replaces documents, whose ids are distinct. Rows are locked in the order of their ids.
CREATE OR REPLACE FUNCTION pgconsole.search_write(idx pgconsole.search_indexes, ids text[], documents jsonb[])
RETURNS void LANGUAGE plpgsql
SET jit = off SET enable_seqscan = off SET work_mem = '64MB' SET client_min_messages = warning
SET gin_pending_list_limit = '1MB' AS $$
DECLARE
    -- A lexeme's occurrences, each at its field's weight.
    frequency text := format('cardinality(positions) * %s::float8', idx.weights[1]);
BEGIN
    FOR class IN 2..cardinality(idx.weights) LOOP
        frequency := frequency || format(' + cardinality(array_positions(weights, %L)) * %s::float8',
            substr('DCBA', class, 1), idx.weights[class] - idx.weights[1]);
    END LOOP;
    -- Every search reads the whole pending list, so only a bulk write may let it grow.
    IF cardinality(ids) >= 100 THEN
        SET LOCAL gin_pending_list_limit = '4MB';
    END IF;
    EXECUTE format($sql$
        WITH analyzed AS MATERIALIZED (
            SELECT given.id, given.fields, a.*
            FROM (SELECT * FROM unnest($2, $3) given (id, fields)
                  WHERE given.fields::text IS DISTINCT FROM (SELECT d.fields::text FROM %1$s d WHERE d.id = given.id COLLATE "C")
                  ORDER BY given.id COLLATE "C") given,
                pgconsole.search_analyze($1, $4, given.fields) a
        ), average AS MATERIALIZED (
            SELECT greatest((sum(length) + coalesce((SELECT count FROM %2$s WHERE token = '~length'), 0))
                / nullif(count(*) + coalesce((SELECT count FROM %2$s WHERE token = '~documents'), 0), 0), 1) AS length
            FROM analyzed
        ), vocabulary AS (
            INSERT INTO %3$s (words)
            SELECT array_agg(word) FROM (SELECT word FROM (SELECT unnest(words) COLLATE "C" AS word FROM analyzed) w GROUP BY word) w
            WHERE octet_length(word) <= 200 HAVING count(*) > 0
        )
        INSERT INTO %1$s (id, length, truncated, vector, fields)
        SELECT id, length, truncated, vector || array_to_tsvector(ARRAY(
            SELECT pgconsole.search_level_token(lexeme, generate_series(1, level))
            FROM (SELECT lexeme, width_bucket((%4$s) / norm, pgconsole.search_levels()) AS level
                  FROM (SELECT (u).* FROM (SELECT unnest(vector) AS u) u) u
                  -- Most words occur once, and reach no level unless the document is short.
                  WHERE weights[1] <> 'D' OR cardinality(positions) > 1 OR short OFFSET 0) l
            WHERE level > 0 AND octet_length(lexeme) < 45 LIMIT 5000)), fields
        FROM (SELECT analyzed.*, norm, ($1).weights[1] / norm >= (pgconsole.search_levels())[1] AS short
              FROM analyzed, LATERAL (SELECT pgconsole.search_norm(length, (SELECT length FROM average))) n (norm) OFFSET 0) a
        ON CONFLICT (id) DO UPDATE
        SET length = excluded.length, truncated = excluded.truncated, vector = excluded.vector, fields = excluded.fields
        $sql$, pgconsole.search_table(idx, 'documents'), pgconsole.search_table(idx, 'tokens'),
        pgconsole.search_table(idx, 'changes'), frequency)
    USING idx, ids, documents, idx.language::regconfig;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.search_erase(idx pgconsole.search_indexes, ids text[]) RETURNS bigint
LANGUAGE plpgsql SET jit = off SET enable_seqscan = off AS $$
DECLARE
    erased bigint;
BEGIN
    EXECUTE format('DELETE FROM %1$s WHERE id = ANY (ARRAY(SELECT id FROM %1$s WHERE id = ANY ($1) ORDER BY id FOR UPDATE))',
        pgconsole.search_table(idx, 'documents')) USING ids;
    GET DIAGNOSTICS erased = ROW_COUNT;
    RETURN erased;
END $$;

-- Moves changes into the statistics and the vocabulary, and returns how many: all, or up to `most` and about
-- 4 MB. It never waits: if another transaction is folding, the changes stay where searches also find them.
CREATE OR REPLACE FUNCTION pgconsole.search_fold_changes(idx pgconsole.search_indexes, most integer) RETURNS bigint
LANGUAGE plpgsql SET jit = off SET enable_seqscan = off SET work_mem = '64MB' AS $$
DECLARE
    folded bigint;
    gone text[];
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed'
        OR NOT pg_try_advisory_xact_lock(hashtextextended('pgconsole.search_fold', idx.id)) THEN
        RETURN 0;
    END IF;
    EXECUTE format($sql$
        WITH taken AS (
            DELETE FROM %1$s WHERE id = ANY (ARRAY(
                SELECT id FROM (
                    SELECT id, sum(pg_column_size(counts) + pg_column_size(words))
                        OVER (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
                    FROM %1$s ORDER BY id LIMIT $1
                ) oldest WHERE $1 IS NULL OR coalesce(bytes_before, 0) < 4000000))
            RETURNING counts, words
        ), counted AS (
            INSERT INTO %2$s AS t
            SELECT key COLLATE "C", sum(value::bigint) FROM taken, jsonb_each_text(counts) GROUP BY 1 ORDER BY 1
            ON CONFLICT (token) DO UPDATE SET count = t.count + excluded.count
            RETURNING token, count
        ), learned AS (
            INSERT INTO %3$s
            SELECT * FROM (
                SELECT word, pgconsole.search_lexeme($2, word) AS lexeme
                FROM (SELECT word FROM (SELECT unnest(words) AS word FROM taken) w GROUP BY word ORDER BY word) fresh
                WHERE NOT EXISTS (SELECT FROM %3$s known WHERE known.word = fresh.word OFFSET 0) OFFSET 0
            ) w WHERE lexeme IS NOT NULL
        )
        SELECT (SELECT count(*) FROM taken), ARRAY(SELECT token FROM counted WHERE count = 0)
        $sql$, pgconsole.search_table(idx, 'changes'), pgconsole.search_table(idx, 'tokens'), pgconsole.search_table(idx, 'words'))
    INTO folded, gone USING most, idx.language::regconfig;
    IF gone <> '{}' THEN
        EXECUTE format('WITH tokens AS (DELETE FROM %s WHERE token = ANY ($1)) DELETE FROM %s WHERE lexeme = ANY ($1)',
            pgconsole.search_table(idx, 'tokens'), pgconsole.search_table(idx, 'words')) USING gone;
    END IF;
    RETURN folded;
END $$;

-- Returns the pages moved from the GIN indexes' pending lists.
CREATE OR REPLACE FUNCTION pgconsole.search_clean_pending(idx pgconsole.search_indexes) RETURNS bigint
LANGUAGE sql AS $$
    SELECT sum(gin_clean_pending_list(c.oid))::bigint
    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am am ON am.oid = c.relam
    WHERE i.indrelid = ANY (pgconsole.search_tables(idx)::regclass[]) AND am.amname = 'gin' AND i.indisvalid
$$;

-- Roughly how many changes wait to be folded.
CREATE OR REPLACE FUNCTION pgconsole.search_backlog(idx pgconsole.search_indexes) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    backlog bigint;
BEGIN
    EXECUTE format('SELECT coalesce(max(id) - min(id) + 1, 0) FROM %s', pgconsole.search_table(idx, 'changes')) INTO backlog;
    RETURN backlog;
END $$;

-- Ends a write of so many documents. A bulk write tidies up after itself. A small one leaves that to the
-- sweep, unless the backlog shows that nobody sweeps.
CREATE OR REPLACE FUNCTION pgconsole.search_settle(idx pgconsole.search_indexes, written bigint) RETURNS void
LANGUAGE plpgsql SET client_min_messages = error AS $$
BEGIN
    IF written >= 100 THEN
        PERFORM pgconsole.search_fold_changes(idx, NULL);
        PERFORM pgconsole.search_clean_pending(idx);
        IF written * 5 > (SELECT reltuples FROM pg_class WHERE oid = pgconsole.search_table(idx, 'documents')::regclass) THEN
            EXECUTE 'ANALYZE (SKIP_LOCKED) ' || array_to_string(pgconsole.search_tables(idx), ', ');
        END IF;
    -- Under SERIALIZABLE, merely reading the changes would make writers conflict.
    -- A look costs more with every change that this transaction has folded, so few writes take one.
    ELSIF written > 0 AND current_setting('transaction_isolation') = 'read committed'
        AND pg_sequence_last_value(pg_get_serial_sequence(pgconsole.search_table(idx, 'changes'), 'id')) % 128 < 2 THEN
        IF pgconsole.search_backlog(idx) > 1000 THEN
            PERFORM pgconsole.search_fold_changes(idx, 400);
        END IF;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.search_open_stored(name text) RETURNS pgconsole.search_indexes
LANGUAGE plpgsql AS $$
DECLARE
    idx pgconsole.search_indexes := pgconsole.search_open(name);
BEGIN
    IF idx.source IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('index %L follows the table %s', name, idx.source),
            HINT = 'write to that table instead';
    END IF;
    RETURN idx;
END $$;

-- Adds or replaces a JSON array of documents, and returns how many. Of two with one id, the later wins.
-- A load in several calls says how many documents came `earlier`, and whether there are `more`.
CREATE OR REPLACE FUNCTION pgconsole.search_add(
    index text, documents jsonb, earlier bigint DEFAULT 0, more boolean DEFAULT false)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET work_mem = '64MB' AS $$
DECLARE
    idx pgconsole.search_indexes := pgconsole.search_open_stored(index);
    fault text;
BEGIN
    IF jsonb_typeof(documents) IS DISTINCT FROM 'array' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'documents must be a JSON array of objects';
    END IF;
    SELECT format('document %s: %s', earlier + position, reason) INTO fault
    FROM jsonb_array_elements(documents) WITH ORDINALITY d (document, position), LATERAL (SELECT CASE
        WHEN jsonb_typeof(document) <> 'object' THEN format('it is a JSON %s, not an object', jsonb_typeof(document))
        WHEN coalesce(document ->> 'id', '') = '' THEN 'it has no "id"'
        WHEN jsonb_typeof(document -> 'id') NOT IN ('string', 'number') THEN 'its "id" is neither text nor a number'
        WHEN octet_length(document ->> 'id') > 1000 THEN 'its "id" is longer than 1,000 bytes'
        WHEN pg_column_size(document) > 32 * 1024 * 1024 THEN 'it is larger than 32 MB'
    END) r (reason)
    WHERE reason IS NOT NULL ORDER BY position LIMIT 1;
    IF fault IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = fault;
    END IF;
    PERFORM pgconsole.search_write(idx, array_agg(id), array_agg(document)) FROM (
        SELECT DISTINCT ON (1) CASE jsonb_typeof(document -> 'id')
            WHEN 'number' THEN trim_scale((document -> 'id')::numeric)::text ELSE document ->> 'id' END COLLATE "C" AS id, document
        FROM jsonb_array_elements(documents) WITH ORDINALITY d (document, position) ORDER BY 1, position DESC
    ) latest;
    IF NOT more THEN
        PERFORM pgconsole.search_settle(idx, earlier + jsonb_array_length(documents));
    END IF;
    RETURN jsonb_array_length(documents);
END $$;

-- Returns how many of the documents existed.
CREATE OR REPLACE FUNCTION pgconsole.search_remove(index text, ids text[]) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    idx pgconsole.search_indexes := pgconsole.search_open_stored(index);
    removed bigint := pgconsole.search_erase(idx, ids);
BEGIN
    PERFORM pgconsole.search_settle(idx, removed);
    RETURN removed;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.sweep_search() RETURNS TABLE (action text, count bigint, more boolean)
LANGUAGE plpgsql AS $$
DECLARE
    idx pgconsole.search_indexes;
    its_changes bigint;
    changes bigint := 0;
    pages bigint := 0;
    unfinished boolean := false;
BEGIN
    FOR idx IN SELECT * FROM pgconsole.search_indexes ORDER BY id LOOP
        CONTINUE WHEN NOT pg_try_advisory_xact_lock_shared(pgconsole.search_lock_key(idx.name));
        CONTINUE WHEN to_regclass(pgconsole.search_table(idx, 'changes')) IS NULL;
        PERFORM pgconsole.search_watch_partitions(idx);
        its_changes := pgconsole.search_fold_changes(idx, 1000);
        changes := changes + its_changes;
        unfinished := unfinished OR its_changes > 0 AND pgconsole.search_backlog(idx) > 0;
        pages := pages + pgconsole.search_clean_pending(idx);
    END LOOP;
    DELETE FROM pgconsole.search_samples WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM pgconsole.search_samples WHERE at < now() - interval '7 days' FOR UPDATE SKIP LOCKED));
    RETURN QUERY VALUES ('search index changes folded', changes, unfinished), ('pending search index pages merged', pages, false);
END $$;
