-- Choosing the documents to score, and scoring them.

CREATE OR REPLACE FUNCTION pgconsole.search_timed_out() RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RAISE query_canceled USING MESSAGE = 'the search ran out of time',
        HINT = 'narrow the query, pass a longer timeout, or raise the setting search_timeout';
END $$;

-- SQL for a term's occurrences in `vector`, each at its field's weight. For one lexeme that is what
-- ts_rank_cd adds up, though it takes no weight above 1.
CREATE OR REPLACE FUNCTION pgconsole.search_frequency_sql(idx pgconsole.search_indexes, term pgconsole.search_term)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    heaviest real := idx.weights[cardinality(idx.weights)];
    weights real[] := '{1,1,1,1}';
    lexeme text;
    parts text[];
BEGIN
    FOR class IN 1..cardinality(idx.weights) LOOP
        weights[class] := idx.weights[class] / heaviest;
    END LOOP;
    FOREACH lexeme IN ARRAY term.lexemes LOOP
        parts := parts || format(CASE WHEN cardinality(term.lexemes) = 1 THEN 'ts_rank_cd(%1$L, vector, %2$L::tsquery)'
            ELSE 'CASE WHEN vector @@ %2$L::tsquery THEN ts_rank_cd(%1$L, vector, %2$L::tsquery) ELSE 0 END' END,
            weights, pgconsole.search_any(ARRAY[lexeme]));
    END LOOP;
    RETURN format('%s::float8 * (%s)', heaviest, coalesce(array_to_string(parts, ' + '), '0'));
END $$;

-- SQL for the BM25 score that these terms give a row with `vector` and `norm`.
CREATE OR REPLACE FUNCTION pgconsole.search_score_sql(idx pgconsole.search_indexes, terms pgconsole.search_term[])
RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((
        SELECT string_agg(format('CASE WHEN vector @@ %L::tsquery THEN %s::float8 * (1 - norm / (norm + %s)) ELSE 0 END',
            pgconsole.search_any(t.lexemes), t.weight, pgconsole.search_frequency_sql(idx, t)), E'\n        + ')
        FROM unnest(terms) t WHERE t.weight > 0), '0::float8');
END $$;

-- SQL for the id and score of every match; or, given `shortlist`, of those that meet one of its queries.
CREATE OR REPLACE FUNCTION pgconsole.search_scored_sql(
    idx pgconsole.search_indexes, q pgconsole.search_query, shortlist tsquery[])
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- The index knows no positions, so it gets phrases as their words, and they are checked afterwards.
    wants_phrase boolean := q.wanted::text LIKE '%<%';
    shuns_phrase boolean := q.unwanted::text LIKE '%<%';
    always tsquery := CASE WHEN shortlist IS NOT NULL AND q.plain THEN '' ELSE regexp_replace(q.wanted::text, '<[-0-9]+>', '&', 'g') END;
    token text;
BEGIN
    IF NOT shuns_phrase THEN
        always := always && !! q.unwanted;
    END IF;
    FOREACH token IN ARRAY (pgconsole.search_filter_tokens(q.filter))[:20] LOOP
        always := always && pgconsole.search_any(ARRAY[token]);
    END LOOP;
    -- setweight changes nothing here. It fetches a long vector once, rather than once for each use.
    RETURN format(
$sql$SELECT id, %s AS score
    FROM (
        SELECT id, setweight(vector, 'A', '{}') AS vector, pgconsole.search_norm(length, %s) AS norm, fields
        FROM %s
        WHERE %s
        OFFSET 0
    ) candidates%s$sql$,
        pgconsole.search_score_sql(idx, q.terms), q.average_length, pgconsole.search_table(idx, 'documents'),
        concat_ws(E'\n            AND ',
            CASE WHEN shortlist IS NULL THEN format('vector @@ %L::tsquery', always)
                ELSE format('vector @@ ANY (%L::tsquery[])', ARRAY(SELECT one && always FROM unnest(shortlist) one)) END,
            -- statement_timeout cannot be set from inside the statement that it should stop.
            -- The deadline is relative, so that a copy of this SQL still runs later.
            '(clock_timestamp() < statement_timestamp() + interval '''
                || ceil(1000 * extract(epoch FROM q.deadline - statement_timestamp())) || ' ms'' OR pgconsole.search_timed_out())'),
        E'\n    WHERE ' || nullif(concat_ws(E'\n        AND ',
            CASE WHEN wants_phrase THEN format('vector @@ %L::tsquery', q.wanted) END,
            CASE WHEN shuns_phrase THEN format('NOT vector @@ %L::tsquery', q.unwanted) END,
            'fields @> ' || quote_literal(q.filter), '(' || q.demand || ')', 'NOT (' || q.veto || ')'), ''));
