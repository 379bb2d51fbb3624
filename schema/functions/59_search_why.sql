-- Why a document ranks where it does, or is missing.

-- What each of the query's terms adds to the document's score.
CREATE OR REPLACE FUNCTION pgconsole.search_parts(idx pgconsole.search_indexes, q pgconsole.search_query, id text)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    parts jsonb;
BEGIN
    EXECUTE format(
        'SELECT to_jsonb(ARRAY[%s]::jsonb[]) FROM (SELECT vector, pgconsole.search_norm(length, %s) AS norm FROM %s WHERE id = $1) d',
        (SELECT string_agg(format($sql$%L::jsonb || jsonb_build_object('frequency', %s, 'score', %s)$sql$,
            jsonb_build_object('word', t.word, 'kind', t.kind, 'documents', t.documents, 'weight', t.weight),
            pgconsole.search_frequency_sql(idx, t), pgconsole.search_score_sql(idx, ARRAY[t])), ', ')
         FROM unnest(q.terms) t WHERE t.lexemes <> '{}'),
        q.average_length, pgconsole.search_table(idx, 'documents')) INTO parts USING id;
    RETURN parts;
END $$;

-- The verdict on a document that is indexed, passes the filter and does not match.
CREATE OR REPLACE FUNCTION pgconsole.search_why_unmatched(
    idx pgconsole.search_indexes, q pgconsole.search_query, document pgconsole.search_documents, OUT verdict text, OUT reason text)
LANGUAGE plpgsql AS $$
DECLARE
    language regconfig := idx.language;
    missing pgconsole.search_term[] := ARRAY(
        SELECT t FROM unnest(q.terms) t WHERE t.kind NOT IN ('stop', 'excluded') AND NOT document.vector @@ pgconsole.search_any(t.lexemes));
BEGIN
    IF numnode(q.wanted) = 0 THEN
        SELECT 'empty query', 'the query has nothing to look for: ' || array_to_string(q.notes, '; ') INTO verdict, reason;
        RETURN;
    END IF;
    -- A word of the document that is, or nearly is, one of those that it lacks.
    SELECT CASE WHEN NOT same THEN 'stemmed differently' WHEN indexed THEN 'truncated' ELSE 'not indexed' END,
        CASE WHEN NOT same THEN format('the query''s "%s" is looked up as "%s", but the document''s "%s" is indexed as "%s"',
                t.word, t.lexemes[1], w.word, lexeme)
            WHEN indexed THEN format('the document is too long to index whole, and "%s" comes after the cut', w.word)
            ELSE format('"%s" is in the field %s, which is not searched', w.word, w.field) END
    INTO verdict, reason
    FROM (SELECT DISTINCT field, unnest(pgconsole.search_split(pgconsole.search_fold(content))) AS word
          FROM pgconsole.search_texts(idx.fields || '{"*": 1}', document.fields)) w
        JOIN unnest(missing) t ON left(w.word, 3) = left(t.word, 3),
        pgconsole.search_lexeme(language, w.word) lexeme,
        LATERAL (SELECT lexeme = ANY (t.lexemes), idx.fields ?| ARRAY[w.field, '*']) f (same, indexed)
    WHERE same OR indexed AND lexeme IS NOT NULL AND (starts_with(w.word, t.lexemes[1]) OR starts_with(t.word, lexeme)
        OR length(w.word) BETWEEN 4 AND 40 AND length(t.word) <= 40 AND pgconsole.search_distance(w.word, t.word) <= 2)
    ORDER BY same DESC, abs(length(w.word) - length(t.word)), w.word LIMIT 1;
    IF FOUND THEN
        RETURN;
    ELSIF document.truncated THEN
        SELECT 'truncated', 'the document is too long to index whole, and the part that is indexed does not match' INTO verdict, reason;
    ELSIF q.plain OR cardinality(missing) = (SELECT count(*) FROM unnest(q.terms) WHERE kind NOT IN ('stop', 'excluded')) THEN
        SELECT 'no match', 'the document has none of the query''s words' INTO verdict, reason;
    ELSIF EXISTS (SELECT FROM unnest(missing) WHERE required) THEN
        SELECT 'no match', 'the document lacks a quoted word: ' || string_agg(word, ', ') INTO verdict, reason
        FROM unnest(missing) WHERE required;
    ELSIF EXISTS (SELECT FROM unnest(document.vector) u, unnest(q.terms) t
                  WHERE u.lexeme = ANY (t.lexemes) AND (16383 = ANY (u.positions) OR cardinality(u.positions) >= 255)) THEN
        SELECT 'truncated', 'phrases are found only within the first 16,000 words, and a word''s first 255 uses' INTO verdict, reason;
    ELSE
        SELECT 'no match', 'the document has words of the phrase, but not together and in that order' INTO verdict, reason;
    END IF;
END $$;

-- The document that the table's row would make now, or NULL if there is no such row.
CREATE OR REPLACE FUNCTION pgconsole.search_from_table(idx pgconsole.search_indexes, id text, OUT document jsonb)
LANGUAGE plpgsql STABLE SET timezone = 'UTC' SET bytea_output = 'hex' AS $$
BEGIN
    EXECUTE format('SELECT %s FROM %s r WHERE r.%I = $1::%s',
        pgconsole.search_document_sql(idx), idx.source, idx.key, pgconsole.search_key_type(idx))
    INTO document USING id;
