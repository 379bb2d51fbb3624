CREATE OR REPLACE FUNCTION pgconsole.sweep_jobs() RETURNS TABLE (action text, count bigint, more boolean)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    batch CONSTANT integer := 10000;
    moment timestamptz := clock_timestamp();
    keep_since timestamptz := moment - pgconsole.setting('job_retention')::interval;
    holder bigint;
BEGIN
    action := 'lost jobs rescued';
    count := pgconsole.rescue_jobs(patient => current_setting('pgconsole.background_sweep', true) IS NOT DISTINCT FROM 'true');
    -- Jobs that were locked during their rescue or claimed just after it, or whose worker's row was deleted.
    FOR holder IN
        WITH RECURSIVE holders (id) AS (
            SELECT min(worker_id) FROM pgconsole.jobs WHERE state = 'running'
            UNION ALL
            SELECT (SELECT min(worker_id) FROM pgconsole.jobs WHERE state = 'running' AND worker_id > h.id)
            FROM holders h WHERE h.id IS NOT NULL
        )
        SELECT h.id FROM holders h
        WHERE h.id IS NOT NULL AND NOT EXISTS (SELECT FROM pgconsole.workers w WHERE w.id = h.id AND w.state <> 'lost')
    LOOP
        -- It may have come back since this loop's snapshot.
        PERFORM FROM pgconsole.workers w WHERE w.id = holder FOR UPDATE;
        CONTINUE WHEN EXISTS (SELECT FROM pgconsole.workers w WHERE w.id = holder AND w.state <> 'lost');
        count := count + pgconsole.rescue_worker(holder);
    END LOOP;
    more := false;
    RETURN NEXT;

    action := 'due jobs made ready';
    count := pgconsole.promote_jobs(batch);
    more := count = batch;
    RETURN NEXT;

    action := 'old jobs deleted';
    DELETE FROM pgconsole.finished_jobs WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM pgconsole.finished_jobs WHERE state <> 'failed' AND finished_at < keep_since
        ORDER BY finished_at LIMIT batch FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS count = ROW_COUNT;
    more := count = batch;
    RETURN NEXT;

    DELETE FROM pgconsole.workers WHERE state = 'lost' AND missed_at < moment - interval '5 minutes';
    DELETE FROM pgconsole.stack_requests WHERE requested_at < moment - interval '5 minutes';
END $$;