END $$;

-- Queries for the documents likeliest to rank first. For each combination of the terms, it asks for the
-- highest levels that about `enough` documents should reach, if words occur independently.
-- `reach[t][level + 1]` is the share of documents in which term t reaches the level. NULL means every match.
CREATE OR REPLACE FUNCTION pgconsole.search_shortlist(
    terms pgconsole.search_term[], reach double precision[], population double precision, enough double precision,
    OUT queries tsquery[], OUT expected_in_all double precision)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    cuts float8[] := 0.6::float8 || pgconsole.search_levels();
    -- Terms come heaviest first. The light ones of a long query are scored, but combined with no others.
    combined integer := least(cardinality(terms), 8);
    required integer := 0;
    whole integer[] := '{}';
    chosen record;
    members integer[];
    levels integer[];
    expected float8;
    t integer;
    weakest integer;
    loss float8;
    worst_loss float8;
    query tsquery;
    narrowed boolean := false;
BEGIN
    expected_in_all := 0;
    FOR t IN 1..combined LOOP
        required := required | (terms[t].required::integer << (t - 1));
    END LOOP;
    FOR chosen IN
        SELECT mask, ARRAY(SELECT i FROM generate_series(1, combined) i WHERE mask & (1 << (i - 1)) > 0) AS members
        FROM generate_series(1, (1 << combined) - 1) mask WHERE mask & required = required
        UNION ALL
        SELECT 0, ARRAY[i] FROM generate_series(combined + 1, cardinality(terms)) i WHERE required = 0
    LOOP
        -- Every document with some of these terms is on the list already.
        CONTINUE WHEN EXISTS (SELECT FROM unnest(whole) w WHERE w & chosen.mask = w);
        members := chosen.members;
        levels := array_fill(0, ARRAY[cardinality(terms)]);
        expected := population;
        FOREACH t IN ARRAY members LOOP
            expected := expected * reach[t][1];
        END LOOP;
        -- Ask more of whichever term could still gain most, while enough documents remain.
        LOOP
            worst_loss := 0;
            FOREACH t IN ARRAY members LOOP
                loss := terms[t].weight / (1 + cuts[levels[t] + 1]);
                IF loss > worst_loss AND expected * reach[t][levels[t] + 2] / reach[t][levels[t] + 1] >= enough THEN
                    worst_loss := loss;
                    weakest := t;
                END IF;
            END LOOP;
            EXIT WHEN worst_loss = 0;
            expected := expected * reach[weakest][levels[weakest] + 2] / reach[weakest][levels[weakest] + 1];
            levels[weakest] := levels[weakest] + 1;
        END LOOP;
        query := NULL;
        FOREACH t IN ARRAY members LOOP
            SELECT coalesce(query && one, one) INTO query FROM pgconsole.search_any(
                ARRAY(SELECT pgconsole.search_level_token(lexeme, levels[t]) FROM unnest(terms[t].lexemes) lexeme)) one;
        END LOOP;
        queries := queries || query;
        expected_in_all := expected_in_all + expected;
        IF 0 < ANY (levels) THEN
            narrowed := true;
        ELSIF chosen.mask > 0 THEN
            whole := whole || chosen.mask;
        END IF;
    END LOOP;
    queries := CASE WHEN narrowed THEN queries END;
END $$;

