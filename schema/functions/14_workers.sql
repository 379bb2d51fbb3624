-- Ends every run of a worker, except those of the jobs in `keep`, and says how many.
-- A locked row is left for the next time: its worker may be frozen halfway through a commit.
CREATE OR REPLACE FUNCTION pgconsole.take_back_jobs(holder bigint, ending jsonb, keep bigint[] DEFAULT '{}')
RETURNS integer LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    endings jsonb := (
        SELECT jsonb_agg(ending || to_jsonb(held)) FROM (
            SELECT id, fence FROM pgconsole.jobs WHERE state = 'running' AND worker_id = holder AND id <> ALL (keep)
            FOR UPDATE SKIP LOCKED) held);
BEGIN
    IF endings IS NULL THEN
        RETURN 0;
    END IF;
    PERFORM pgconsole.wake_workers();
    RETURN pgconsole.end_runs(endings);
END $$;

-- Gives back a worker's jobs at no cost in attempts. After a claim whose answer was lost, `keep` the known ones.
CREATE OR REPLACE FUNCTION pgconsole.release_jobs(worker_id bigint, keep bigint[] DEFAULT '{}') RETURNS integer
LANGUAGE sql AS $$
    SELECT pgconsole.take_back_jobs(worker_id, '{"outcome": "released"}', keep)
$$;

-- Declares a worker lost, whatever its lease says. Each of its jobs uses up an attempt.
CREATE OR REPLACE FUNCTION pgconsole.rescue_worker(worker_id bigint) RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgconsole.workers w SET state = 'lost', missed_at = clock_timestamp() WHERE w.id = worker_id AND w.state <> 'lost';
    -- A frozen worker's transactional jobs hold locks that their next attempts would wait for.
    BEGIN
        PERFORM pg_terminate_backend(a.pid) FROM pg_catalog.pg_stat_activity a
        WHERE a.application_name = 'pgconsole worker ' || worker_id AND a.datname = current_database() AND a.pid <> pg_backend_pid();
    EXCEPTION WHEN insufficient_privilege THEN
        NULL;
    END;
    RETURN pgconsole.take_back_jobs(worker_id,
        '{"outcome": "lost", "type": "WorkerLost", "message": "its worker died, froze or lost the database"}');
END $$;

-- Rescues the jobs of workers that have been silent for their whole lease.
-- After an outage every worker looks silent, so each gets a quarter of its lease to speak up: counted from the
-- server's start and, if `patient`, also from when its silence was first noticed.
CREATE OR REPLACE FUNCTION pgconsole.rescue_jobs(patient boolean DEFAULT true) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    silent pgconsole.workers;
    rescued integer := 0;
BEGIN
    FOR silent IN
        SELECT * FROM pgconsole.workers WHERE state <> 'lost' AND heartbeat_at + lease * 0.6 < moment FOR UPDATE SKIP LOCKED
    LOOP
        IF silent.heartbeat_at + silent.lease < moment
            AND (silent.started_at > pg_postmaster_start_time() OR pg_postmaster_start_time() + silent.lease / 4 < moment)
            AND (NOT patient OR silent.missed_at + silent.lease / 4 < moment)
        THEN
            rescued := rescued + pgconsole.rescue_worker(silent.id);
        ELSIF silent.missed_at IS NULL THEN
            UPDATE pgconsole.workers SET missed_at = moment WHERE id = silent.id;
        END IF;
    END LOOP;
    RETURN rescued;
END $$;

