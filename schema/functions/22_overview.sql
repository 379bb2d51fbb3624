-- What consoles poll. The work follows the number of lanes, workers and running jobs, never the backlog.

-- A worker counts as lost after a few missed beats, well before its lease ends and its jobs return.
CREATE OR REPLACE VIEW pgconsole.worker_presence AS
SELECT w.id, w.host, w.pid, w.host || ':' || w.pid AS label, w.queues, w.tasks, w.concurrency, w.state, w.command,
    w.started_at, w.lease, silent.seconds AS silent_seconds, lost,
    w.state = 'running' AND NOT lost AS serving
FROM pgconsole.workers w,
    LATERAL (SELECT greatest(date_part('epoch', statement_timestamp()) - date_part('epoch', w.heartbeat_at), 0)) silent (seconds),
    LATERAL (SELECT w.state = 'lost'
        OR silent.seconds > date_part('epoch', least(w.lease, greatest(w.lease / 4, interval '5 seconds')))) verdict (lost);

-- Only an index scan marks dead entries, so that the next poll passes over them.
CREATE OR REPLACE FUNCTION pgconsole.running_jobs()
RETURNS TABLE (id bigint, queue text, task text, worker_id bigint, worker text, started_at timestamptz, timeout interval)
LANGUAGE plpgsql STABLE ROWS 100 SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT j.id, j.queue, j.task, j.worker_id, j.worker, j.started_at, j.timeout
    FROM pgconsole.jobs j WHERE j.state = 'running' ORDER BY j.worker_id;
END $$;

-- The job that has waited longest in each of the given lanes. Each priority's first job is a candidate; past 100
-- priorities in one lane, the job with the lowest id stands in for the rest.
CREATE OR REPLACE FUNCTION pgconsole.oldest_ready_jobs(queues text[], tasks text[])
RETURNS TABLE (queue text, task text, id bigint, run_at timestamptz)
LANGUAGE plpgsql STABLE ROWS 100 SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE heads AS (
        SELECT lane.queue, lane.task, head.*, 1 AS depth
        FROM unnest(queues, tasks) lane (queue, task), LATERAL (
            SELECT j.id, j.run_at, j.priority FROM pgconsole.jobs j
            WHERE j.state = 'ready' AND j.queue = lane.queue AND j.task = lane.task
                AND pgconsole.lane_key(j.queue, j.task) = pgconsole.lane_key(lane.queue, lane.task)
            ORDER BY -j.priority, j.run_at, j.id LIMIT 1
        ) head
        UNION ALL
        SELECT h.queue, h.task, head.*, h.depth + 1
        FROM heads h, LATERAL (
            SELECT j.id, j.run_at, j.priority FROM pgconsole.jobs j
            WHERE j.state = 'ready' AND j.queue = h.queue AND j.task = h.task AND -j.priority > -h.priority
                AND pgconsole.lane_key(j.queue, j.task) = pgconsole.lane_key(h.queue, h.task)
            ORDER BY -j.priority, j.run_at, j.id LIMIT 1
        ) head
        WHERE h.depth < 100
    )
    SELECT DISTINCT ON (c.queue COLLATE "C", c.task COLLATE "C") c.*
    FROM (
        SELECT h.queue, h.task, h.id, h.run_at FROM heads h
        UNION ALL
        SELECT h.queue, h.task, lowest.* FROM heads h, LATERAL (
            SELECT j.id, j.run_at FROM pgconsole.jobs j
            WHERE j.state <> 'running' AND pgconsole.listing_key(j.queue, j.task, j.state, j.error_type IS NOT NULL)
                = ANY (ARRAY[pgconsole.listing_key(h.queue, h.task, 'ready', false)])
            ORDER BY pgconsole.listing_key(j.queue, j.task, j.state, j.error_type IS NOT NULL), j.id LIMIT 1
        ) lowest
        WHERE h.depth = 100
    ) c
    ORDER BY c.queue COLLATE "C", c.task COLLATE "C", c.run_at, c.id;
END $$;

