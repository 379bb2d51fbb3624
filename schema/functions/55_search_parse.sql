-- From what was typed to the terms that are looked for.

-- Up to `most` of the index's words that meet a condition on `word`. `documents` is 0 for a word that has gone.
CREATE OR REPLACE FUNCTION pgconsole.search_vocabulary(
    idx pgconsole.search_indexes, purpose text, condition text, preference text, most integer)
RETURNS TABLE (word text, lexeme text, documents bigint) LANGUAGE plpgsql AS $$
DECLARE
    lexemes jsonb := pgconsole.search_run(purpose, format(
$sql$SELECT jsonb_object_agg(word, lexeme)
FROM (
    (SELECT word, lexeme FROM %1$s WHERE %3$s ORDER BY %4$s LIMIT %5$s)
    UNION ALL
    (SELECT word, pgconsole.search_lexeme(%6$L, word)
     FROM (SELECT DISTINCT unnest(words) AS word FROM %2$s WHERE id > 0) unfolded
     WHERE %3$s ORDER BY %4$s LIMIT %5$s)
) words
WHERE lexeme IS NOT NULL$sql$,
        pgconsole.search_table(idx, 'words'), pgconsole.search_table(idx, 'changes'), condition, preference, most, idx.language));
    counts jsonb;
BEGIN
    IF lexemes IS NOT NULL THEN
        counts := pgconsole.search_counts(idx, ARRAY(SELECT value FROM jsonb_each_text(lexemes)));
        RETURN QUERY SELECT key, value, coalesce((counts -> value)::bigint, 0) FROM jsonb_each_text(lexemes);
    END IF;
END $$;

-- The term for a LIKE pattern: its `most` commonest lexemes, and whether those are all.
CREATE OR REPLACE FUNCTION pgconsole.search_expand(
    idx pgconsole.search_indexes, pattern text, most integer, OUT term pgconsole.search_term, OUT complete boolean)
LANGUAGE plpgsql AS $$
DECLARE
    looked_at CONSTANT integer := 2000;
BEGIN
    WITH found AS (
        SELECT (array_agg(word ORDER BY length(word), word))[1] AS word, lexeme, documents, count(*) AS words,
            row_number() OVER (ORDER BY documents DESC, lexeme) AS place
        FROM pgconsole.search_vocabulary(idx, format('find the words like %s', replace(pattern, '%', '*')),
            format('word LIKE %L', pattern), 'length(word), word', looked_at)
        GROUP BY lexeme, documents
    )
    SELECT coalesce(array_agg(lexeme ORDER BY place) FILTER (WHERE kept), '{}'),
        coalesce(array_agg(word ORDER BY place) FILTER (WHERE kept), '{}'),
        coalesce(sum(documents) FILTER (WHERE kept), 0),
        count(*) FILTER (WHERE documents > 0) <= most AND coalesce(sum(words), 0) < looked_at
    INTO term.lexemes, term.matched, term.documents, complete
    FROM found, LATERAL (SELECT place <= most AND documents > 0) k (kept);
    term.kind := CASE WHEN starts_with(pattern, '%') THEN 'substring' ELSE 'prefix' END;
END $$;

-- The likeliest of the index's words to have been meant, one edit away or, with `far`, two or three.
CREATE OR REPLACE FUNCTION pgconsole.search_correct(idx pgconsole.search_indexes, typed text, far boolean)
RETURNS pgconsole.search_term LANGUAGE plpgsql AS $$
DECLARE
    size integer := length(typed);
    edits integer := CASE WHEN NOT far THEN 1 WHEN size < 10 THEN 2 ELSE 3 END;
    trigrams text;
    condition text;
    preference text := 'word';
    callers_threshold text := current_setting('pg_trgm.similarity_threshold', true);
    term pgconsole.search_term;