-- The next `size` hits after the keyset `after` (score, id, seen), as {hits, matches, exhaustive}.
CREATE OR REPLACE FUNCTION pgconsole.search_rank(
    idx pgconsole.search_indexes, q pgconsole.search_query, size integer, after jsonb, exhaustive boolean)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    terms pgconsole.search_term[] := ARRAY(SELECT t FROM unnest(q.terms) t WHERE t.weight > 0 ORDER BY t.required DESC, t.weight DESC);
    affordable float8 := pgconsole.setting('search_exhaustive')::float8 * greatest(cardinality(terms) - 2, 1);
    depth float8 := size + coalesce((after -> 'seen')::float8, 0);
    -- Few of the documents with a phrase's words have the phrase.
    enough float8 := greatest(depth, 10) * CASE WHEN q.wanted::text LIKE '%<%' THEN 40 ELSE 4 END;
    expected float8;
    survivors float8;
    filter_tokens text[] := pgconsole.search_filter_tokens(q.filter);
    population float8 := q.documents;
    share float8;
    counts jsonb;
    reach float8[];
    shortlist tsquery[];
    answer jsonb;
BEGIN
    IF terms = '{}' OR numnode(q.wanted) = 0 THEN
        RETURN '{"hits": [], "matches": 0, "exhaustive": true}';
    END IF;
    SELECT coalesce(min(documents) FILTER (WHERE required), least(sum(documents), population)) / population INTO share
    FROM unnest(q.terms) WHERE weight > 0 OR required;
    IF NOT exhaustive AND share * population > affordable THEN
        counts := pgconsole.search_counts(idx, filter_tokens || ARRAY(
            SELECT pgconsole.search_level_token(lexeme, level) FROM unnest(terms) t, unnest(t.lexemes) lexeme,
                generate_series(1, cardinality(pgconsole.search_levels())) level));
        population := least(population, (SELECT min(coalesce((counts -> token)::float8, 0)) FROM unnest(filter_tokens) token));
        reach := ARRAY(
            SELECT t.documents::float8 / q.documents || ARRAY(
                SELECT least(coalesce(sum((counts -> pgconsole.search_level_token(lexeme, level))::float8), 0) / q.documents, 1)
                FROM generate_series(1, cardinality(pgconsole.search_levels())) level, unnest(t.lexemes) lexeme
                GROUP BY level ORDER BY level)
            FROM unnest(terms) t);
    END IF;
    LOOP
        IF reach IS NOT NULL AND share * population > affordable THEN
            SELECT * INTO shortlist, expected FROM pgconsole.search_shortlist(terms, reach, population, enough);
        END IF;
        answer := pgconsole.search_run(CASE WHEN shortlist IS NULL THEN 'score every match' ELSE 'score the likeliest matches' END, format(
$sql$WITH scored AS MATERIALIZED (
    %s
), page AS (
    SELECT id, score FROM scored%s ORDER BY score DESC, id LIMIT %s
)
SELECT jsonb_build_object(
    'matches', (SELECT count(*) FROM scored),
    'hits', coalesce(jsonb_agg(jsonb_build_object(
        'id', id, 'score', score, 'fields', (SELECT fields FROM %s d WHERE d.id = page.id)) ORDER BY score DESC, id), '[]'))
FROM page$sql$,
            pgconsole.search_scored_sql(idx, q, shortlist),
            CASE WHEN after IS NOT NULL THEN format(' WHERE (-score, id) > (-%L::float8, %L)', after ->> 'score', after ->> 'id') END,
            size, pgconsole.search_table(idx, 'documents')));
        EXIT WHEN shortlist IS NULL;
        -- A phrase, an exclusion or a filter may leave far fewer than were asked for.
        survivors := enough * (answer -> 'matches')::float8 / expected;
        EXIT WHEN jsonb_array_length(answer -> 'hits') = size AND survivors >= 1.5 * depth;
        enough := enough * greatest(3, least(4 * depth / (survivors + 0.1), 30));
    END LOOP;
    RETURN answer || jsonb_build_object('exhaustive', shortlist IS NULL);
END $$;
