-- Every function here acts only on a run that is still the job's current one: running, and with this fence.
-- Statistics of a queue are always out of date, so these settings leave the primary key as the only way in.

-- `results` maps ids to results. Returns how many of the runs were current.
CREATE OR REPLACE FUNCTION pgconsole.complete_jobs(ids bigint[], fences integer[], results jsonb DEFAULT NULL)
RETURNS integer LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    finished timestamptz := clock_timestamp();
    completed integer;
BEGIN
    WITH done AS (
        DELETE FROM pgconsole.jobs j
        WHERE j.id = ANY (ids)
            AND ((j.id, j.fence, j.state) IN (SELECT *, 'running' FROM unnest(ids, fences))) IS TRUE
        RETURNING j.*
    )
    INSERT INTO pgconsole.finished_jobs (id, created_at, run_at, finished_at, priority, attempt, max_attempts, fence,
        retried_after, state, queue, task, payload, started_at, worker_id, worker, timeout, unique_key, progress, errors, error_at,
        error_type, error_message, result)
    SELECT id, created_at, run_at, finished, priority, attempt, max_attempts, fence,
        retried_after, 'succeeded', queue, task, payload, started_at, worker_id, worker, timeout, unique_key, progress, errors, error_at,
        error_type, error_message, CASE WHEN results IS NOT NULL THEN results -> id::text END
    FROM done;
    GET DIAGNOSTICS completed = ROW_COUNT;
    RETURN completed;
END $$;

-- Doubles with each attempt up to an hour, give or take a quarter.
CREATE OR REPLACE FUNCTION pgconsole.retry_delay(attempt integer, backoff interval) RETURNS interval
LANGUAGE sql AS $$
    SELECT make_interval(secs => (0.75 + random() / 2) * least(
        date_part('epoch', backoff) * 2 ^ least(greatest(attempt - 1, 0), 40),
        greatest(date_part('epoch', backoff), 3600)))
$$;

-- Ends runs that did not succeed. Each ending has id, fence and outcome:
--   failed     another attempt after the backoff, if one is left     (with type, message, traceback)
--   lost       the same, but at once unless the last run was lost too
--   fatal      no other attempt
--   snoozed    again after `delay` seconds, and the attempt is given back
--   released   the same, keeping its place in the queue
--   cancelled  as is every job here whose cancellation was requested
-- `delay` is also the shortest wait after a failure. Returns how many of the runs were current.
CREATE OR REPLACE FUNCTION pgconsole.end_runs(endings jsonb) RETURNS integer LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    ended timestamptz := clock_timestamp();
    going_on pgconsole.jobs[];
    stopping pgconsole.jobs[];
    run record;
    job pgconsole.jobs;
    wait interval;
