-- What is wrong with a payload, or NULL.
CREATE OR REPLACE FUNCTION pgconsole.payload_fault(payload jsonb) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT CASE
        WHEN jsonb_typeof(payload) <> 'object' THEN 'must be a JSON object, not ' || jsonb_typeof(payload)
        WHEN pg_column_size(payload) < 200 THEN NULL
        WHEN octet_length(payload::text) > 4194304 THEN 'is over the limit of 4 MB; store the data elsewhere and pass its key'
        WHEN payload @? 'strict $.**{201}' THEN 'is nested more than 200 levels deep'
    END
$$;

-- Raises, unless the fault is NULL.
CREATE OR REPLACE FUNCTION pgconsole.refuse_job(fault text) RETURNS boolean LANGUAGE plpgsql STRICT AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = fault;
END $$;

-- Raises unless these could be a job's. NULL arguments pass.
CREATE OR REPLACE FUNCTION pgconsole.check_job(task text, queue text, payload jsonb) RETURNS boolean
LANGUAGE sql AS $$
    SELECT coalesce(pgconsole.refuse_job(CASE
        WHEN octet_length(task) NOT BETWEEN 1 AND 200 THEN 'a task''s name must be 1 to 200 bytes long'
        WHEN octet_length(queue) NOT BETWEEN 1 AND 200 THEN 'a queue''s name must be 1 to 200 bytes long'
        ELSE 'the payload ' || pgconsole.payload_fault(payload)
    END), true)
$$;

-- The row that these options describe. What they leave open comes from the task's declaration.
-- PostgreSQL compiles each expression that it reaches once a transaction, so the usual job skips what it can.
CREATE OR REPLACE FUNCTION pgconsole.draft_job(
    task text, queue text, priority integer, delay interval, run_at timestamptz,
    max_attempts integer, timeout interval, unique_key text, OUT job pgconsole.job_draft
) LANGUAGE plpgsql AS $$
DECLARE
    declared pgconsole.tasks;
    created timestamptz := clock_timestamp();
    due timestamptz := created;
BEGIN
    IF task IS NULL OR max_attempts < 1 OR priority < -2147483647 OR num_nonnulls(delay, run_at, timeout, unique_key) > 0 THEN
        PERFORM pgconsole.refuse_job(CASE
            WHEN task IS NULL THEN 'a job needs a task'
            WHEN delay IS NOT NULL AND run_at IS NOT NULL THEN 'give delay or run_at, not both'
            WHEN delay NOT BETWEEN interval '0' AND interval '100 years' THEN 'delay must be from 0 to 100 years'
            WHEN NOT isfinite(run_at) THEN 'run_at must be a finite time'
            WHEN max_attempts < 1 THEN 'max_attempts must be at least 1'
            WHEN timeout <= interval '0' OR timeout > interval '100 years' THEN 'timeout must be above 0 and at most 100 years'
            WHEN priority < -2147483647 THEN 'priority must be at least -2147483647'
            WHEN octet_length(unique_key) NOT BETWEEN 1 AND 1000 THEN 'unique_key must be 1 to 1,000 bytes long'
        END);
        -- A time in the past does not jump the queue. A delay's days are 24 hours in every time zone.
        due := greatest(created, run_at, timezone('UTC', timezone('UTC', created) + delay));
    END IF;
    IF queue IS NULL OR priority IS NULL OR max_attempts IS NULL THEN
        SELECT * INTO declared FROM pgconsole.tasks t WHERE t.name = task COLLATE "C";
    END IF;
    job := ROW(created, due, CASE WHEN due > created THEN 'scheduled' ELSE 'ready' END, coalesce(queue, declared.queue, 'default'),
        coalesce(priority, declared.priority, 0), coalesce(max_attempts, declared.max_attempts, 5), max_attempts IS NULL);
END $$;

-- Returns the job's id; with a unique_key that a live job of this task already has, that job's id.
CREATE OR REPLACE FUNCTION pgconsole.enqueue(
    task text, payload jsonb DEFAULT '{}', queue text DEFAULT NULL, priority integer DEFAULT NULL,
    delay interval DEFAULT NULL, run_at timestamptz DEFAULT NULL, max_attempts integer DEFAULT NULL,
    timeout interval DEFAULT NULL, unique_key text DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    job pgconsole.job_draft := CASE WHEN pgconsole.check_job(task, queue, payload)
        THEN pgconsole.draft_job(task, queue, priority, delay, run_at, max_attempts, timeout, unique_key) END;
    job_id bigint;
BEGIN
    -- The twin may finish between the two statements.
    LOOP
        INSERT INTO pgconsole.jobs
            (created_at, run_at, state, queue, priority, max_attempts, inherits_attempts, task, payload, timeout, unique_key)
        VALUES (job.*, enqueue.task, coalesce(enqueue.payload, '{}'), enqueue.timeout, enqueue.unique_key)
        ON CONFLICT (task, unique_key) WHERE unique_key IS NOT NULL DO NOTHING
        RETURNING id INTO job_id;
        EXIT WHEN FOUND;
        SELECT id INTO job_id FROM pgconsole.jobs WHERE task = enqueue.task AND unique_key = enqueue.unique_key;
        EXIT WHEN FOUND;
    END LOOP;
    RETURN job_id;
END $$;

-- One job for each object of a JSON array. Returns their ids in the same order.
CREATE OR REPLACE FUNCTION pgconsole.enqueue_many(
    task text, payloads jsonb, queue text DEFAULT NULL, priority integer DEFAULT NULL,
    delay interval DEFAULT NULL, run_at timestamptz DEFAULT NULL, max_attempts integer DEFAULT NULL,
    timeout interval DEFAULT NULL, unique_keys text[] DEFAULT NULL
) RETURNS bigint[] LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    job pgconsole.job_draft := CASE WHEN pgconsole.check_job(task, queue, NULL)
        THEN pgconsole.draft_job(task, queue, priority, delay, run_at, max_attempts, timeout, NULL) END;
    ids bigint[];
BEGIN
    IF jsonb_typeof(payloads) IS DISTINCT FROM 'array' THEN
        PERFORM pgconsole.refuse_job('payloads must be a JSON array of objects');
    ELSIF cardinality(unique_keys) <> jsonb_array_length(payloads) THEN
        PERFORM pgconsole.refuse_job('unique_keys must hold one key, or NULL, for each payload');
    ELSIF unique_keys IS NOT NULL THEN
        -- In order of key, so that two overlapping calls cannot deadlock.
        SELECT array_agg(added.id ORDER BY added.n) INTO ids FROM (
            SELECT p.n, pgconsole.enqueue(task, p.payload, queue, priority, delay, run_at, max_attempts, timeout, p.key) AS id
            FROM ROWS FROM (jsonb_array_elements(payloads), unnest(unique_keys)) WITH ORDINALITY p (payload, key, n)
            ORDER BY p.key COLLATE "C", p.n
        ) added;
    ELSE
        WITH added AS (
            INSERT INTO pgconsole.jobs AS j
                (created_at, run_at, state, queue, priority, max_attempts, inherits_attempts, task, payload, timeout)
            SELECT job.*, task, p.payload, timeout
            FROM jsonb_array_elements(payloads) WITH ORDINALITY p (payload, n)
            WHERE pgconsole.payload_fault(p.payload) IS NULL
                OR pgconsole.refuse_job(format('payload number %s %s', p.n, pgconsole.payload_fault(p.payload)))
            RETURNING j.id
        )
        SELECT array_agg(added.id) INTO ids FROM added;
    END IF;
    RETURN coalesce(ids, '{}');
END $$;
