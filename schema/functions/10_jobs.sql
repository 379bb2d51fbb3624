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

-- NOTIFY holds a server-wide lock through the commit's flush, so transactions that notify cannot share a flush.
-- Of those that commit together only one rings, and workers look again shortly after each ring.
CREATE OR REPLACE FUNCTION pgconsole.ring_for_new_jobs() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    rung boolean;
BEGIN
    IF NEW.kind IN ('enqueued', 'retried') AND pg_catalog.pg_try_advisory_xact_lock(1885823843, 1) THEN
        rung := pg_catalog.pg_notify('pgconsole_jobs', '') IS NULL;  -- An assignment is cheaper than PERFORM.
    END IF;
    RETURN NULL;
END $$;

-- Deferred, or a long transaction would silence the others. On the ledger, which has one row for many jobs.
CALL pgconsole.ensure_trigger('pgconsole.job_ledger', 'ring_for_new_jobs', $$
    CREATE CONSTRAINT TRIGGER ring_for_new_jobs AFTER INSERT ON pgconsole.job_ledger INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION pgconsole.ring_for_new_jobs()
$$);
