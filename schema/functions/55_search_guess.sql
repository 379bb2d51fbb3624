-- The index's own words, for completing and correcting those of a query.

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

-- The query with one word replaced, wherever it stands unquoted and however it was accented.
CREATE OR REPLACE FUNCTION pgconsole.search_respell(query text, typed text, meant text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT string_agg(coalesce((
        SELECT replace(m[1], written, meant) FROM unnest(pgconsole.search_split(pgconsole.search_blank(m[1]))) written
        WHERE m[1] !~ '^[-"]' AND pgconsole.search_fold(written) = typed LIMIT 1), m[1]), '' ORDER BY n)
    FROM regexp_matches(query, E'-?"[^"]*"?|[^\\s"]+|\\s+', 'g') WITH ORDINALITY r (m, n)
$$;