BEGIN
    -- A number or a code that is nearly right is another number or code.
    IF size NOT BETWEEN (CASE WHEN far THEN 6 ELSE 3 END) AND 40 OR typed ~ '[0-9]' THEN
        RETURN NULL;
    END IF;
    IF far THEN
        trigrams := (SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'pg_trgm');
        condition := format('word OPERATOR(%s.%%) %L AND length(word) BETWEEN %s AND %s', trigrams, typed, size - edits, size + edits);
        preference := format('word OPERATOR(%s.<->) %L, word', trigrams, typed);
        PERFORM set_config('pg_trgm.similarity_threshold', '0.25', true);
    ELSE
        -- One slip can spoil every trigram of a short word, so these are spelled out.
        condition := format('word = ANY (%L::text[])', ARRAY(
            SELECT DISTINCT (left(typed, i) || letter || substr(typed, i + 1 + replaced)) COLLATE "C"
            FROM generate_series(0, size) i, generate_series(0, 1) replaced,
                unnest(string_to_array('abcdefghijklmnopqrstuvwxyz' || translate(typed, 'abcdefghijklmnopqrstuvwxyz', ''), NULL)
                    || CASE WHEN ascii(typed) BETWEEN 1072 AND 1103  -- Cyrillic
                        THEN ARRAY(SELECT chr(c) FROM generate_series(1072, 1103) c) END || ''::text) letter
            UNION
            SELECT left(typed, i - 1) || substr(typed, i + 1, 1) || substr(typed, i, 1) || substr(typed, i + 2)
            FROM generate_series(1, size - 1) i));
    END IF;
    SELECT 'corrected', ARRAY[lexeme], ARRAY[word], documents INTO term.kind, term.lexemes, term.matched, term.documents
    FROM pgconsole.search_vocabulary(idx, format('find the words near %s', typed), condition, preference, 20),
        LATERAL (SELECT CASE WHEN far THEN pgconsole.search_distance(typed, word) ELSE 1 END OFFSET 0) d (distance)
    WHERE documents > 0 AND distance <= edits
    -- People seldom get the first letter wrong, and often swap, double or leave out the others.
    ORDER BY distance, ln(documents) + 3 * (left(word, 1) = left(typed, 1))::integer
        + 2 * (translate(typed, word, '') = '')::integer + 2 * (translate(word, typed, '') = '')::integer DESC, word
    LIMIT 1;
    IF far THEN
        PERFORM set_config('pg_trgm.similarity_threshold', nullif(callers_threshold, ''), true);
    END IF;
    RETURN term;
END $$;

-- What to look for in place of a word that no document holds, or NULL. The `last` word may be unfinished.
CREATE OR REPLACE FUNCTION pgconsole.search_guess(idx pgconsole.search_indexes, typed text, last boolean)
RETURNS pgconsole.search_term LANGUAGE plpgsql AS $$
DECLARE
    near pgconsole.search_term := pgconsole.search_correct(idx, typed, far => false);
    longer pgconsole.search_term;
BEGIN
    IF last AND length(typed) >= 3 AND typed !~ '^[0-9]+$' AND (near IS NULL OR starts_with(near.matched[1], typed)) THEN
        longer := (pgconsole.search_expand(idx, typed || '%', 30)).term;
        IF longer.documents > 0 THEN
            RETURN longer;
        END IF;
    END IF;
    RETURN CASE WHEN near IS NULL THEN pgconsole.search_correct(idx, typed, far => true) ELSE near END;
END $$;

-- The query's words in order. An item is what stands between spaces or quotes, and items joined by `or`
-- share a clause. `pattern` is set for a word with a wildcard.
CREATE OR REPLACE FUNCTION pgconsole.search_lex(query text, infix boolean)
RETURNS TABLE (clause bigint, item bigint, quoted boolean, excluded boolean, joined boolean, alone boolean,
               word text, pattern text, ends_item boolean)
LANGUAGE sql STABLE AS $$
    WITH items AS (
        SELECT n, m[1] = '-' AND coalesce(m[3], '') NOT LIKE '-%' AS excluded, m[2] IS NOT NULL AS quoted,
            coalesce(m[2], m[3]) AS written, coalesce(m[1] = '' AND lower(m[3]) = 'or', false) AS is_or
        FROM regexp_matches(
            regexp_replace(CASE WHEN infix THEN '"*' || translate(query, '"', ' ') || '*"' ELSE query END,
                CASE WHEN infix THEN '^$' ELSE E'[\\u201c-\\u201f\\uff02]' END, '"', 'g'),
            E'(-?)(?:"([^"]*)"?|([^\\s\\u00a0\\u3000"]+))', 'g') WITH ORDINALITY r (m, n)
    ), linked AS (
        SELECT *, coalesce(lag(is_or) OVER w, false) AS after_or,
            is_or AND lag(n) OVER w IS NOT NULL AND lead(n) OVER w IS NOT NULL AS operator
        FROM items WINDOW w AS (ORDER BY n)
    ), clauses AS (
        SELECT *, count(*) FILTER (WHERE NOT after_or) OVER (ORDER BY n) AS clause,
            pgconsole.search_split(pgconsole.search_fold(written)) AS words
        FROM linked WHERE NOT operator
    )
    SELECT clause, n, quoted, excluded, quoted OR excluded OR written LIKE '*%' OR written LIKE '%*', alone, word,
        nullif(CASE WHEN i = 1 AND written LIKE '*%' THEN '%' ELSE '' END || word
            || CASE WHEN i = cardinality(words) AND written LIKE '%*' THEN '%' ELSE '' END, word),
        i = cardinality(words)
    FROM (SELECT *, count(*) OVER (PARTITION BY clause) = 1 AS alone FROM clauses) c, unnest(words) WITH ORDINALITY w (word, i)
    ORDER BY n, i