-- Lanes, each with why nothing will take its ready jobs, if that is so. A pause is on purpose, and is no such reason.
CREATE OR REPLACE VIEW pgconsole.served_lanes AS
SELECT l.*,
    CASE
        WHEN l.ready <= 0
            OR l.queue IN (SELECT name FROM pgconsole.queues WHERE paused)
            OR l.task IN (SELECT task FROM pgconsole.paused_tasks WHERE queue IS NULL)
            OR (l.queue, l.task) IN (SELECT queue, task FROM pgconsole.paused_tasks WHERE queue IS NOT NULL)
            OR l.task IN (SELECT unnest(tasks) COLLATE "C" FROM pgconsole.worker_presence WHERE serving AND queues IS NULL)
            OR (l.queue, l.task) IN (
                SELECT q COLLATE "C", t COLLATE "C"
                FROM (SELECT DISTINCT queues, tasks FROM pgconsole.worker_presence WHERE serving) w,
                    unnest(w.queues) q, unnest(w.tasks) t
            )
            THEN NULL
        WHEN EXISTS (SELECT FROM pgconsole.worker_presence WHERE serving AND queues IS NULL)
            OR l.queue IN (SELECT unnest(queues) COLLATE "C" FROM pgconsole.worker_presence WHERE serving)
            THEN 'unknown_task'
        ELSE 'unserved_queue'
    END AS obstacle
FROM pgconsole.job_lanes l;

-- `expected` is the limit that the job has passed: its worker's lease, its timeout or its task's usual time.
-- Slow is ten times the task's 95th percentile, or an hour for a task with too few successes to tell.
CREATE OR REPLACE FUNCTION pgconsole.stuck_running_jobs()
RETURNS TABLE (kind text, job_id bigint, queue text, task text, seconds float8, worker_id bigint, worker text, expected float8)
LANGUAGE plpgsql STABLE ROWS 10 SET jit = off AS $$
DECLARE
    slow_after float8 := date_part('epoch', pgconsole.setting('slow_job_after')::interval);
BEGIN
    RETURN QUERY
    WITH running AS MATERIALIZED (
        SELECT j.*, pgconsole.seconds_between(j.started_at, statement_timestamp()) AS seconds
        FROM pgconsole.running_jobs() j
    ), usual AS MATERIALIZED (
        SELECT r.task, pgconsole.histogram_percentile(r.runs, 0.5) AS p50, pgconsole.histogram_percentile(r.runs, 0.95) AS p95
        FROM pgconsole.task_run_times r
        WHERE r.successes >= 5 AND r.task IN (SELECT j.task FROM running j WHERE j.seconds > slow_after)
    )
    SELECT why.kind, j.id, j.queue, j.task,
        coalesce(CASE why.kind WHEN 'lost' THEN w.silent_seconds END, j.seconds, 0), j.worker_id, coalesce(w.label, j.worker),
        CASE why.kind WHEN 'lost' THEN date_part('epoch', w.lease) WHEN 'timeout' THEN allowed.seconds ELSE u.p50 END
    FROM running j
    LEFT JOIN pgconsole.worker_presence w ON w.id = j.worker_id
    LEFT JOIN pgconsole.tasks t ON t.name = j.task
    LEFT JOIN usual u ON u.task = j.task,
    LATERAL (SELECT date_part('epoch', coalesce(j.timeout, t.timeout))) allowed (seconds),
    LATERAL (SELECT CASE
        WHEN w.lost IS NOT FALSE THEN 'lost'
        WHEN j.seconds > allowed.seconds THEN 'timeout'
        WHEN j.seconds > slow_after AND j.seconds > coalesce(10 * u.p95, allowed.seconds, 3600) THEN 'slow'
    END) why (kind)
    WHERE why.kind IS NOT NULL;
END $$;