BEGIN
    FOR run IN
        SELECT DISTINCT ON (e.id) e.*, locked.job, coalesce(t.backoff, '2 seconds') AS backoff
        FROM (
            SELECT * FROM jsonb_to_recordset(endings)
                AS (id bigint, fence integer, outcome text, delay float8, type text, message text, traceback text)
            ORDER BY id
        ) e
        CROSS JOIN LATERAL (SELECT j AS job FROM pgconsole.jobs j WHERE j.id = e.id FOR UPDATE) locked
        LEFT JOIN pgconsole.tasks t ON t.name = (locked.job).task
        WHERE ((locked.job).state, (locked.job).fence) = ('running', e.fence)
    LOOP
        job := run.job;
        wait := make_interval(secs => greatest(run.delay, 0));
        IF run.outcome IN ('snoozed', 'released') THEN
            job.attempt := greatest(job.attempt - (NOT job.cancel_requested)::integer, 0);
        ELSIF run.outcome IN ('failed', 'lost', 'fatal') THEN
            -- Jobs that died beside one that kills its worker must not keep starting together with it.
            IF run.outcome = 'failed' OR job.error_type = run.type THEN
                wait := greatest(wait, pgconsole.retry_delay(job.attempt - job.retried_after, run.backoff));
            END IF;
            job.error_at := ended;
            job.error_type := left(coalesce(run.type, 'Error'), 200);
            job.error_message := left(coalesce(run.message, ''), 2000);
            -- The first error and the latest 99.
            job.errors := CASE WHEN jsonb_array_length(job.errors) < 100 THEN job.errors ELSE job.errors - 1 END
                || jsonb_build_object('attempt', job.attempt, 'at', ended, 'worker', job.worker, 'type', job.error_type,
                    'message', job.error_message, 'traceback', right(coalesce(run.traceback, ''), 16000));
        ELSIF run.outcome IS DISTINCT FROM 'cancelled' THEN
            RAISE invalid_parameter_value USING MESSAGE = format('a run cannot end as %L', run.outcome);
        END IF;
        job.state := CASE
            WHEN job.cancel_requested OR run.outcome = 'cancelled' THEN 'cancelled'
            WHEN run.outcome = 'fatal' OR run.outcome IN ('failed', 'lost') AND job.attempt >= job.max_attempts THEN 'failed'
            WHEN wait > interval '0' THEN 'scheduled'
            ELSE 'ready'
        END;
        IF job.state IN ('cancelled', 'failed') THEN
            stopping := array_append(stopping, job);
        ELSE
            IF job.state = 'scheduled' OR run.outcome NOT IN ('lost', 'released') THEN
                job.run_at := ended + wait;
            END IF;
            going_on := array_append(going_on, job);
        END IF;
    END LOOP;

    IF going_on IS NOT NULL THEN
        UPDATE pgconsole.jobs j
        SET state = n.state, run_at = n.run_at, attempt = n.attempt, errors = n.errors, error_at = n.error_at,
            error_type = n.error_type, error_message = n.error_message
        FROM unnest(going_on) n, LATERAL (SELECT ctid FROM pgconsole.jobs WHERE id = n.id OFFSET 0) place
        WHERE j.ctid = place.ctid;
    END IF;
    IF stopping IS NOT NULL THEN
        DELETE FROM pgconsole.jobs j WHERE j.id = ANY (ARRAY(SELECT id FROM unnest(stopping)));
        INSERT INTO pgconsole.finished_jobs (id, created_at, run_at, finished_at, priority, attempt, max_attempts, fence,
            retried_after, state, queue, task, payload, started_at, worker_id, worker, timeout, unique_key, progress, errors, error_at,
            error_type, error_message)
        SELECT id, created_at, run_at, ended, priority, attempt, max_attempts, fence,
            retried_after, state, queue, task, payload, started_at, worker_id, worker, timeout, unique_key, progress, errors, error_at,
            error_type, error_message
        FROM unnest(stopping);
    END IF;
    RETURN coalesce(cardinality(going_on), 0) + coalesce(cardinality(stopping), 0);
END $$;

-- Each report has id, fence and progress. It never waits for a lock: the next report will do.
CREATE OR REPLACE FUNCTION pgconsole.report_progress(reports jsonb) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off AS $$
BEGIN
    UPDATE pgconsole.jobs j SET progress = r.progress
    FROM jsonb_to_recordset(reports) r (id bigint, fence integer, progress jsonb),
        LATERAL (SELECT id, state, fence FROM pgconsole.jobs WHERE id = r.id FOR UPDATE SKIP LOCKED) locked
    WHERE j.id = locked.id AND (locked.state, locked.fence) = ('running', r.fence);
END $$;

-- The same for one job. False means that the run had been superseded, and nothing changed.
CREATE OR REPLACE FUNCTION pgconsole.complete_job(id bigint, fence integer, result jsonb DEFAULT NULL)
RETURNS boolean LANGUAGE sql AS $$
    SELECT pgconsole.complete_jobs(ARRAY[id], ARRAY[fence],
        CASE WHEN result IS NOT NULL THEN jsonb_build_object(id, result) END) = 1
$$;

CREATE OR REPLACE FUNCTION pgconsole.fail_job(
    id bigint, fence integer, type text, message text, traceback text DEFAULT NULL, retry boolean DEFAULT true
) RETURNS boolean LANGUAGE sql AS $$
    SELECT pgconsole.end_runs(jsonb_build_array(jsonb_build_object('id', id, 'fence', fence,
        'outcome', CASE WHEN retry THEN 'failed' ELSE 'fatal' END, 'type', type, 'message', message, 'traceback', traceback))) = 1
$$;

CREATE OR REPLACE FUNCTION pgconsole.snooze_job(id bigint, fence integer, delay interval)
RETURNS boolean LANGUAGE sql AS $$
    SELECT pgconsole.end_runs(jsonb_build_array(jsonb_build_object('id', id, 'fence', fence,
        'outcome', 'snoozed', 'delay', date_part('epoch', delay)))) = 1
$$;