$$;

-- Gives each term its BM25 weight in place of its boost, and merges repeats.
CREATE OR REPLACE FUNCTION pgconsole.search_weigh(terms pgconsole.search_term[], total bigint)
RETURNS pgconsole.search_term[] LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT ROW((array_agg(word ORDER BY ordinality))[1], (array_agg(kind ORDER BY ordinality))[1], lexemes, max(matched),
            held, bool_or(required), sum(weight) * 2.2 * ln(1 + (total - held + 0.5::float8) / (held + 0.5::float8)))::pgconsole.search_term
        FROM unnest(terms) WITH ORDINALITY t, least(documents, total) held
        GROUP BY lexemes, held, kind = 'excluded', CASE WHEN lexemes = '{}' THEN word END
        ORDER BY min(ordinality));
END $$;

-- Quoted items must match, and so must one side of an `or` that has a quoted side. Excluded items must not.
-- If nothing is quoted, any one word will do.
CREATE OR REPLACE FUNCTION pgconsole.search_parse(
    idx pgconsole.search_indexes, query text, prefix boolean, infix boolean, correct boolean)
RETURNS pgconsole.search_query LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
    most_characters CONSTANT integer := 4000;
    most_words CONSTANT integer := 300;
    guesses_left integer := 8;
    expansions_left integer := 8;
    language regconfig := idx.language;
    q pgconsole.search_query;
    counts jsonb;
    piece record;
    term pgconsole.search_term;
    stand_in pgconsole.search_term;
    expansion record;
    this tsquery;
    previous_ideograph tsquery;
    item tsquery := '';
    gap integer := 1;
    clauses tsquery[] := '{}';
    demanded bigint[] := '{}';
    clause bigint;
