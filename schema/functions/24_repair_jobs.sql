-- Retrying, cancelling and deleting one batch of jobs. Each function answers with an outcome for every id: what it
-- did, or why it did nothing. None waits for a worker: a job that is locked is `busy`, and may be asked for again.
-- With a filter, a job that no longer matches it is left alone.

CREATE OR REPLACE FUNCTION pgconsole.lock_jobs(source text, ids bigint[], filter jsonb, states text[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    locked bigint[];
BEGIN
    EXECUTE format($sql$
        SELECT ARRAY(
            SELECT id FROM pgconsole.%I WHERE id = ANY ($1) AND CASE WHEN state = ANY ($2) AND %s THEN true ELSE false END
            FOR UPDATE SKIP LOCKED) $sql$, source, pgconsole.job_condition(filter))
    INTO locked USING ids, states;
    RETURN locked;
END $$;

-- Why each of the ids that is not in `handled` was passed over, given the states that the action takes.
CREATE OR REPLACE FUNCTION pgconsole.passed_over(ids bigint[], handled bigint[], filter jsonb, states text[])
RETURNS TABLE (id bigint, outcome text) LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY EXECUTE format($sql$
        SELECT asked.id, coalesce((
            SELECT CASE WHEN state <> ALL ($3) THEN state WHEN %s THEN 'busy' ELSE 'not matching' END
            FROM pgconsole.all_jobs j WHERE j.id = asked.id LIMIT 1), 'not found')
        FROM (SELECT unnest($1) EXCEPT SELECT unnest($2)) asked (id) $sql$, pgconsole.job_condition(filter))
    USING ids, handled, states;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.nudge_workers_of(ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgconsole.nudge_worker(w.id)
    FROM (SELECT DISTINCT CASE state WHEN 'running' THEN worker_id END FROM pgconsole.jobs WHERE id = ANY (ids)) w (id)
    WHERE w.id IS NOT NULL;
END $$;

-- A failed or cancelled job keeps its id and errors, and gets as many attempts as it first had. A scheduled one runs
-- now. A succeeded one runs again only if the filter names that state. The jobs become due in the order given,
-- from `delay` to `delay + spread` from now.
CREATE OR REPLACE FUNCTION pgconsole.retry_jobs(
    ids bigint[], filter jsonb DEFAULT '{}', running boolean DEFAULT false, payload jsonb DEFAULT NULL,
    task text DEFAULT NULL, queue text DEFAULT NULL, delay interval DEFAULT '0', spread interval DEFAULT '0'
) RETURNS TABLE (id bigint, outcome text)
LANGUAGE plpgsql SET jit = off SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    edits_or_waits boolean := num_nonnulls(payload, task, queue) > 0 OR delay + spread > interval '0';
    states text[] := array_remove(ARRAY['failed', 'cancelled', 'scheduled',
        CASE WHEN filter ->> 'state' ~ 'succeeded' THEN 'succeeded' END,
        CASE WHEN edits_or_waits THEN 'ready' END, CASE WHEN running THEN 'running' END], NULL);
    began timestamptz := clock_timestamp();
    gap interval := spread / greatest(cardinality(ids), 1);
    finished bigint[];
    live bigint[];
    revived bigint[];
    moved bigint[];
BEGIN
    PERFORM pgconsole.check_job(task, queue, payload);
    -- Finished jobs go first: an insert may wait for a twin's transaction, and must hold no live job meanwhile.
    finished := pgconsole.lock_jobs('finished_jobs', ids, filter, states);
    WITH inserted AS (
        INSERT INTO pgconsole.jobs (
            id, created_at, run_at, state, priority, attempt, retried_after, max_attempts, fence, queue, task, payload,
            started_at, worker_id, worker, timeout, unique_key, errors, error_at, error_type, error_message
        )
        SELECT f.id, f.created_at, due.at, CASE WHEN due.at > began THEN 'scheduled' ELSE 'ready' END, f.priority,
            f.attempt, f.attempt, pgconsole.fresh_attempts(f.attempt, f.max_attempts, f.retried_after), f.fence,
            coalesce(retry_jobs.queue, f.queue), coalesce(retry_jobs.task, f.task), coalesce(retry_jobs.payload, f.payload),
            f.started_at, f.worker_id, f.worker, f.timeout, f.unique_key, f.errors, f.error_at, f.error_type, f.error_message
        FROM unnest(finished) WITH ORDINALITY chosen (id, place),
            LATERAL (SELECT * FROM pgconsole.finished_jobs WHERE id = chosen.id LIMIT 1) f,
            LATERAL (SELECT began + delay + gap * (chosen.place - 1)) due (at)
        ON CONFLICT (task, unique_key) WHERE unique_key IS NOT NULL DO NOTHING
        RETURNING id
    )
    SELECT ARRAY(SELECT id FROM inserted) INTO revived;
    DELETE FROM pgconsole.finished_jobs WHERE id = ANY (revived);

    live := pgconsole.lock_jobs('jobs', ARRAY(SELECT unnest(ids) EXCEPT SELECT unnest(finished)), filter, states);
    PERFORM pgconsole.nudge_workers_of(live);
    WITH chosen AS (
        SELECT j.id, j.task, j.unique_key, began + delay + gap * (row_number() OVER (ORDER BY j.id) - 1) AS due,
            row_number() OVER (PARTITION BY j.unique_key ORDER BY j.id) AS among_twins
        FROM pgconsole.jobs j WHERE j.id = ANY (live)
    ), updated AS (
        UPDATE pgconsole.jobs j SET
            state = CASE WHEN c.due > began THEN 'scheduled' ELSE 'ready' END,
            run_at = CASE WHEN j.state = 'ready' AND c.due = began THEN j.run_at ELSE c.due END,
            retried_after = CASE j.state WHEN 'running' THEN j.attempt ELSE j.retried_after END,
            max_attempts = CASE j.state WHEN 'running'
                THEN pgconsole.fresh_attempts(j.attempt, j.max_attempts, j.retried_after) ELSE j.max_attempts END,
            cancel_requested = false, progress = NULL, queue = coalesce(retry_jobs.queue, j.queue),
            task = coalesce(retry_jobs.task, j.task), payload = coalesce(retry_jobs.payload, j.payload)
        FROM chosen c
        -- Giving a job another task must not make it the twin of a live one.
        WHERE j.id = c.id AND (c.unique_key IS NULL OR c.task = coalesce(retry_jobs.task, c.task) OR c.among_twins = 1
            AND NOT EXISTS (SELECT FROM pgconsole.jobs t WHERE t.task = retry_jobs.task AND t.unique_key = c.unique_key))
        RETURNING j.id
    )
    SELECT ARRAY(SELECT id FROM updated) INTO moved;
    IF moved <> '{}' THEN
        PERFORM pgconsole.wake_workers();
    END IF;
    RETURN QUERY SELECT unnest(revived || moved), 'retried'
    UNION ALL SELECT twin.id, 'duplicate of a live job' FROM (SELECT unnest(finished || live) EXCEPT SELECT unnest(revived || moved)) twin (id)
    UNION ALL SELECT * FROM pgconsole.passed_over(ids, finished || live, filter, states);
END $$;

CREATE OR REPLACE FUNCTION pgconsole.fresh_attempts(attempt integer, max_attempts integer, retried_after integer)
RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT least(attempt::bigint + greatest(max_attempts - retried_after, 1), 2147483647)::integer
$$;

-- A waiting job is cancelled at once. A running one is `asked to stop`, and its worker records the end.
CREATE OR REPLACE FUNCTION pgconsole.cancel_jobs(ids bigint[], filter jsonb DEFAULT '{}')
RETURNS TABLE (id bigint, outcome text)
LANGUAGE plpgsql SET jit = off SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    waiting bigint[] := pgconsole.lock_jobs('jobs', ids, filter, '{scheduled,ready}');
    running bigint[];
BEGIN
    WITH gone AS (DELETE FROM pgconsole.jobs WHERE id = ANY (waiting) RETURNING *)
    INSERT INTO pgconsole.finished_jobs (
        id, created_at, run_at, state, priority, attempt, retried_after, max_attempts, fence, queue, task, payload,
        worker_id, worker, timeout, unique_key, errors, error_at, error_type, error_message
    )
    SELECT id, created_at, run_at, 'cancelled', priority, attempt, retried_after,
        coalesce((SELECT t.max_attempts FROM pgconsole.tasks t WHERE inherits_attempts AND t.name = task), max_attempts),
        fence, queue, task, payload, worker_id, worker, timeout, unique_key, errors, error_at, error_type, error_message
    FROM gone;
    running := pgconsole.lock_jobs('jobs', ids, filter, '{running}');
    UPDATE pgconsole.jobs SET cancel_requested = true WHERE id = ANY (running);
    PERFORM pgconsole.nudge_workers_of(running);
    RETURN QUERY SELECT unnest(waiting), 'cancelled' UNION ALL SELECT unnest(running), 'asked to stop'
    UNION ALL SELECT p.id, replace(p.outcome, 'cancelled', 'already cancelled')
    FROM pgconsole.passed_over(ids, waiting || running, filter, '{scheduled,ready,running}') p;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.delete_jobs(ids bigint[], filter jsonb DEFAULT '{}', running boolean DEFAULT false)
RETURNS TABLE (id bigint, outcome text)
LANGUAGE plpgsql SET jit = off SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    states text[] := array_remove(
        ARRAY['scheduled', 'ready', 'succeeded', 'failed', 'cancelled', CASE WHEN running THEN 'running' END], NULL);
    finished bigint[] := pgconsole.lock_jobs('finished_jobs', ids, filter, states);
    live bigint[];
BEGIN
    DELETE FROM pgconsole.finished_jobs WHERE id = ANY (finished);
    live := pgconsole.lock_jobs('jobs', ids, filter, states);
    PERFORM pgconsole.nudge_workers_of(live);
    DELETE FROM pgconsole.jobs WHERE id = ANY (live);
    RETURN QUERY SELECT unnest(finished || live), 'deleted'
    UNION ALL SELECT * FROM pgconsole.passed_over(ids, finished || live, filter, states);
END $$;
