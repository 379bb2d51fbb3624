CREATE OR REPLACE VIEW pgconsole.all_jobs AS
SELECT id, queue, task, state, priority, payload, attempt, max_attempts, timeout, unique_key, created_at, run_at,
    started_at, NULL::timestamptz AS finished_at, worker_id, worker, cancel_requested, progress,
    NULL::jsonb AS result, errors, error_at, error_type, error_message
FROM pgconsole.jobs
UNION ALL
SELECT id, queue, task, state, priority, payload, attempt, max_attempts, timeout, unique_key, created_at, run_at,
    started_at, finished_at, worker_id, worker, false, progress,
    result, errors, error_at, error_type, error_message
FROM pgconsole.finished_jobs;

-- Wakes idle workers when the transaction commits. Call it after making jobs claimable by hand.
CREATE OR REPLACE FUNCTION pgconsole.wake_workers() RETURNS void LANGUAGE sql AS $$
    SELECT pg_catalog.pg_notify('pgconsole_jobs', '')
$$;

-- Has a worker send its next heartbeat now, and so learn of a command, a cancellation or a stack request.
CREATE OR REPLACE FUNCTION pgconsole.nudge_worker(worker_id bigint) RETURNS void LANGUAGE sql AS $$
    SELECT pg_catalog.pg_notify('pgconsole_workers', worker_id::text)
$$;
