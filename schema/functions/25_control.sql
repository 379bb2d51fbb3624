-- Steering queues and workers. Functions that return a boolean say whether anything changed.

-- Pauses a queue, a task in every queue, or a task in one queue. Running jobs carry on.
CREATE OR REPLACE FUNCTION pgconsole.pause(queue text DEFAULT NULL, task text DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgconsole.check_queue_or_task(queue, task);
    IF task IS NULL THEN
        INSERT INTO pgconsole.queues AS q (name, paused) VALUES (queue, true)
        ON CONFLICT (name) DO UPDATE SET paused = true WHERE NOT q.paused;
    ELSE
        INSERT INTO pgconsole.paused_tasks (task, queue) VALUES (task, queue) ON CONFLICT DO NOTHING;
    END IF;
    RETURN FOUND;
END $$;

-- With no queue, a task is resumed wherever it was paused.
CREATE OR REPLACE FUNCTION pgconsole.resume(queue text DEFAULT NULL, task text DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgconsole.check_queue_or_task(queue, task);
    IF queue IS NOT NULL AND EXISTS (SELECT FROM pgconsole.paused_tasks p WHERE p.task = resume.task AND p.queue IS NULL) THEN
        RAISE invalid_parameter_value USING MESSAGE = format('task %L is paused in every queue', task),
            HINT = 'resume it without naming a queue';
    END IF;
    PERFORM pgconsole.wake_workers();
    IF task IS NULL THEN
        UPDATE pgconsole.queues q SET paused = false WHERE q.name = queue AND q.paused;
    ELSE
        DELETE FROM pgconsole.paused_tasks p WHERE p.task = resume.task AND (resume.queue IS NULL OR p.queue = resume.queue);
    END IF;
    RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.check_queue_or_task(queue text, task text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF queue IS NULL AND task IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'name a queue, a task or both';
    END IF;
    PERFORM pgconsole.check_job(task, queue, NULL);
END $$;

-- Caps how many of a queue's jobs run at once across all workers. NULL lifts the cap.
CREATE OR REPLACE FUNCTION pgconsole.limit_queue(queue text, most integer) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF queue IS NULL OR most < 1 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a limit takes a queue and a number from 1 up',
            HINT = 'pause the queue to run none of its jobs';
    END IF;
    PERFORM pgconsole.check_job(NULL, queue, NULL), pgconsole.wake_workers();
    IF most IS NULL THEN
        UPDATE pgconsole.queues q SET concurrency_limit = NULL WHERE q.name = queue AND q.concurrency_limit IS NOT NULL;
    ELSE
        INSERT INTO pgconsole.queues AS q (name, concurrency_limit) VALUES (queue, most)
        ON CONFLICT (name) DO UPDATE SET concurrency_limit = most WHERE q.concurrency_limit IS DISTINCT FROM most;
    END IF;
    RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.command_worker(worker_id bigint, command text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    worker record;
BEGIN
    SELECT w.state, w.command INTO worker FROM pgconsole.workers w WHERE w.id = worker_id FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RAISE no_data_found USING MESSAGE = format('there is no worker %s', worker_id),
            HINT = '`pgconsole workers list` shows them';
    ELSIF worker.state = 'lost' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('worker %s is lost and cannot hear a command', worker_id),
            HINT = 'its jobs have been rescued; check its host';
    END IF;
    UPDATE pgconsole.workers w SET command = command_worker.command WHERE w.id = worker_id;
    PERFORM pgconsole.nudge_worker(worker_id);
    RETURN worker.command IS DISTINCT FROM command;
END $$;

-- Asks a running job's worker for its stack, which arrives in stack_requests. Returns the worker's name.
CREATE OR REPLACE FUNCTION pgconsole.request_stack(job_id bigint) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    job record;
BEGIN
    SELECT j.state, j.worker_id, w.label, w.lost INTO job
    FROM pgconsole.all_jobs j LEFT JOIN pgconsole.worker_presence w ON w.id = j.worker_id WHERE j.id = job_id;
    IF NOT FOUND THEN
        RAISE no_data_found USING MESSAGE = format('there is no job %s', job_id);
    ELSIF job.state <> 'running' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('job %s is %s; only a running job has a stack', job_id, job.state);
    ELSIF job.lost IS NOT FALSE THEN
        RAISE invalid_parameter_value USING MESSAGE = format('the worker of job %s is lost and cannot send a stack', job_id);
    END IF;
    INSERT INTO pgconsole.stack_requests (job_id, worker_id) VALUES (job_id, job.worker_id)
    ON CONFLICT ON CONSTRAINT stack_requests_pkey
    DO UPDATE SET worker_id = excluded.worker_id, requested_at = excluded.requested_at, stack = NULL;
    PERFORM pgconsole.nudge_worker(job.worker_id);
    RETURN job.label;
END $$;