-- A row for each stuck running job, and one for each lane whose ready jobs no worker will take.
CREATE OR REPLACE FUNCTION pgconsole.stuck_jobs()
RETURNS TABLE (
    kind text, job_id bigint, count bigint, queue text, task text, seconds float8, worker_id bigint, worker text,
    expected float8
)
LANGUAGE plpgsql STABLE SET jit = off SET enable_nestloop = off AS $$
BEGIN
    RETURN QUERY
    SELECT s.kind, s.job_id, 1::bigint, s.queue, s.task, s.seconds, s.worker_id, s.worker, s.expected
    FROM pgconsole.stuck_running_jobs() s ORDER BY s.kind <> 'lost', s.seconds DESC, s.job_id;
    RETURN QUERY
    WITH lanes AS MATERIALIZED (
        SELECT l.queue, l.task, l.ready, l.obstacle FROM pgconsole.served_lanes l WHERE l.obstacle IS NOT NULL
    )
    SELECT l.obstacle, o.id, l.ready, l.queue, l.task,
        greatest(pgconsole.seconds_between(o.run_at, statement_timestamp()), 0), NULL::bigint, NULL::text, NULL::float8
    FROM pgconsole.oldest_ready_jobs(ARRAY(SELECT x.queue FROM lanes x), ARRAY(SELECT x.task FROM lanes x)) o
    JOIN lanes l ON l.queue = o.queue AND l.task = o.task
    ORDER BY o.run_at, o.id;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.queue_overview()
RETURNS TABLE (
    name text, scheduled bigint, ready bigint, running bigint, succeeded bigint, failed bigint, cancelled bigint,
    stuck bigint, oldest_ready_seconds float8, paused boolean, paused_tasks text[], concurrency_limit integer,
    slots bigint, in_per_second float8, out_per_second float8, depth_trend bigint[]
)
LANGUAGE plpgsql STABLE SET jit = off SET enable_nestloop = off AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH lanes AS MATERIALIZED (
        SELECT * FROM pgconsole.served_lanes
    ), counts AS (
        SELECT queue, sum(scheduled) AS scheduled, sum(ready)::bigint AS ready, sum(running) AS running,
            sum(succeeded) AS succeeded, sum(failed) AS failed, sum(cancelled) AS cancelled,
            sum(ready) FILTER (WHERE obstacle IS NOT NULL) AS unserved
        FROM lanes GROUP BY 1
    ), oldest AS (
        SELECT queue COLLATE "C", min(run_at) AS run_at FROM pgconsole.oldest_ready_jobs(
            ARRAY(SELECT queue FROM lanes WHERE ready > 0), ARRAY(SELECT task FROM lanes WHERE ready > 0))
        GROUP BY 1
    ), overdue AS (
        SELECT queue COLLATE "C", count(*) AS jobs FROM pgconsole.stuck_running_jobs() GROUP BY 1
    ), unfolded AS (
        SELECT queue COLLATE "C", sum(pgconsole.rate_in(kind, delta, at)) AS entered,
            sum(pgconsole.rate_out(kind, delta, at)) AS finished
        FROM pgconsole.unfolded_ledger() WHERE kind IS NOT NULL GROUP BY 1
    ), staffed AS (
        SELECT queue COLLATE "C", sum(concurrency) AS slots
        FROM (SELECT DISTINCT id, concurrency, unnest(queues) AS queue FROM pgconsole.worker_presence WHERE serving) w
        GROUP BY 1
    ), held AS (
        SELECT queue, array_agg(task ORDER BY task) AS tasks FROM (
            SELECT queue, task FROM pgconsole.paused_tasks WHERE queue IS NOT NULL
            UNION
            SELECT queue, task FROM lanes WHERE task IN (SELECT task FROM pgconsole.paused_tasks WHERE queue IS NULL)
        ) p GROUP BY 1
    )
    SELECT queue, coalesce(c.scheduled, 0)::bigint, coalesce(c.ready, 0), coalesce(c.running, 0)::bigint,
        coalesce(c.succeeded, 0)::bigint, coalesce(c.failed, 0)::bigint, coalesce(c.cancelled, 0)::bigint,
        (coalesce(c.unserved, 0) + coalesce(overdue.jobs, 0))::bigint,
        CASE WHEN c.ready > 0 THEN greatest(pgconsole.seconds_between(oldest.run_at, statement_timestamp()), 0) END,
        coalesce(q.paused, false), coalesce(held.tasks, '{}'), q.concurrency_limit,
        coalesce(staffed.slots, 0)
            + (SELECT coalesce(sum(concurrency), 0) FROM pgconsole.worker_presence WHERE serving AND queues IS NULL),
        round(100 * (coalesce(t.in_per_second * pgconsole.faded(t.at), 0) + coalesce(u.entered, 0))) / 100,
        round(100 * (coalesce(t.out_per_second * pgconsole.faded(t.at), 0) + coalesce(u.finished, 0))) / 100,
        pgconsole.advance_trend(t.depths, pgconsole.periods_since(t.at), coalesce(c.ready, 0))
    FROM counts c
    FULL JOIN (
        SELECT name AS queue, paused, concurrency_limit FROM pgconsole.queues WHERE paused OR concurrency_limit IS NOT NULL
    ) q USING (queue)
    FULL JOIN staffed USING (queue)
    FULL JOIN held USING (queue)
    LEFT JOIN oldest USING (queue)
    LEFT JOIN overdue USING (queue)
    LEFT JOIN unfolded u USING (queue)
    LEFT JOIN pgconsole.queue_trends t USING (queue)
    ORDER BY queue;