-- Each declaration has a name, and may have queue, priority, max_attempts, timeout and backoff (seconds) and example.
CREATE OR REPLACE FUNCTION pgconsole.declare_tasks(declarations json) RETURNS void LANGUAGE sql AS $$
    INSERT INTO pgconsole.tasks (name, queue, priority, max_attempts, timeout, backoff, example)
    SELECT name, coalesce(queue, 'default'), coalesce(priority, 0), coalesce(max_attempts, 5),
        make_interval(secs => timeout), make_interval(secs => coalesce(backoff, 2)), coalesce(example, '{}')
    FROM json_to_recordset(declarations)
        AS (name text, queue text, priority integer, max_attempts integer, timeout float8, backoff float8, example json)
    WHERE pgconsole.check_job(name, queue, NULL)
    ORDER BY name
    ON CONFLICT (name) DO UPDATE
    SET queue = excluded.queue, priority = excluded.priority, max_attempts = excluded.max_attempts,
        timeout = excluded.timeout, backoff = excluded.backoff, example = excluded.example, declared_at = excluded.declared_at
$$;

-- Returns the new worker's id. It is given only jobs of `tasks`, from `queues` or else from every queue.
CREATE OR REPLACE FUNCTION pgconsole.register_worker(
    host text, pid integer, tasks text[], queues text[] DEFAULT NULL, concurrency integer DEFAULT 1,
    lease interval DEFAULT '20 seconds', seat uuid DEFAULT NULL
) RETURNS bigint LANGUAGE sql AS $$
    SELECT pgconsole.check_job(NULL, queue, NULL) FROM unnest(queues) queue;
    SELECT pgconsole.rescue_worker(w.id) FROM pgconsole.workers w WHERE w.seat = register_worker.seat AND w.state <> 'lost';
    INSERT INTO pgconsole.workers (host, pid, tasks, queues, concurrency, lease, seat)
    VALUES (host, pid, tasks, queues, concurrency, lease, seat) RETURNING id
$$;

-- None while the jobs table is locked: a heartbeat that waited for it would let a live worker's lease run out.
CREATE OR REPLACE FUNCTION pgconsole.runs_to_stop(ids bigint[], fences integer[], OUT stop jsonb)
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
BEGIN
    SELECT coalesce(jsonb_agg(run), '[]') INTO stop FROM (
        SELECT r.id, r.fence, CASE
            WHEN (j.state, j.fence) IS DISTINCT FROM ('running', r.fence) THEN 'superseded'
            WHEN j.cancel_requested THEN 'cancelled'
        END AS reason
        FROM unnest(ids, fences) r (id, fence)
        LEFT JOIN LATERAL (SELECT state, fence, cancel_requested FROM pgconsole.jobs WHERE id = r.id OFFSET 0) j ON true
    ) run WHERE run.reason IS NOT NULL;
EXCEPTION WHEN lock_not_available THEN
    stop := '[]';
END $$;

-- Renews the lease. Of the runs named by `ids` and `fences`, `stop` lists those to give up, each with its reason:
-- cancelled or superseded. `stacks` are the jobs whose stack somebody wants.
CREATE OR REPLACE FUNCTION pgconsole.heartbeat(
    worker_id bigint, ids bigint[] DEFAULT '{}', fences integer[] DEFAULT '{}', draining boolean DEFAULT false,
    OUT command text, OUT stop jsonb, OUT stacks bigint[]
) LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    UPDATE pgconsole.workers w
    SET heartbeat_at = clock_timestamp(), missed_at = NULL, state = CASE WHEN draining THEN 'draining' ELSE 'running' END
    WHERE w.id = worker_id RETURNING w.command INTO command;
    IF NOT FOUND THEN
        RAISE no_data_found USING MESSAGE = format('there is no worker %s', worker_id),
            HINT = 'it was lost long ago; register again';
    END IF;
    stop := pgconsole.runs_to_stop(ids, fences);
    stacks := ARRAY(SELECT s.job_id FROM pgconsole.stack_requests s WHERE s.worker_id = heartbeat.worker_id AND s.stack IS NULL);
END $$;

-- A worker's last call. Whatever it still holds is released.
CREATE OR REPLACE FUNCTION pgconsole.retire_worker(worker_id bigint) RETURNS void LANGUAGE sql AS $$
    DELETE FROM pgconsole.workers w WHERE w.id = worker_id;
    SELECT pgconsole.release_jobs(worker_id);
$$;
