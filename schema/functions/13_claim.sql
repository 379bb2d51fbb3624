-- Makes ready a batch of the scheduled jobs that are due, and says how many.
CREATE OR REPLACE FUNCTION pgconsole.promote_jobs(most integer) RETURNS integer LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    due_by timestamptz := clock_timestamp();
    due tid[] := ARRAY(
        SELECT ctid FROM pgconsole.jobs WHERE state = 'scheduled' AND run_at <= due_by
        ORDER BY run_at LIMIT most FOR UPDATE SKIP LOCKED);
BEGIN
    IF cardinality(due) > 0 THEN
        UPDATE pgconsole.jobs SET state = 'ready' WHERE ctid = ANY (due);
        PERFORM pgconsole.wake_workers();
    END IF;
    RETURN cardinality(due);
END $$;

-- The first ready job of each lane that a worker serves: one descent of the index for each lane.
CREATE OR REPLACE FUNCTION pgconsole.lane_heads(queues text[], tasks text[]) RETURNS pgconsole.job_lane[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE head AS (
            (SELECT queue, task, -priority AS rank, run_at, id FROM pgconsole.jobs WHERE state = 'ready'
                ORDER BY pgconsole.lane_key(queue, task), -priority, run_at, id LIMIT 1)
            UNION ALL
            SELECT next.* FROM head, LATERAL (
                SELECT queue, task, -priority, run_at, id FROM pgconsole.jobs
                WHERE state = 'ready' AND pgconsole.lane_key(queue, task) > pgconsole.lane_key(head.queue, head.task)
                ORDER BY pgconsole.lane_key(queue, task), -priority, run_at, id LIMIT 1) next
        )
        SELECT (queue, task, rank, run_at, id)::pgconsole.job_lane FROM head
        WHERE task = ANY (tasks) AND (queues IS NULL OR queue = ANY (queues)));
END $$;

-- Locks the `wanted` most urgent jobs in these lanes of one queue. Gives back the lanes that may hold more,
-- each moved past what was taken.
CREATE OR REPLACE FUNCTION pgconsole.lock_from_lanes(INOUT lanes pgconsole.job_lane[], wanted integer, OUT locked tid[])
LANGUAGE plpgsql AS $$
DECLARE
    quotas integer[];
    lane pgconsole.job_lane;
    rest pgconsole.job_lane[];
    taken tid[];
BEGIN
    locked := '{}';
    WHILE wanted > 0 AND cardinality(lanes) > 0 LOOP
        IF cardinality(lanes) = 1 THEN
            quotas := ARRAY[wanted];
        ELSE
            -- How many of the most urgent jobs each lane holds. Empty lanes drop out.
            SELECT array_agg(lanes[n]), array_agg(quota) INTO lanes, quotas FROM (
                SELECT n, count(*) FILTER (WHERE place <= wanted) AS quota FROM (
                    SELECT l.ordinality AS n, row_number() OVER (ORDER BY j.rank, j.run_at, j.id) AS place
                    FROM unnest(lanes) WITH ORDINALITY l, LATERAL (
                        SELECT -priority AS rank, run_at, id FROM pgconsole.jobs
                        WHERE state = 'ready' AND queue = l.queue AND task = l.task
                            AND pgconsole.lane_key(queue, task) = pgconsole.lane_key(l.queue, l.task)
                            AND (-priority, run_at, id) >= (l.rank, l.run_at, l.id)
                        ORDER BY -priority, run_at, id LIMIT wanted) j
                ) ranked GROUP BY n
            ) shares;
        END IF;
        rest := '{}';
        FOR n IN 1 .. coalesce(cardinality(lanes), 0) LOOP
            lane := lanes[n];
            IF quotas[n] > 0 THEN
                -- ARRAY() runs once whatever the plan, so the limit holds.
                taken := ARRAY(
                    SELECT ctid FROM pgconsole.jobs
                    WHERE state = 'ready' AND queue = lane.queue AND task = lane.task
                        AND pgconsole.lane_key(queue, task) = pgconsole.lane_key(lane.queue, lane.task)
                        AND (-priority, run_at, id) >= (lane.rank, lane.run_at, lane.id)
                    ORDER BY -priority, run_at, id LIMIT quotas[n] FOR UPDATE SKIP LOCKED);
                locked := locked || taken;
                wanted := wanted - cardinality(taken);
                CONTINUE WHEN cardinality(taken) < quotas[n];
                SELECT -priority, run_at, id + 1 INTO lane.rank, lane.run_at, lane.id
                FROM pgconsole.jobs WHERE ctid = taken[quotas[n]];
            END IF;
            rest := array_append(rest, lane);
        END LOOP;
        lanes := rest;
    END LOOP;
