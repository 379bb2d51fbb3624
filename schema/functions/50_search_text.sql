-- How text becomes tokens. Documents, queries and snippets all pass through here.

-- Bound to the extension's objects, so it follows them to another schema.
DO $$
BEGIN
    EXECUTE format(
        'CREATE OR REPLACE FUNCTION pgconsole.search_unaccent(text) RETURNS text LANGUAGE sql STABLE
         RETURN %s.unaccent(%L::regdictionary, $1)', home, home || '.unaccent')
    FROM (SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'unaccent') e (home);
END $$;

-- Punctuation becomes spaces, one for one. Left to itself, PostgreSQL's parser would keep `and/or` and
-- `os.path` whole, and drop `<anything>`.
CREATE OR REPLACE FUNCTION pgconsole.search_blank(text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT regexp_replace($1 COLLATE "C", CASE WHEN octet_length($1) = length($1)
        THEN E'[\\x01-\\x1f!-/:-@[-`{-\\x7f]'
        ELSE E'[\\x01-\\x1f!-/:-@[-`{-\\u00a9\\u00ab\\u00ae\\u00b0\\u00bb\\u00bf\\u2000-\\u200b\\u2010-\\u206f\\u20a0-\\u20cf'
            '\\u2122\\u2190-\\u2bff\\u3000-\\u3004\\u3008-\\u3020\\u30fb\\ufe0f\\ufeff\\uff01-\\uff0f\\uff1a-\\uff20\\U0001f000-\\U0001faff]'
    END, ' ', 'g') COLLATE "default"
$$;

-- Chinese and Japanese put no spaces between words, so each of their characters counts as one.
CREATE OR REPLACE FUNCTION pgconsole.search_ideograph() RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT E'[\\u3005\\u3041-\\u30ff\\u3400-\\u9fff\\uf900-\\ufaff\\U00020000-\\U0003ffff]'
$$;

-- Lower-case words without accents, with spaces between.
CREATE OR REPLACE FUNCTION pgconsole.search_fold(written text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF getdatabaseencoding() <> 'UTF8' THEN
        written := pgconsole.search_unaccent(lower(written COLLATE "default"));
    ELSIF octet_length(written) <> length(written) THEN
        written := normalize(replace(pgconsole.search_blank(written), chr(173), ''), NFKC);  -- 173: a soft hyphen
        written := regexp_replace(written, pgconsole.search_ideograph(), E' \\& ', 'g');
        written := pgconsole.search_unaccent(lower(written COLLATE "default"));
    END IF;
    RETURN lower(pgconsole.search_blank(written) COLLATE "C");
END $$;

CREATE OR REPLACE FUNCTION pgconsole.search_split(folded text) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT array_remove(string_to_array(folded, ' '), '')
$$;

-- NULL for a stop word.
CREATE OR REPLACE FUNCTION pgconsole.search_lexeme(language regconfig, word text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT (tsvector_to_array(to_tsvector(language, word)))[1]
$$;

-- Matches any of the tokens, taken as they are.
CREATE OR REPLACE FUNCTION pgconsole.search_any(tokens text[]) RETURNS tsquery
LANGUAGE sql STABLE AS $$
    SELECT replace(array_to_tsvector(tokens)::text, ''' ''', '''|''')::tsquery
$$;

CREATE OR REPLACE FUNCTION pgconsole.search_leaves(value jsonb) RETURNS SETOF jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_path_query(value, 'strict $.** ? (@.type() != "object" && @.type() != "array")')
$$;

-- A document's searchable fields, heaviest first. "*" takes text only; a named field, numbers too.
CREATE OR REPLACE FUNCTION pgconsole.search_texts(weights jsonb, document jsonb)
RETURNS TABLE (field text, weight real, content text)
LANGUAGE sql IMMUTABLE AS $$
    SELECT f.key, coalesce(weights -> f.key, weights -> '*')::real,
        CASE WHEN jsonb_typeof(f.value) = 'string' THEN f.value #>> '{}' ELSE (
            SELECT coalesce(string_agg(leaf #>> '{}', ', '), '') FROM pgconsole.search_leaves(f.value) leaf
            WHERE jsonb_typeof(leaf) = 'string' OR weights ? f.key
        ) END
    FROM jsonb_each(document) f
    WHERE weights ? f.key OR (weights ? '*' AND f.key <> 'id')
    ORDER BY 2 DESC, 1
$$;

-- All of that text, folded, with a space at each end.
CREATE OR REPLACE FUNCTION pgconsole.search_folded_text(weights jsonb, document jsonb) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT ' ' || coalesce(string_agg(pgconsole.search_fold(content), ' ~ '), '') || ' '
            FROM pgconsole.search_texts(weights, document));
END $$;

-- Text for a literal comparison: case, accents and runs of space fold, and punctuation stays.
CREATE OR REPLACE FUNCTION pgconsole.search_literal(written text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT regexp_replace(lower(pgconsole.search_unaccent(lower(written COLLATE "default")) COLLATE "C"), E'\\s+', ' ', 'g')
$$;

CREATE OR REPLACE FUNCTION pgconsole.search_holds_literal(weights jsonb, document jsonb, literal text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pgconsole.search_texts(weights, document) WHERE strpos(pgconsole.search_literal(content), literal) > 0);
END $$;

-- A document that contains a filter has all of the filter's tokens. Values share 65,536 of them, so that
-- unique ones do not swell the statistics.
CREATE OR REPLACE FUNCTION pgconsole.search_filter_tokens(document jsonb) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT '=' || (jsonb_hash_extended(leaf, hashtext(f.key COLLATE "C")) & 65535)
        FROM jsonb_each(document) f, pgconsole.search_leaves(f.value) leaf);
END $$;

CREATE OR REPLACE FUNCTION pgconsole.search_most_characters() RETURNS integer
LANGUAGE sql IMMUTABLE AS 'SELECT 2000000';

-- Reads as much of the document as fits in a vector, with room left for its level tokens.
CREATE OR REPLACE FUNCTION pgconsole.search_analyze(
    idx pgconsole.search_indexes, language regconfig, document jsonb,
    OUT vector tsvector, OUT length real, OUT truncated boolean, OUT words text[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    allowance integer := pgconsole.search_most_characters();
    room integer;
    part record;
    folded text;
    its_words text[];
BEGIN
    LOOP
        vector := array_to_tsvector(pgconsole.search_filter_tokens(document));
        length := 0;
        words := '{}';
        room := allowance;
        BEGIN
            -- Each turn copies the vector, so fields past the 200th are read as one for each weight.
            -- WITH ORDINALITY would keep search_texts from being inlined, and slow a load by a quarter.
            FOR part IN
                SELECT weight, string_agg(content, ' ' ORDER BY n) AS content
                FROM (SELECT *, row_number() OVER () AS n FROM pgconsole.search_texts(idx.fields, document)) t
                GROUP BY least(n, 201), weight ORDER BY least(n, 201), weight DESC
            LOOP
                folded := pgconsole.search_fold(left(part.content, greatest(room, 0)));
                room := room - char_length(part.content);
                its_words := pgconsole.search_split(folded);
                -- The placeholder keeps a phrase from running on into the next field.
                vector := vector || '~:20'::tsvector || setweight(to_tsvector(language, folded),
                    substr('DCBA', array_position(idx.weights, part.weight), 1)::"char");
                length := length + part.weight * cardinality(its_words);
                words := words || its_words;
            END LOOP;
            EXIT WHEN pg_column_size(vector) < 800000 OR allowance = 0;
        EXCEPTION WHEN program_limit_exceeded THEN
            NULL;
        END;
        allowance := (allowance - greatest(room, 0)) / 2;
    END LOOP;
    vector := ts_delete(vector, '~');
    truncated := room < 0;
END $$;

-- BM25 gives a word r / (1 + r) of its weight, where r is its count in the document over this.
CREATE OR REPLACE FUNCTION pgconsole.search_norm(length double precision, average double precision)
RETURNS double precision LANGUAGE sql IMMUTABLE AS $$
    SELECT 0.3::float8 + length * (0.9::float8 / average)  -- k1 = 1.2, b = 0.75
$$;

-- A lexeme gets a level token for each of these that its r reaches. They let the GIN index find the
-- documents in which a common word counts most.
CREATE OR REPLACE FUNCTION pgconsole.search_levels() RETURNS double precision[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT '{1.4, 2, 2.8, 4, 5.6, 8, 11, 15, 20}'::float8[]
$$;

CREATE OR REPLACE FUNCTION pgconsole.search_level_token(lexeme text, level integer) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE level WHEN 0 THEN lexeme ELSE lexeme || '~' || level::text END
$$;

-- Edits between two words, where swapping two neighbours is one.
CREATE OR REPLACE FUNCTION pgconsole.search_distance(one text, other text) RETURNS integer
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    a text[] := string_to_array(one, NULL);
    b text[] := string_to_array(other, NULL);
    before_last integer[];
    last integer[];
    this integer[] := '[0:0]={0}';
BEGIN
    FOR j IN 1..cardinality(b) LOOP
        this[j] := j;
    END LOOP;
    FOR i IN 1..cardinality(a) LOOP
        before_last := last;
        last := this;
        this[0] := i;
        FOR j IN 1..cardinality(b) LOOP
            this[j] := least(last[j] + 1, this[j - 1] + 1, last[j - 1] + (a[i] <> b[j])::integer,
                CASE WHEN a[i] = b[j - 1] AND a[i - 1] = b[j] THEN before_last[j - 2] + 1 END);
        END LOOP;
    END LOOP;
    RETURN this[cardinality(b)];
END $$;