BEGIN
    q := ROW('{}', '', '', NULL, true, NULL, '{}', length(query) <= most_characters, 0, 1, NULL);
    query := left(query, most_characters);
    counts := pgconsole.search_counts(idx,
        tsvector_to_array(to_tsvector(language, pgconsole.search_fold(query))) || '{~documents,~length,~missed}'::text[]);
    q.documents := coalesce((counts -> '~documents')::bigint, 0);
    q.average_length := greatest((counts -> '~length')::float8 / nullif(q.documents, 0), 0.01);

    FOR piece IN
        SELECT *, row_number() OVER () AS place, lead(false, 1, true) OVER () AS last FROM pgconsole.search_lex(query, infix)
    LOOP
        term := ROW(piece.word, CASE WHEN piece.quoted THEN 'phrase' ELSE 'word' END,
            tsvector_to_array(to_tsvector(language, piece.word)), '{}', 0, piece.quoted AND piece.alone AND NOT piece.excluded, 1);
        term.documents := coalesce((counts -> term.lexemes[1])::bigint, 0);
        this := phraseto_tsquery(language, piece.word);

        IF piece.pattern IS NOT NULL AND expansions_left > 0 THEN
            expansions_left := expansions_left - 1;
            expansion := pgconsole.search_expand(idx, piece.pattern, CASE WHEN piece.excluded THEN 2000 ELSE 200 END);
            stand_in := expansion.term;
            IF stand_in.documents > 0 THEN
                term := ROW(piece.word, stand_in.kind, stand_in.lexemes, stand_in.matched, stand_in.documents, term.required, 1);
                this := pgconsole.search_any(term.lexemes);
            END IF;
            IF NOT expansion.complete THEN
                q.complete := false;
                q.notes := q.notes || format('%s fits too many words; the %s commonest were used',
                    replace(piece.pattern, '%', '*'), cardinality(term.lexemes));
            END IF;
        ELSIF piece.pattern IS NOT NULL THEN
            q.complete := false;
            q.notes := q.notes || format('too many wildcards; %s was taken as a whole word', piece.word);
        ELSIF NOT piece.joined AND piece.word !~ pgconsole.search_ideograph() THEN
            stand_in := NULL;
            IF prefix AND piece.last AND query !~ E'\\s$' THEN
                expansion := pgconsole.search_expand(idx, piece.word || '%', 30);
                stand_in := expansion.term;
                q.complete := q.complete AND expansion.complete;
            END IF;
            IF stand_in.documents > 0 AND term.documents > 0 THEN
                -- The word as typed counts for more than its completions.
                IF stand_in.lexemes <> term.lexemes THEN
                    q.terms := q.terms || term;
                    stand_in.weight := 0.5;
                ELSE
                    stand_in := NULL;
                END IF;
            ELSIF coalesce(stand_in.documents, 0) = 0 AND term.documents = 0 AND term.lexemes <> '{}'
                AND correct AND guesses_left > 0 THEN
                guesses_left := guesses_left - 1;
                stand_in := pgconsole.search_guess(idx, piece.word, piece.last AND NOT prefix);
                IF stand_in.documents > 0 THEN
                    stand_in.weight := 0.5;  -- It is a guess.
                    q.notes := q.notes || format('no document has "%s"; searched for "%s"%s', piece.word, stand_in.matched[1],
                        CASE WHEN cardinality(stand_in.matched) > 1 THEN ' and other words that begin so' END);
                    q.corrected := pgconsole.search_respell(coalesce(q.corrected, query), piece.word, stand_in.matched[1]);
                END IF;
            END IF;
            IF stand_in.documents > 0 THEN
                this := pgconsole.search_any(stand_in.lexemes || term.lexemes);
                term := ROW(piece.word, stand_in.kind, stand_in.lexemes, stand_in.matched, stand_in.documents, false,
                    coalesce(stand_in.weight, 1));
            END IF;
        END IF;

        IF term.lexemes = '{}' OR piece.excluded OR term.documents = 0 THEN
            term.kind := CASE WHEN term.lexemes = '{}' THEN 'stop' WHEN piece.excluded THEN 'excluded' ELSE 'unknown' END;
            term.required := term.required AND term.kind = 'unknown';
            term.weight := 0;
        END IF;
        -- Past the limit plain words are left out, but quotes and minus still hold.
        IF piece.place > most_words AND NOT piece.joined THEN
            q.complete := false;
            this := '';
        ELSE
            q.terms := q.terms || term;
        END IF;

        IF piece.joined THEN
            item := tsquery_phrase(item, this, gap);
            gap := CASE WHEN term.kind = 'stop' THEN gap + 1 ELSE 1 END;
            q.plain := q.plain AND (piece.excluded OR numnode(item) = numnode(this));
        ELSIF piece.word ~ pgconsole.search_ideograph() THEN
            -- Any two neighbouring characters, since nothing marks where the words end.
            IF previous_ideograph IS NOT NULL THEN
                item := item || (previous_ideograph <-> this);
                q.plain := false;
            ELSIF piece.ends_item OR query !~ (piece.word || pgconsole.search_ideograph()) THEN
                item := item || this;
            END IF;
        ELSE
            item := item || this;
        END IF;
        previous_ideograph := CASE WHEN NOT piece.ends_item AND piece.word ~ pgconsole.search_ideograph() THEN this END;

        IF piece.ends_item THEN
            IF piece.excluded THEN
                q.unwanted := q.unwanted || item;
            ELSIF numnode(item) > 0 THEN
                clauses[piece.clause] := coalesce(clauses[piece.clause], '') || item;
                IF piece.quoted AND piece.clause <> ALL (demanded) THEN
                    demanded := demanded || piece.clause;
                END IF;
            END IF;
            item := '';
        END IF;
    END LOOP;

    IF demanded = '{}' THEN
        FOREACH this IN ARRAY array_remove(clauses, NULL) LOOP
            q.wanted := q.wanted || this;
        END LOOP;
    END IF;
    FOREACH clause IN ARRAY demanded LOOP
        q.wanted := q.wanted && clauses[clause];
        q.plain := false;
    END LOOP;
    q.terms := pgconsole.search_weigh(q.terms, q.documents);

    q.notes := q.notes || array_remove(ARRAY[
        (SELECT 'too common to be indexed: ' || string_agg(word, ', ') FROM unnest(q.terms) WHERE kind = 'stop'),
        (SELECT 'in no document: ' || string_agg(word, ', ') FROM unnest(q.terms) WHERE kind = 'unknown'),
        CASE WHEN q.terms = '{}' THEN 'the query has no words'
             WHEN numnode(q.wanted) = 0 AND numnode(q.unwanted) > 0 THEN 'the query only excludes; add a word to look for' END,
        CASE WHEN piece.place > most_words OR length(query) = most_characters THEN 'the query is too long; its end was left out' END,
        CASE WHEN idx.filling THEN 'the index does not hold all of its table yet' END,
        CASE WHEN counts ? '~missed' THEN 'the index missed writes to its table; rebuild it' END], NULL);
    q.complete := q.complete AND NOT idx.filling AND NOT counts ? '~missed';
    RETURN q;
END $$;

-- The query with one word replaced, wherever it stands unquoted and however it was accented.
CREATE OR REPLACE FUNCTION pgconsole.search_respell(query text, typed text, meant text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT string_agg(coalesce((
        SELECT replace(m[1], written, meant) FROM unnest(pgconsole.search_split(pgconsole.search_blank(m[1]))) written
        WHERE m[1] !~ '^[-"]' AND pgconsole.search_fold(written) = typed LIMIT 1), m[1]), '' ORDER BY n)
    FROM regexp_matches(query, E'-?"[^"]*"?|[^\\s"]+|\\s+', 'g') WITH ORDINALITY r (m, n)
$$;