END $$;

-- How many more jobs a capped queue may start. NULL while another claim is deciding the same.
CREATE OR REPLACE FUNCTION pgconsole.room_in_queue(name text, cap integer) RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'claiming from a capped queue needs READ COMMITTED';
    END IF;
    IF NOT pg_try_advisory_xact_lock(hashtextextended('pgconsole.queue ' || name, 0)) THEN
        RETURN NULL;
    END IF;
    RETURN greatest(cap - (SELECT count(*) FROM pgconsole.jobs WHERE state = 'running' AND queue = name), 0);
END $$;

-- Claims up to `wanted` jobs. Queues share them equally; within a queue, priority and then age decide.
--
-- The last row has no id, and its payload is a bookmark to pass to the next call. While any transaction holds an
-- old snapshot, the head of each lane is a growing run of dead index entries. The bookmark lets a claim resume
-- where the last one stopped, and look at the heads for only a small share of the time. It also tells the worker
-- when to ask again unprompted (`wait`, in seconds), and whether nothing was left for it (`exhausted`).
CREATE OR REPLACE FUNCTION pgconsole.claim_batch(claimer bigint, wanted integer, bookmark jsonb)
RETURNS TABLE (
    id bigint, fence integer, attempt integer, max_attempts integer, queue text, task text, payload text, timeout float8
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    me pgconsole.workers;
    moment float8 := date_part('epoch', clock_timestamp());
    looked_at float8 := bookmark -> 'looked_at';
    look_cost float8 := bookmark -> 'look_cost';
    next_due float8;
    looking boolean;
    lanes pgconsole.job_lane[];
    unfinished pgconsole.job_lane[];
    set_aside pgconsole.job_lane[] := '{}';
    turn record;
    share integer;
    room integer;
    got record;
    locked tid[] := '{}';
    wait float8;
    exhausted boolean;
    started timestamptz;
    label text;
    step integer := 1 + floor(random() * 2 ^ 29);
BEGIN
    SELECT * INTO me FROM pgconsole.workers w WHERE w.id = claimer AND w.state = 'running' AND w.command IS NULL;
    IF NOT FOUND THEN
        payload := '{}';
        RETURN NEXT;
        RETURN;
    END IF;

    looking := looked_at IS NULL OR moment < looked_at OR moment - looked_at
        >= CASE WHEN bookmark -> 'lanes' = '[]' THEN 10 * (look_cost - 0.001) ELSE 20 * look_cost END;
    IF looking THEN
        next_due := (SELECT date_part('epoch', min(run_at)) FROM pgconsole.jobs WHERE state = 'scheduled');
        look_cost := date_part('epoch', clock_timestamp()) - moment;
        IF next_due <= moment THEN
            PERFORM pgconsole.promote_jobs(greatest(2 * wanted, 1000));
        END IF;
        moment := date_part('epoch', clock_timestamp());
        lanes := pgconsole.lane_heads(me.queues, me.tasks);
        looked_at := date_part('epoch', clock_timestamp());
        look_cost := look_cost + looked_at - moment;
        wait := CASE WHEN next_due > moment THEN next_due - moment WHEN next_due <= moment THEN 0.005 END;
    ELSE
        lanes := ARRAY(SELECT l FROM jsonb_populate_recordset(NULL::pgconsole.job_lane, bookmark -> 'lanes') l);
        wait := looked_at + 10 * (look_cost - 0.001) - moment;
    END IF;
    exhausted := looking AND (next_due <= moment) IS NOT TRUE;

    WHILE wanted > 0 AND cardinality(lanes) > 0 LOOP
        unfinished := '{}';
        FOR turn IN
            SELECT q.*, count(*) OVER (ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS queues_left FROM (
                SELECT l.queue, array_agg(l) AS lanes,
                    (SELECT concurrency_limit FROM pgconsole.queues WHERE name = l.queue) AS cap
                FROM unnest(lanes) l
                WHERE NOT EXISTS (SELECT FROM pgconsole.queues WHERE name = l.queue AND (paused OR concurrency_limit = 0))
                    AND NOT EXISTS (
                        SELECT FROM pgconsole.paused_tasks p WHERE p.task = l.task AND coalesce(p.queue = l.queue, true))
                GROUP BY l.queue ORDER BY random()
            ) q
        LOOP
            exhausted := false;
            share := ceil(wanted::float8 / turn.queues_left);
            IF turn.cap IS NOT NULL AND share > 0 THEN
                room := pgconsole.room_in_queue(turn.queue, turn.cap);
                wait := least(wait, CASE WHEN room IS NULL THEN 0.01 WHEN room > share AND wanted > share THEN 0 END);
                share := least(share, coalesce(room, 0));
            END IF;
            got := pgconsole.lock_from_lanes(turn.lanes, share);
            locked := locked || got.locked;
            wanted := wanted - cardinality(got.locked);
            -- A capped queue has one turn, since its count does not include what is only locked so far.
            IF turn.cap IS NULL THEN
                unfinished := unfinished || got.lanes;
            ELSE
                set_aside := set_aside || got.lanes;
            END IF;
        END LOOP;
        lanes := unfinished;
    END LOOP;

    IF cardinality(locked) > 0 THEN
        started := clock_timestamp();
        label := me.host || ':' || me.pid;
        RETURN QUERY
        WITH declared AS MATERIALIZED (
            SELECT jsonb_object_agg(name, max_attempts) AS attempts,
                jsonb_object_agg(name, date_part('epoch', timeout)) FILTER (WHERE timeout IS NOT NULL) AS timeouts
            FROM pgconsole.tasks WHERE name = ANY (me.tasks)
        ), claimed AS (
            UPDATE pgconsole.jobs
            SET state = 'running', attempt = attempt + 1, fence = (fence + step) % (1 << 30), started_at = started,
                worker_id = claimer, worker = label, progress = NULL, inherits_attempts = false,
                max_attempts = coalesce(
                    CASE WHEN inherits_attempts THEN ((SELECT attempts FROM declared) -> task)::integer END, max_attempts),
                timeout = coalesce(timeout, make_interval(secs => ((SELECT timeouts FROM declared) -> task)::float8))
            WHERE ctid = ANY (locked)
            RETURNING id, fence, attempt, max_attempts, queue, task, payload, timeout, priority, run_at
        )
        SELECT id, fence, attempt, max_attempts, queue, task, payload::text, date_part('epoch', timeout)
        FROM claimed ORDER BY priority DESC, run_at, id;
    END IF;
    payload := json_build_object('lanes', lanes || set_aside, 'looked_at', looked_at, 'look_cost', look_cost,
        'wait', CASE WHEN wait < 0 THEN 0 ELSE wait END, 'exhausted', exhausted);
    RETURN NEXT;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.claim_jobs(worker_id bigint, count integer DEFAULT 1)
RETURNS TABLE (
    id bigint, fence integer, attempt integer, max_attempts integer, queue text, task text, payload jsonb,
    timeout_seconds float8
) LANGUAGE sql AS $$
    SELECT c.id, c.fence, c.attempt, c.max_attempts, c.queue, c.task, c.payload::jsonb, c.timeout
    FROM pgconsole.claim_batch(worker_id, count, NULL) c WHERE c.id IS NOT NULL
$$;

-- Records the runs that have ended and fills their slots, with one round trip and one flush.
CREATE OR REPLACE FUNCTION pgconsole.trade_jobs(
    worker_id bigint, ids bigint[], fences integer[], results jsonb, endings jsonb, reports jsonb,
    wanted integer, bookmark jsonb
) RETURNS TABLE (
    id bigint, fence integer, attempt integer, max_attempts integer, queue text, task text, payload text, timeout float8
) LANGUAGE plpgsql AS $$
BEGIN
    IF reports IS NOT NULL THEN
        PERFORM pgconsole.report_progress(reports);
    END IF;
    IF cardinality(ids) > 0 THEN
        PERFORM pgconsole.complete_jobs(ids, fences, results);
    END IF;
    IF endings IS NOT NULL THEN
        PERFORM pgconsole.end_runs(endings);
    END IF;
    IF wanted > 0 THEN
        RETURN QUERY SELECT * FROM pgconsole.claim_batch(worker_id, wanted, bookmark);
    END IF;
END $$;
