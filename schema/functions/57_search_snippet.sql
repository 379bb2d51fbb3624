-- Snippets: plain text, and where in it the query's words are. Made for the hits of one page only.

-- Where the first hundred words with one of the lexemes stand, in characters from 0.
CREATE OR REPLACE FUNCTION pgconsole.search_locate(language regconfig, content text, lexemes text[], initials text[])
RETURNS TABLE (start integer, stop integer, lexeme text) LANGUAGE plpgsql STABLE AS $$
DECLARE
    spaced text := pgconsole.search_blank(content);
    ascii_only boolean := octet_length(content) = length(content) AND getdatabaseencoding() = 'UTF8';
    word text;
    found_so_far integer := 0;
BEGIN
    IF NOT ascii_only THEN
        -- chr(1) marks a character whose surrounding spaces are not in the original.
        spaced := regexp_replace(spaced, pgconsole.search_ideograph(), ' ' || chr(1) || E'\\& ', 'g');
    END IF;
    FOR start, stop, word IN
        SELECT reached - size - 1 + added, reached - 1 + added, w FROM (
            SELECT w, length(w) - (ascii(w) = 1)::integer AS size, (ascii(w) = 1)::integer AS added,
                sum(CASE ascii(w) WHEN 1 THEN 0 ELSE length(w) + 1 END) OVER (ROWS UNBOUNDED PRECEDING) AS reached
            FROM string_to_table(spaced, ' ') w
        ) words
        -- Stemming every word would cost more than the search did.
        WHERE lower(left(w, 1) COLLATE "C") = ANY (initials) OR ascii(w) NOT BETWEEN 2 AND 127 AND w <> ''
    LOOP
        lexeme := pgconsole.search_lexeme(language, CASE WHEN ascii_only THEN word ELSE pgconsole.search_fold(word) END);
        CONTINUE WHEN (lexeme = ANY (lexemes)) IS NOT TRUE;
        RETURN NEXT;
        found_so_far := found_so_far + 1;
        EXIT WHEN found_so_far = 100;
    END LOOP;
END $$;

-- How many characters precede a position. A SQL_ASCII database counts the bytes of what clients read as UTF-8.
CREATE OR REPLACE FUNCTION pgconsole.search_offset(passage text, place integer) RETURNS integer
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN getdatabaseencoding() <> 'SQL_ASCII' THEN place
        ELSE length(regexp_replace(left(passage, place), E'[\\xc0-\\xff][\\x80-\\xbf]*', '.', 'g')) END
$$;

-- {field, snippet, spans}: the passage with most of the query's words. Among equals it takes the lightest
-- field, since a title is usually shown anyway.
CREATE OR REPLACE FUNCTION pgconsole.search_snippet(idx pgconsole.search_indexes, document jsonb, lexemes text[])
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    width CONSTANT integer := 200;
    lead_in CONSTANT integer := 40;
    initials text[] := ARRAY(SELECT DISTINCT left(lexeme, 1) FROM unnest(lexemes) lexeme);
    part record;
    places record;
    best record;
    best_part record;
    most integer := -1;
    best_start integer;
    seen text[];
    first integer;
    passage text;
    spans integer[] := '{}';
BEGIN
    FOR part IN
        SELECT field, left(content, pgconsole.search_most_characters()) AS content
        FROM pgconsole.search_texts(idx.fields, document) ORDER BY weight, length(content) DESC
    LOOP
        SELECT array_agg(start) AS starts, array_agg(stop) AS stops, array_agg(lexeme) AS lexemes, count(*) AS count INTO places
        FROM pgconsole.search_locate(idx.language::regconfig, part.content, lexemes, initials);
        FOR i IN 1..greatest(places.count, 1) LOOP
            seen := '{}';
            FOR j IN i..places.count LOOP
                EXIT WHEN j > i AND places.stops[j] > places.starts[i] + width - lead_in;
                IF places.lexemes[j] <> ALL (seen) THEN
                    seen := seen || places.lexemes[j];
                END IF;
            END LOOP;
            IF cardinality(seen) > most THEN
                most := cardinality(seen);
                best := places;
                best_part := part;
                best_start := coalesce(places.starts[i], 0);
            END IF;
        END LOOP;
        EXIT WHEN most = cardinality(lexemes);
    END LOOP;

    -- Begin and end between words, where there are any.
    first := greatest(least(best_start - lead_in, length(best_part.content) - width), 0);
    IF first > 0 THEN
        first := first + strpos(substr(best_part.content, first + 1, least(best_start - first, lead_in)), ' ');
    END IF;
    passage := substr(best_part.content, first + 1, width);
    IF first + width < length(best_part.content) AND strpos(reverse(passage), ' ') BETWEEN 1 AND 30 THEN
        passage := left(passage, -strpos(reverse(passage), ' '));
    END IF;
    RETURN jsonb_build_object('field', best_part.field, 'snippet', passage, 'spans', (
        SELECT coalesce(jsonb_agg(
            ARRAY[pgconsole.search_offset(passage, lower(span)), pgconsole.search_offset(passage, upper(span))]), '[]')
        FROM unnest((
            SELECT range_agg(int4range(start - first, least(stop - first, length(passage))))
            FROM unnest(best.starts, best.stops) p (start, stop) WHERE start >= first AND start < first + length(passage))) span));
END $$;
