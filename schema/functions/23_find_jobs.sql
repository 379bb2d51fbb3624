-- Finding jobs. A filter is a JSON object such as {"state": "failed", "queue": "mail"}; a job must match every key.

-- The stored states that a filter's "state" can select. `retrying` and `failing` take only some of theirs.
CREATE OR REPLACE FUNCTION pgconsole.filter_states(filter jsonb) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT string_to_array(coalesce(
        replace(replace(filter ->> 'state', 'failing', 'failed,retrying'), 'retrying', 'scheduled,ready'),
        'scheduled,ready,running,succeeded,failed,cancelled'), ',')
$$;

CREATE OR REPLACE FUNCTION pgconsole.state_condition(state text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF state IN ('scheduled', 'ready', 'running', 'succeeded', 'failed', 'cancelled') THEN
        RETURN format('state = %L', state);
    ELSIF state = 'retrying' THEN
        RETURN $sql$state IN ('scheduled', 'ready') AND error_type IS NOT NULL$sql$;
    ELSIF state = 'failing' THEN
        RETURN pgconsole.state_condition('failed') || ' OR ' || pgconsole.state_condition('retrying');
    END IF;
    RAISE invalid_parameter_value USING MESSAGE = format('there is no job state %L', state),
        HINT = 'choose from scheduled, ready, running, succeeded, failed, cancelled, retrying and failing';
END $$;

-- The one definition of what a filter means: a condition on the columns of jobs, finished_jobs or all_jobs.
CREATE OR REPLACE FUNCTION pgconsole.job_condition(filter jsonb) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    key text;
    value text;
    term text;
    condition text := 'true';
    error_text CONSTANT text := $sql$concat(error_type COLLATE "default", ': ', error_message)$sql$;
BEGIN
    IF jsonb_typeof(filter) IS DISTINCT FROM 'object' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a filter is a JSON object such as {"state": "failed"}';
    END IF;
    FOR key, value IN SELECT * FROM jsonb_each_text(filter) LOOP
        term := CASE key
            WHEN 'state' THEN (
                SELECT string_agg(pgconsole.state_condition(s), ' OR ') FROM unnest(string_to_array(value, ',')) s)
            WHEN 'queue' THEN format('queue = %L', value)
            WHEN 'task' THEN format('task = %L', value)
            WHEN 'unique_key' THEN format('unique_key = %L', value)
            WHEN 'error_type' THEN format($sql$coalesce(error_type, '') = %L$sql$, value)
            WHEN 'error' THEN format('error_type IS NOT NULL AND strpos(lower(%s), lower(%L)) > 0', error_text, value)
            WHEN 'text' THEN format(
                $sql$strpos(lower(concat_ws(' ', queue COLLATE "default", task, %s, payload)), lower(%L)) > 0$sql$,
                error_text, value)
            WHEN 'payload' THEN format('payload @> %L', filter -> key)
            WHEN 'worker' THEN format(CASE WHEN value ~ '^[0-9]{1,18}$' THEN 'worker_id = %L' ELSE 'worker = %L' END, value)
            WHEN 'ids' THEN format('id = ANY (%L::bigint[])', translate(value, '[]', '{}'))
            WHEN 'max_id' THEN format('id <= %L::bigint', value)
            WHEN 'older' THEN format('created_at < statement_timestamp() - make_interval(secs => %L)', value)
            WHEN 'newer' THEN format('created_at >= statement_timestamp() - make_interval(secs => %L)', value)
        END;
        IF term IS NULL OR value IS NULL THEN
            RAISE invalid_parameter_value USING MESSAGE = format('cannot filter jobs by %s = %L', key, value),
                HINT = 'give a value to any of state, queue, task, unique_key, error_type, error, text, payload, '
                    'worker, ids, max_id, older and newer';
        END IF;
        condition := format('%s AND (%s)', condition, term);
    END LOOP;
    RETURN condition;
END $$;

-- The counts that a filter can touch. No other lane or state holds a match.
CREATE OR REPLACE FUNCTION pgconsole.filter_counts(filter jsonb) RETURNS SETOF pgconsole.job_counts
LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    states text[] := pgconsole.filter_states(filter);
BEGIN
    RETURN QUERY SELECT * FROM pgconsole.job_counts c
    WHERE c.state = ANY (states) AND c.queue = coalesce(filter ->> 'queue', c.queue)
        AND c.task = coalesce(filter ->> 'task', c.task);
END $$;

-- The first column of the listing indexes.
CREATE OR REPLACE FUNCTION pgconsole.listing_key(queue text, task text, state text, retrying boolean) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT hashtextextended(queue, hashtextextended(task, hashtextextended(state, retrying::integer)))
$$;

-- The runs of the listing indexes, of the live or of the finished jobs, that can hold a filter's matches.
CREATE OR REPLACE FUNCTION pgconsole.listing_keys(filter jsonb, OUT live bigint[], OUT finished bigint[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    needs_error boolean := coalesce(
        filter ? 'error' OR filter ->> 'error_type' <> '' OR filter ->> 'state' !~ 'scheduled|ready', false);
BEGIN
    SELECT coalesce(array_agg(k.key) FILTER (WHERE k.waiting AND (retrying OR NOT needs_error)), '{}'),
        coalesce(array_agg(k.key) FILTER (WHERE NOT k.waiting AND NOT retrying), '{}')
    INTO live, finished
    FROM pgconsole.filter_counts(filter) c, (VALUES (false), (true)) v (retrying),
        LATERAL (SELECT pgconsole.listing_key(c.queue, c.task, c.state, retrying), c.state IN ('scheduled', 'ready')) k (key, waiting)
    WHERE c.state <> 'running';
END $$;

-- A query for every match, in no order, that can reach them through the indexes.
CREATE OR REPLACE FUNCTION pgconsole.matching_jobs_query(filter jsonb) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    condition text := pgconsole.job_condition(filter);
    columns CONSTANT text := 'id, queue, task, state, error_type, error_at';
    keys record;
BEGIN
    IF filter ? 'ids' OR NOT filter ?| '{state,queue,task}' THEN
        RETURN format('SELECT %s, finished_at FROM pgconsole.all_jobs WHERE %s', columns, condition);
    END IF;
    keys := pgconsole.listing_keys(filter);
    RETURN format($sql$
        SELECT %1$s, NULL::timestamptz AS finished_at FROM pgconsole.jobs WHERE %3$L AND state = 'running' AND %2$s
        UNION ALL
        SELECT %1$s, NULL FROM pgconsole.jobs WHERE state <> 'running' AND %2$s
            AND pgconsole.listing_key(queue, task, state, error_type IS NOT NULL) = ANY (%4$L::bigint[])
        UNION ALL
        SELECT %1$s, finished_at FROM pgconsole.finished_jobs WHERE %2$s
            AND pgconsole.listing_key(queue, task, state, false) = ANY (%5$L::bigint[]) $sql$,
        columns, condition, 'running' = ANY (pgconsole.filter_states(filter)), keys.live, keys.finished);
END $$;

CREATE OR REPLACE FUNCTION pgconsole.count_jobs(filter jsonb DEFAULT '{}') RETURNS bigint
LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    jobs bigint;
BEGIN
    PERFORM pgconsole.job_condition(filter);
    IF filter - '{state,queue,task}'::text[] = '{}' AND coalesce(filter ->> 'state', '') !~ 'retrying|failing' THEN
        RETURN (SELECT coalesce(sum(c.jobs), 0) FROM pgconsole.filter_counts(filter) c);
    END IF;
    EXECUTE format('SELECT count(*) FROM (%s) matches', pgconsole.matching_jobs_query(filter)) INTO jobs;
    RETURN jobs;
END $$;

-- The ids of the newest matches below `before`, newest first.
CREATE OR REPLACE FUNCTION pgconsole.find_jobs(filter jsonb DEFAULT '{}', most integer DEFAULT 100, before bigint DEFAULT NULL)
RETURNS SETOF bigint LANGUAGE plpgsql STABLE ROWS 100
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    condition text := pgconsole.job_condition(filter);
    last_id bigint := coalesce(before - 1, 9223372036854775807);
    keys record;
    -- The newest matches in one run. An array and an order that begins with the key leave the planner no other index.
    in_run text := $sql$(
        SELECT id FROM pgconsole.%1$I
        WHERE %2$s AND %3$s = ANY (ARRAY[run.key]) AND id BETWEEN run.first_id AND run.last_id
            AND CASE WHEN %4$s THEN true ELSE false END
        ORDER BY %3$s DESC, id DESC LIMIT run.quota)$sql$;
BEGIN
    IF (most BETWEEN 1 AND 100000) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = format('a page holds from 1 to 100,000 jobs, not %s', most);
    END IF;
    IF filter ? 'ids' OR NOT filter ?| '{state,queue,task}' THEN
        RETURN QUERY EXECUTE format($sql$
            (SELECT id FROM pgconsole.jobs WHERE %1$s AND id <= $1 ORDER BY id DESC LIMIT $2)
            UNION ALL
            (SELECT id FROM pgconsole.finished_jobs WHERE %1$s AND id <= $1 ORDER BY id DESC LIMIT $2)
            ORDER BY id DESC LIMIT $2 $sql$, condition) USING last_id, most;
        RETURN;
    END IF;
    keys := pgconsole.listing_keys(filter);
    in_run := format(in_run, 'jobs', $sql$run.live AND state <> 'running'$sql$,
            'pgconsole.listing_key(queue, task, state, error_type IS NOT NULL)', condition)
        || ' UNION ALL '
        || format(in_run, 'finished_jobs', 'NOT run.live', 'pgconsole.listing_key(queue, task, state, false)', condition);
    -- Each run's newest match is its head. Only the best heads can reach the page, and the last of them bounds it.
    RETURN QUERY EXECUTE format($sql$
        WITH heads AS MATERIALIZED (
            SELECT run.live, run.key, head.id AS last_id
            FROM (SELECT *, 0::bigint, $1, 1 FROM (SELECT true, unnest($3) UNION ALL SELECT false, unnest($4)) keys)
                run (live, key, first_id, last_id, quota), LATERAL (%1$s) head
            ORDER BY head.id DESC LIMIT $2
        )
        SELECT found.id
        FROM (
            SELECT *, CASE WHEN count(*) OVER () = $2 THEN min(last_id) OVER () ELSE 0 END AS first_id,
                $2 + 1 - row_number() OVER (ORDER BY last_id DESC) AS quota
            FROM heads
        ) run, LATERAL (%1$s) found
        UNION ALL
        (SELECT id FROM pgconsole.jobs
        WHERE $5 AND state = 'running' AND CASE WHEN id <= $1 AND %2$s THEN true ELSE false END ORDER BY worker_id)
        ORDER BY id DESC LIMIT $2 $sql$, in_run, condition)
    USING last_id, most, keys.live, keys.finished, 'running' = ANY (pgconsole.filter_states(filter));
END $$;

-- Every match above `after`, oldest first, for an action on them all.
CREATE OR REPLACE FUNCTION pgconsole.matching_job_ids(filter jsonb, after bigint, most integer)
RETURNS SETOF bigint LANGUAGE plpgsql STABLE SET jit = off SET work_mem = '64MB' AS $$
BEGIN
    RETURN QUERY EXECUTE format('SELECT id FROM (%s) matches WHERE id > $1 ORDER BY id LIMIT $2',
        pgconsole.matching_jobs_query(filter)) USING after, most;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.newest_job_id() RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT greatest((SELECT max(id) FROM pgconsole.jobs), (SELECT max(id) FROM pgconsole.finished_jobs), 0)
$$;

-- Matching jobs that failed or wait for another attempt, by queue, task and exception; the largest group first.
CREATE OR REPLACE FUNCTION pgconsole.failure_groups(filter jsonb DEFAULT '{}', most integer DEFAULT 1000)
RETURNS TABLE (
    queue text, task text, error_type text, message text, failed bigint, retrying bigint, first_seen timestamptz,
    last_seen timestamptz, first_seconds_ago float8, last_seconds_ago float8, example_id bigint
)
LANGUAGE plpgsql STABLE SET jit = off AS $$
BEGIN
    RETURN QUERY EXECUTE format($sql$
        SELECT g.queue, g.task, coalesce(g.error_type, ''),
            (SELECT coalesce(left(j.error_message, 300), '') FROM pgconsole.all_jobs j WHERE j.id = g.latest[2]::bigint),
            g.failed, g.jobs - g.failed, g.first_seen, g.last_seen,
            pgconsole.seconds_between(g.first_seen, statement_timestamp()),
            pgconsole.seconds_between(g.last_seen, statement_timestamp()), g.latest[2]::bigint
        FROM (
            SELECT queue, task, error_type, count(*) AS jobs, count(*) FILTER (WHERE state = 'failed') AS failed,
                min(at) AS first_seen, max(at) AS last_seen, max(ARRAY[date_part('epoch', at), id]) AS latest
            FROM (SELECT *, coalesce(error_at, finished_at) AS at FROM (%s) failing WHERE %s) chosen
            GROUP BY 1, 2, 3 ORDER BY jobs DESC, last_seen DESC LIMIT $1
        ) g
        ORDER BY g.jobs DESC, g.last_seen DESC $sql$,
        pgconsole.matching_jobs_query(filter || '{"state": "failing"}'),
        pgconsole.job_condition(jsonb_strip_nulls(jsonb_build_object('state', filter -> 'state')))) USING most;
END $$;

-- Enough of a payload for a line of a list. A large one is not even read.
CREATE OR REPLACE FUNCTION pgconsole.payload_glimpse(payload jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN pg_column_size(payload) <= 500 AND pg_column_compression(payload) IS NULL THEN payload
        WHEN pg_column_size(payload) <= 8000 AND jsonb_typeof(payload) = 'object' THEN (
            SELECT jsonb_object_agg(key, CASE WHEN pg_column_size(value) <= 200 THEN value ELSE to_jsonb('...'::text) END)
            FROM (SELECT * FROM jsonb_each(payload) WHERE length(key) <= 200 LIMIT 12) fields
        )
    END
$$;
