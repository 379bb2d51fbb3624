-- Cron schedules. Workers work out the times; these functions see to it that each one fires once.

-- A schedule whose times are unchanged keeps its next_at, so that restarts cannot put it off. A pause always stays.
CREATE OR REPLACE FUNCTION pgconsole.set_schedule(
    name text, cron text, task text, payload jsonb DEFAULT '{}', timezone text DEFAULT 'UTC', queue text DEFAULT NULL,
    priority integer DEFAULT NULL, overlap boolean DEFAULT true, declared boolean DEFAULT false,
    next_at timestamptz DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF (length(name) BETWEEN 1 AND 200) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a schedule''s name has from 1 to 200 characters';
    END IF;
    PERFORM pgconsole.check_job(task, queue, payload);
    INSERT INTO pgconsole.schedules AS s (name, cron, timezone, task, payload, queue, priority, overlap, declared, next_at)
    VALUES (name, cron, timezone, task, payload, queue, priority, overlap, declared, next_at)
    ON CONFLICT ON CONSTRAINT schedules_pkey DO UPDATE SET
        cron = excluded.cron, timezone = excluded.timezone, task = excluded.task, payload = excluded.payload,
        queue = excluded.queue, priority = excluded.priority, overlap = excluded.overlap, declared = excluded.declared,
        next_at = CASE WHEN (s.cron, s.timezone) = (excluded.cron, excluded.timezone)
            THEN coalesce(s.next_at, excluded.next_at) ELSE excluded.next_at END;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.locked_schedule(name text) RETURNS pgconsole.schedules LANGUAGE plpgsql AS $$
DECLARE
    schedule pgconsole.schedules;
BEGIN
    SELECT * INTO schedule FROM pgconsole.schedules s WHERE s.name = locked_schedule.name FOR UPDATE;
    IF NOT FOUND THEN
        RAISE no_data_found USING MESSAGE = format('there is no schedule %L', name),
            HINT = '`pgconsole schedules list` shows them';
    END IF;
    RETURN schedule;
END $$;

-- Enqueues the schedule's job, and leaves its times as they are.
CREATE OR REPLACE FUNCTION pgconsole.run_schedule(name text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    schedule pgconsole.schedules := pgconsole.locked_schedule(name);
    job_id bigint := pgconsole.enqueue(schedule.task, schedule.payload, queue => schedule.queue,
        priority => schedule.priority, unique_key => CASE WHEN NOT schedule.overlap THEN 'schedule:' || name END);
BEGIN
    UPDATE pgconsole.schedules s SET last_at = clock_timestamp(), last_job_id = job_id
    WHERE s.name = schedule.name AND s.last_job_id IS DISTINCT FROM job_id;
    RETURN job_id;
END $$;

-- Of the callers who saw the same version of the row, one moves it on to `next_at`, and fires it if it was due.
CREATE OR REPLACE FUNCTION pgconsole.advance_schedule(name text, cron text, timezone text, due_at timestamptz, next_at timestamptz)
RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgconsole.schedules SET next_at = advance_schedule.next_at
    WHERE ctid = (
        SELECT s.ctid FROM pgconsole.schedules s
        WHERE (s.name, s.cron, s.timezone) = (advance_schedule.name, advance_schedule.cron, advance_schedule.timezone)
            AND s.next_at IS NOT DISTINCT FROM due_at AND NOT s.paused
        FOR UPDATE SKIP LOCKED
    );
    RETURN CASE WHEN FOUND AND due_at IS NOT NULL THEN pgconsole.run_schedule(name) END;
END $$;

-- Times that pass during a pause are not made up for.
CREATE OR REPLACE FUNCTION pgconsole.pause_schedule(name text, paused boolean DEFAULT true) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF (pgconsole.locked_schedule(name)).paused = paused THEN
        RETURN false;
    END IF;
    UPDATE pgconsole.schedules s
    SET paused = pause_schedule.paused, next_at = CASE WHEN s.next_at > clock_timestamp() THEN s.next_at END
    WHERE s.name = pause_schedule.name;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.delete_schedule(name text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgconsole.locked_schedule(name);
    DELETE FROM pgconsole.schedules s WHERE s.name = delete_schedule.name;
END $$;