END $$;

-- Lanes that hold failed jobs, or had a failed attempt in the last quarter of an hour; latest first.
CREATE OR REPLACE FUNCTION pgconsole.recent_failures()
RETURNS TABLE (
    queue text, task text, failed bigint, recent_attempts bigint, since timestamptz, last_seen timestamptz,
    seconds_ago float8, error_type text, message text, example_id bigint
)
LANGUAGE plpgsql STABLE SET jit = off SET enable_nestloop = off AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH failures AS (
        SELECT queue, task, CASE WHEN minute >= pgconsole.recent_since() THEN attempts ELSE 0 END AS attempts,
            first_at, last_at, error_type, error_message, job_id
        FROM pgconsole.job_failures
        UNION ALL
        SELECT queue, task, CASE WHEN at >= pgconsole.recent_since() THEN delta ELSE 0 END, at, at, error_type, detail, job_id
        FROM pgconsole.unfolded_ledger() WHERE kind IN ('failed', 'retrying')
    ), latest AS (
        SELECT DISTINCT ON (queue, task) queue, task, sum(attempts) OVER lane AS attempts, min(first_at) OVER lane AS first_at,
            last_at, error_type, error_message, job_id
        FROM failures WINDOW lane AS (PARTITION BY queue, task) ORDER BY queue, task, last_at DESC
    )
    SELECT queue, task, l.failed, coalesce(f.attempts, 0)::bigint, f.first_at, f.last_at,
        pgconsole.seconds_between(f.last_at, statement_timestamp()), f.error_type, f.error_message, f.job_id
    FROM pgconsole.job_lanes l LEFT JOIN latest f USING (queue, task)
    WHERE l.failed > 0 OR f.attempts > 0
    ORDER BY f.last_at DESC NULLS LAST, queue, task;
END $$;

CREATE OR REPLACE VIEW pgconsole.worker_overview AS
SELECT w.id, w.host, w.pid, w.label, w.queues, w.tasks, w.concurrency, coalesce(j.busy, 0) AS busy,
    w.silent_seconds AS heartbeat_seconds, w.lost,
    CASE WHEN w.lost AND j.busy > 0 THEN greatest(date_part('epoch', w.lease) - w.silent_seconds, 0) END AS returns_in_seconds,
    CASE
        WHEN w.lost THEN 'lost'
        WHEN w.command = 'restart' THEN 'restarting'
        WHEN w.command = 'drain' THEN 'draining'
        WHEN w.state = 'running' THEN 'live'
        ELSE w.state
    END AS state,
    w.started_at, pgconsole.seconds_between(w.started_at, statement_timestamp()) AS uptime_seconds, w.state = 'lost' AS rescued
FROM pgconsole.worker_presence w
LEFT JOIN (SELECT worker_id, count(*) AS busy FROM pgconsole.running_jobs() GROUP BY 1) j ON j.worker_id = w.id;