EXCEPTION WHEN data_exception THEN
    document := NULL;  -- It is not even of the key's type.
END $$;

-- {verdict, reason, rank, score, parts}. Without `ranked` it spares scoring every other match, and gives no rank.
CREATE OR REPLACE FUNCTION pgconsole.search_why(
    index text, query text, id text, filter jsonb DEFAULT NULL, prefix boolean DEFAULT false, infix boolean DEFAULT false,
    correct boolean DEFAULT true, timeout interval DEFAULT NULL, ranked boolean DEFAULT true)
RETURNS jsonb LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off SET max_parallel_workers_per_gather = 0
SET work_mem = '32MB' SET lock_timeout = 0 SET extra_float_digits = 1 SET gin_fuzzy_search_limit = 0 SET datestyle = 'ISO'
SET client_min_messages = warning AS $$
DECLARE
    begun record := pgconsole.search_begin(index, query, filter, prefix, infix, correct, timeout);
    idx pgconsole.search_indexes := begun.idx;
    q pgconsole.search_query := begun.q;
    document pgconsole.search_documents;
    parts jsonb := coalesce(pgconsole.search_parts(idx, q, id), '[]');
    verdict text;
    reason text;
    score float8;
    rank bigint;
    matches bigint;
    page jsonb;
    demanded boolean;
    vetoed boolean;
BEGIN
    EXECUTE format('SELECT * FROM %s WHERE id = $1', pgconsole.search_table(idx, 'documents')) INTO document USING id;
    EXECUTE format('SELECT %s, %s FROM (SELECT ($1).*) d', coalesce(q.demand, 'true'), coalesce(q.veto, 'false'))
    INTO demanded, vetoed USING document;
    IF document.id IS NULL THEN
        verdict := 'not indexed';
        reason := format('the index has no document with the id %L', id) || CASE
            WHEN idx.source IS NULL THEN ''
            WHEN pgconsole.search_from_table(idx, id) IS NULL THEN format(', and %s has no such row', idx.source)
            WHEN idx.filling THEN ', and does not hold all of its table yet; attach it again to finish'
            ELSE format(', though %s has that row; it was written with triggers off, so rebuild the index', idx.source) END;
    ELSIF NOT document.fields @> q.filter THEN
        SELECT 'filtered out', string_agg(format('the filter wants %s to contain %s, and the document has %s',
            key, value, coalesce(left((document.fields -> key)::text, 100), 'no such field')), '; ')
        INTO verdict, reason FROM jsonb_each(q.filter) WHERE NOT document.fields @> jsonb_build_object(key, value);
    ELSIF document.vector @@ q.unwanted OR vetoed THEN
        SELECT 'excluded', 'the document has what the query excludes: ' || string_agg(word, ', ') INTO verdict, reason
        FROM unnest(q.terms) WHERE kind = 'excluded' AND (lexemes = '{}' OR document.vector @@ pgconsole.search_any(lexemes));
    ELSIF NOT document.vector @@ q.wanted THEN
        SELECT * INTO verdict, reason FROM pgconsole.search_why_unmatched(idx, q, document);
    ELSIF NOT demanded THEN
        verdict := 'no match';
        reason := 'the document has the indexed words, but lacks a quoted common word, or spells the phrase or wildcard otherwise';
    ELSE
        verdict := 'ranked';
        reason := 'the document matches';
        score := (SELECT sum((part -> 'score')::float8) FROM jsonb_array_elements(parts) part);
        IF ranked THEN
            EXECUTE format(
                'WITH scored AS MATERIALIZED (%s)
                 SELECT count(*) FILTER (WHERE (-score, id) <= (SELECT -score, id FROM scored WHERE id = $1)), count(*) FROM scored',
                pgconsole.search_scored_sql(idx, q, NULL)) INTO rank, matches USING id;
            reason := format('ranked %s of %s', to_char(rank, 'FM999,999,999,999th'), to_char(matches, 'FM999,999,999,999'))
                || coalesce((SELECT '; it lacks ' || string_agg(word, ', ') FROM unnest(q.terms)
                             WHERE weight > 0 AND NOT document.vector @@ pgconsole.search_any(lexemes)), '');
            IF rank <= 10 THEN
                page := pgconsole.search_rank(idx, q, 11, NULL, false);
                IF NOT page -> 'hits' @> jsonb_build_array(jsonb_build_object('id', id)) THEN
                    reason := reason || '; only an exhaustive search finds it, as there are too many matches to score them all';
                END IF;
            END IF;
        END IF;
    END IF;
    IF document.id IS NOT NULL AND idx.source IS NOT NULL AND pgconsole.search_obstacle(idx) IS NULL THEN
        IF document.fields IS DISTINCT FROM pgconsole.search_from_table(idx, id) THEN
            reason := reason || format('; its row in %s has changed without firing a trigger, so rebuild the index', idx.source);
        END IF;
    END IF;
    RETURN jsonb_build_object('verdict', verdict, 'reason', reason, 'rank', rank, 'score', score, 'parts', parts);
END $$;
