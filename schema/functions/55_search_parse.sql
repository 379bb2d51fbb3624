-- From what was typed to the terms that are looked for.

CREATE OR REPLACE FUNCTION pgconsole.search_lex(language regconfig, query text, infix boolean) RETURNS pgconsole.search_piece[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    query := CASE WHEN infix THEN '"*' || translate(query, '"', ' ') || '*"'
        ELSE regexp_replace(query, E'[\\u201c-\\u201f\\uff02]', '"', 'g') END;
    RETURN ARRAY(
        WITH items AS (
            SELECT n, m[1] = '-' AND coalesce(m[3], '') NOT LIKE '-%' AS excluded, m[2] IS NOT NULL AS quoted,
                coalesce(m[2], m[3]) AS written, coalesce(m[1] = '' AND lower(m[3]) = 'or', false) AS is_or
            FROM regexp_matches(query, E'(-?)(?:"([^"]*)"?|([^\\s\\u00a0\\u202f\\u3000"]+))', 'g') WITH ORDINALITY r (m, n)
        ), linked AS (
            SELECT *, coalesce(lag(is_or) OVER w, false) AS after_or,
                is_or AND lag(n) OVER w IS NOT NULL AND lead(n) OVER w IS NOT NULL AS operator
            FROM items WINDOW w AS (ORDER BY n)
        ), clauses AS (
            SELECT *, count(*) FILTER (WHERE NOT after_or) OVER (ORDER BY n) AS clause,
                pgconsole.search_split(pgconsole.search_fold(written)) AS words,
                written LIKE '*%' OR written LIKE '%*' AS wild
            FROM linked WHERE NOT operator
        ), words AS (
            SELECT c.*, word, i, CASE WHEN wild THEN
                CASE WHEN i = 1 AND written LIKE '*%' THEN '%' ELSE '' END || word
                    || CASE WHEN i = cardinality(words) AND written LIKE '%*' THEN '%' ELSE '' END END AS pattern
            FROM (SELECT *, count(*) OVER (PARTITION BY clause) = 1 AS alone FROM clauses) c, unnest(words) WITH ORDINALITY w (word, i)
        )
        SELECT ROW(clause, n, quoted, excluded, quoted OR excluded OR wild, alone, word, pattern,
            pattern <> word AND row_number() OVER (PARTITION BY n, pattern <> word
                ORDER BY wild AND pgconsole.search_lexeme(language, word) IS NULL, length(word) DESC, i) = 1,
            NULL)::pgconsole.search_piece
        FROM words ORDER BY n, i);
END $$;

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

-- One item's words as a query on the index, and as a regular expression on the text if that is not enough.
CREATE OR REPLACE FUNCTION pgconsole.search_item(pieces pgconsole.search_piece[], OUT match tsquery, OUT spelling text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    piece pgconsole.search_piece;
    gap integer := 1;
    ideograph text := pgconsole.search_ideograph();
    literal boolean := false;
BEGIN
    match := '';
    FOR i IN 1..cardinality(pieces) LOOP
        piece := pieces[i];
        IF piece.joined THEN
            match := tsquery_phrase(match, piece.match, gap);
            gap := CASE WHEN numnode(piece.match) = 0 THEN gap + 1 ELSE 1 END;
            literal := literal OR numnode(piece.match) = 0 OR piece.pattern IS NOT NULL;
            spelling := concat(spelling, ' +', CASE
                WHEN piece.pattern IS NOT NULL THEN replace(piece.pattern, '%', '[^ ]*')
                WHEN numnode(piece.match) = 0 THEN piece.word
                -- The index has checked the stem; its first letter tells which word of the text that was.
                ELSE left(piece.word, 1) || '[^ ]*' END);
        ELSIF piece.word ~ ideograph AND pieces[i + 1].word ~ ideograph THEN
            -- Any two neighbouring characters, since nothing marks where the words end.
            match := match || (piece.match <-> pieces[i + 1].match);
        ELSIF (piece.word ~ ideograph AND pieces[i - 1].word ~ ideograph) IS NOT TRUE THEN
            match := match || piece.match;
        END IF;
    END LOOP;
    spelling := CASE WHEN literal THEN spelling || ' ' END;
END $$;

-- Quoted items must match, and so must one side of an `or` that has a quoted side. Excluded items must not.
-- If nothing is quoted, any one word will do.
CREATE OR REPLACE FUNCTION pgconsole.search_combine(
    idx pgconsole.search_indexes, pieces pgconsole.search_piece[], INOUT q pgconsole.search_query)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    item record;
    condition text;
    matches tsquery[] := '{}';
    conditions text[] := '{}';
    demanded bigint[] := '{}';
    spelled boolean := false;
    clause bigint;
    any_match tsquery := '';
BEGIN
    FOR item IN
        SELECT i.clause, i.quoted, i.excluded, m.* FROM (
            SELECT p.item, p.clause, p.quoted, p.excluded, array_agg(pieces[p.ordinality] ORDER BY p.ordinality) AS its_pieces
            FROM unnest(pieces) WITH ORDINALITY p GROUP BY 1, 2, 3, 4
        ) i, pgconsole.search_item(its_pieces) m ORDER BY i.item
    LOOP
        condition := nullif(concat_ws(' AND ', 'vector @@ ' || quote_literal(nullif(item.match::text, '')) || '::tsquery',
            format('pgconsole.search_folded_text(%L, fields) ~ ', idx.fields) || quote_literal(item.spelling)), '');
        IF item.excluded AND item.spelling IS NULL THEN
            q.unwanted := q.unwanted || item.match;
        ELSIF item.excluded THEN
            q.veto := concat_ws(' OR ', q.veto, condition);
        ELSIF condition IS NOT NULL THEN
            any_match := any_match || item.match;
            matches[item.clause] := coalesce(matches[item.clause], '') || item.match;
            conditions[item.clause] := concat_ws(' OR ', conditions[item.clause], condition);
            spelled := spelled OR item.spelling IS NOT NULL;
            IF item.quoted AND item.clause <> ALL (demanded) THEN
                demanded := demanded || item.clause;
            END IF;
        END IF;
    END LOOP;
    FOREACH clause IN ARRAY demanded LOOP
        q.wanted := q.wanted && matches[clause];
        q.demand := concat_ws(' AND ', q.demand, '(' || conditions[clause] || ')');
    END LOOP;
    IF numnode(q.wanted) = 0 THEN
        q.wanted := any_match;
    END IF;
    q.demand := CASE WHEN spelled THEN coalesce(q.demand, array_to_string(conditions, ' OR ')) END;
    q.plain := demanded = '{}' AND q.wanted::text NOT LIKE '%<%';
END $$;

CREATE OR REPLACE FUNCTION pgconsole.search_parse(
    idx pgconsole.search_indexes, query text, prefix boolean, infix boolean, correct boolean)
RETURNS pgconsole.search_query LANGUAGE plpgsql AS $$
DECLARE
    most_characters CONSTANT integer := 4000;
    most_words CONSTANT integer := 300;
    guesses_left integer := 8;
    expansions_left integer := 8;
    language regconfig := idx.language;
    pieces pgconsole.search_piece[] := pgconsole.search_lex(language, left(query, most_characters), infix);
    piece pgconsole.search_piece;
    last boolean;
    q pgconsole.search_query;
    counts jsonb := pgconsole.search_counts(idx, '{~documents,~length,~missed}'::text[]
        || tsvector_to_array(to_tsvector(language, pgconsole.search_fold(left(query, most_characters)))));
    term pgconsole.search_term;
    stand_in pgconsole.search_term;
    expansion record;
BEGIN
    SELECT '{}', '', '', '{}', NOT idx.filling AND NOT counts ? '~missed', coalesce((counts -> '~documents')::bigint, 0)
    INTO q.terms, q.wanted, q.unwanted, q.notes, q.complete, q.documents;
    q.average_length := greatest((counts -> '~length')::float8 / nullif(q.documents, 0), 0.01);
    IF length(query) > most_characters OR cardinality(pieces) > most_words THEN
        query := left(query, most_characters);
        q.complete := false;
        q.notes := q.notes || 'the query is too long; its last words were left out'::text;
        pieces := pieces[:most_words] || ARRAY(SELECT p FROM unnest(pieces[most_words + 1:]) p WHERE p.joined LIMIT most_words);
    END IF;

    FOR i IN 1..cardinality(pieces) LOOP
        piece := pieces[i];
        last := i = cardinality(pieces);
        pieces[i].match := phraseto_tsquery(language, piece.word);
        term := ROW(piece.word, CASE WHEN piece.quoted THEN 'phrase' ELSE 'word' END,
            tsvector_to_array(to_tsvector(language, piece.word)), '{}', 0, piece.quoted AND piece.alone AND NOT piece.excluded, 1);
        term.documents := coalesce((counts -> term.lexemes[1])::bigint, 0);
        stand_in := NULL;

        IF piece.pattern <> piece.word AND (NOT piece.expands
            OR term.lexemes = '{}' AND piece.item IN (pieces[i - 1].item, pieces[i + 1].item)) THEN
            -- The item's other words find the documents, and its spelling is checked in their text.
            pieces[i].match := '';
            CONTINUE;
        ELSIF piece.expands AND expansions_left = 0 THEN
            q.complete := false;
            q.notes := q.notes || format('too many wildcards; %s was taken as a whole word', piece.word);
        ELSIF piece.expands THEN
            expansions_left := expansions_left - 1;
            expansion := pgconsole.search_expand(idx, piece.pattern, CASE WHEN piece.excluded THEN 2000 ELSE 200 END);
            stand_in := expansion.term;
            IF NOT expansion.complete THEN
                q.complete := false;
                q.notes := q.notes || format('%s fits too many words; the %s commonest were used',
                    replace(piece.pattern, '%', '*'), cardinality(stand_in.lexemes));
            END IF;
        ELSIF NOT piece.joined AND piece.word !~ pgconsole.search_ideograph() THEN
            IF prefix AND last AND query !~ E'\\s$' THEN
                expansion := pgconsole.search_expand(idx, piece.word || '%', 30);
                stand_in := CASE WHEN (expansion.term).lexemes <> term.lexemes THEN expansion.term END;
                q.complete := q.complete AND expansion.complete;
            END IF;
            IF stand_in.documents > 0 AND term.documents > 0 THEN
                -- The word as typed counts for more than its completions.
                q.terms := q.terms || term;
                stand_in.weight := 0.5;
            ELSIF coalesce(stand_in.documents, 0) + term.documents = 0 AND term.lexemes <> '{}' AND correct AND guesses_left > 0 THEN
                guesses_left := guesses_left - 1;
                stand_in := pgconsole.search_guess(idx, piece.word, last AND NOT prefix);
                IF stand_in.documents > 0 THEN
                    stand_in.weight := 0.5;  -- It is a guess.
                    q.notes := q.notes || format('no document has "%s"; searched for "%s"%s', piece.word, stand_in.matched[1],
                        CASE WHEN cardinality(stand_in.matched) > 1 THEN ' and other words that begin so' END);
                    q.corrected := pgconsole.search_respell(coalesce(q.corrected, query), piece.word, stand_in.matched[1]);
                END IF;
            END IF;
        END IF;

        IF stand_in.documents > 0 THEN
            pieces[i].match := pgconsole.search_any(stand_in.lexemes || CASE WHEN term.documents > 0 THEN term.lexemes END);
            term := ROW(piece.word, stand_in.kind, stand_in.lexemes, stand_in.matched, stand_in.documents, term.required,
                coalesce(stand_in.weight, 1));
        END IF;
        IF term.lexemes = '{}' OR piece.excluded OR term.documents = 0 THEN
            term.kind := CASE WHEN piece.excluded THEN 'excluded' WHEN term.lexemes = '{}' THEN 'stop' ELSE 'unknown' END;
            term.required := term.required AND term.kind = 'unknown';
            term.weight := 0;
        END IF;
        q.terms := q.terms || term;
    END LOOP;

    q := pgconsole.search_combine(idx, pieces, q);
    IF infix AND query COLLATE "C" ~ '[!-/:-@[-`{-~]' THEN
        q.demand := concat_ws(' AND ', '(' || q.demand || ')',
            format('pgconsole.search_holds_literal(%L, fields, %L)', idx.fields, trim(pgconsole.search_literal(query))));
    END IF;
    q.terms := pgconsole.search_weigh(q.terms, q.documents);
    q.notes := q.notes || array_remove(ARRAY[
        (SELECT 'too common to be indexed: ' || string_agg(word, ', ') FROM unnest(q.terms) t WHERE kind = 'stop'
            -- A quoted one is still looked for, in the documents that the other words find.
            AND (numnode(q.wanted) = 0 OR NOT EXISTS (SELECT FROM unnest(pieces) p WHERE p.quoted AND p.word = t.word))),
        (SELECT 'in no document: ' || string_agg(word, ', ') FROM unnest(q.terms) WHERE kind = 'unknown'),
        CASE WHEN cardinality(pieces) = 0 THEN 'the query has no words'
             WHEN NOT EXISTS (SELECT FROM unnest(pieces) WHERE NOT excluded) THEN 'the query only excludes; add a word to look for' END,
        CASE WHEN idx.filling THEN 'the index does not hold all of its table yet' END,
        CASE WHEN counts ? '~missed' THEN 'the index missed changes to its table; rebuild it' END], NULL);
    RETURN q;
END $$;
