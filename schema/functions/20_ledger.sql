-- Writing and reading the ledger. The triggers run once a statement on the queue's hot path: each writes once.

-- A notifying commit cannot share a disk flush with another, so the bell rings at most once in 40 ms.
-- Listeners look again shortly after it, for what committed in silence.
CREATE OR REPLACE FUNCTION pgconsole.ring_job_events() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    slot bigint := date_part('epoch', clock_timestamp()) * 25;
BEGIN
    IF slot = pg_sequence_last_value('pgconsole.job_events_bell') THEN
        RETURN false;
    END IF;
    PERFORM setval('pgconsole.job_events_bell', slot), pg_notify('pgconsole_events', '');
    RETURN true;
END $$;

-- Unlike subtraction, it accepts infinity.
CREATE OR REPLACE FUNCTION pgconsole.seconds_between(earlier timestamptz, later timestamptz) RETURNS float8
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT CASE WHEN isfinite(earlier) AND isfinite(later) THEN date_part('epoch', later - earlier) END
$$;

CREATE OR REPLACE FUNCTION pgconsole.record_added_jobs() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    rang boolean;
BEGIN
    -- For a single job, setting up the grouping would be a fifth of this trigger's time.
    PERFORM FROM added OFFSET 1 LIMIT 1;
    IF FOUND THEN
        INSERT INTO pgconsole.job_ledger (queue, task, state, kind, delta, job_id)
        SELECT queue, task, state, CASE WHEN min(attempt) > 0 THEN 'retried' ELSE 'enqueued' END, count(*), max(id)
        FROM added GROUP BY queue, task, state;
    ELSE
        INSERT INTO pgconsole.job_ledger (queue, task, state, kind, delta, job_id)
        SELECT queue, task, state, CASE WHEN attempt > 0 THEN 'retried' ELSE 'enqueued' END, 1, id FROM added;
    END IF;
    rang := FOUND AND pgconsole.ring_job_events();
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.record_finished_jobs() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    sampled float8 := 32.0::float8 / greatest((SELECT count(*) FROM added), 1);
    rang boolean;
BEGIN
    INSERT INTO pgconsole.job_ledger (queue, task, state, kind, error_type, detail, delta, job_id, waits, runs)
    SELECT queue, task, state, state, CASE state WHEN 'failed' THEN error_type END,
        max(left(error_message, 300) COLLATE "C") FILTER (WHERE state = 'failed'), count(*), max(id),
        array_agg(pgconsole.seconds_between(run_at, started_at)::real) FILTER (WHERE random() < sampled),
        array_agg(pgconsole.seconds_between(started_at, finished_at)::real) FILTER (WHERE random() < sampled)
    FROM added GROUP BY 1, 2, 3, 5;
    rang := FOUND AND pgconsole.ring_job_events();
    RETURN NULL;
END $$;

-- Old rows count against new ones, with no join: an update that changes no state leaves nothing behind.
CREATE OR REPLACE FUNCTION pgconsole.record_changed_jobs() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    rang boolean;
BEGIN
    INSERT INTO pgconsole.job_ledger (queue, task, state, kind, error_type, detail, delta, job_id)
    SELECT queue, task, state,
        CASE
            WHEN sum(delta) < 0 THEN NULL
            WHEN state = 'running' THEN 'started'
            WHEN error_type IS NOT NULL AND state IN ('scheduled', 'ready') THEN 'retrying'
            ELSE state
        END,
        error_type, max(left(error_message, 300) COLLATE "C") FILTER (WHERE error_type IS NOT NULL), sum(delta), max(id)
    FROM (
        SELECT queue, task, state, CASE WHEN error_at >= now() THEN error_type END, error_message, 1, id FROM added
        UNION ALL
        SELECT queue, task, state, CASE WHEN error_at >= now() THEN error_type END, NULL, -1, NULL FROM removed
    ) change (queue, task, state, error_type, error_message, delta, id)
    GROUP BY queue, task, state, error_type HAVING sum(delta) <> 0;
    rang := FOUND AND pgconsole.ring_job_events();
    RETURN NULL;
END $$;

-- A job that is still to be found has only moved to the other table, whose trigger tells of it.
CREATE OR REPLACE FUNCTION pgconsole.announce_removal(job_id bigint) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    IF EXISTS (SELECT FROM pgconsole.all_jobs WHERE id = job_id) THEN
        RETURN NULL;
    END IF;
    PERFORM pgconsole.ring_job_events();
    RETURN 'deleted';
END $$;

-- A running job is taken to have finished: looking would slow every completion.
CREATE OR REPLACE FUNCTION pgconsole.record_removed_jobs() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    INSERT INTO pgconsole.job_ledger (queue, task, state, kind, delta, job_id)
    SELECT queue, task, state, CASE WHEN state <> 'running' THEN pgconsole.announce_removal(max(id)) END, -count(*), max(id)
    FROM removed GROUP BY queue, task, state;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.require_read_committed(what text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        RAISE invalid_transaction_state USING
            MESSAGE = format('%s would miscount jobs that this transaction cannot see', what),
            HINT = 'run it after BEGIN ISOLATION LEVEL READ COMMITTED';
    END IF;
END $$;

-- The trigger's arguments are the states that the table holds.
CREATE OR REPLACE FUNCTION pgconsole.record_truncated_jobs() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgconsole.require_read_committed('TRUNCATE');
    INSERT INTO pgconsole.job_ledger (queue, task, state, kind, delta)
    SELECT queue, task, state, 'deleted', -jobs FROM pgconsole.job_counts WHERE state = ANY (TG_ARGV);
    PERFORM pgconsole.ring_job_events();
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.record_worker_news() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_OP = 'DELETE' AND OLD.state = 'lost' OR TG_OP = 'UPDATE' AND OLD.state = NEW.state THEN
        RETURN NULL;
    END IF;
    INSERT INTO pgconsole.job_ledger (kind, delta, detail)
    VALUES (
        CASE TG_OP WHEN 'DELETE' THEN 'stopped' ELSE replace(NEW.state, 'running', 'joined') END, 1,
        format('worker %s:%s', coalesce(NEW.host, OLD.host), coalesce(NEW.pid, OLD.pid))
    );
    PERFORM pgconsole.ring_job_events();
    RETURN NULL;
END $$;

DO $$
DECLARE
    t record;
BEGIN
    FOR t IN
        SELECT * FROM (VALUES
            ('jobs', 'insert', 'REFERENCING NEW TABLE added', 'record_added_jobs()'),
            ('finished_jobs', 'insert', 'REFERENCING NEW TABLE added', 'record_finished_jobs()'),
            ('jobs', 'update', 'REFERENCING OLD TABLE removed NEW TABLE added', 'record_changed_jobs()'),
            ('finished_jobs', 'update', 'REFERENCING OLD TABLE removed NEW TABLE added', 'record_changed_jobs()'),
            ('jobs', 'delete', 'REFERENCING OLD TABLE removed', 'record_removed_jobs()'),
            ('finished_jobs', 'delete', 'REFERENCING OLD TABLE removed', 'record_removed_jobs()'),
            ('jobs', 'truncate', '', 'record_truncated_jobs(scheduled, ready, running)'),
            ('finished_jobs', 'truncate', '', 'record_truncated_jobs(succeeded, failed, cancelled)'),
            ('workers', 'insert', 'FOR EACH ROW', 'record_worker_news()'),
            ('workers', 'update of state', 'FOR EACH ROW', 'record_worker_news()'),
            ('workers', 'delete', 'FOR EACH ROW', 'record_worker_news()')
        ) triggers (target, event, clause, call)
    LOOP
        CALL pgconsole.ensure_trigger(
            ('pgconsole.' || t.target)::regclass, 'ledger_' || split_part(t.event, ' ', 1),
            format('CREATE TRIGGER ledger_%s AFTER %s ON pgconsole.%I %s EXECUTE FUNCTION pgconsole.%s',
                split_part(t.event, ' ', 1), t.event, t.target, t.clause, t.call));
    END LOOP;
END $$;

-- The ledger's rows, found without visiting those that were folded. It may leave out what a snapshot has `seen`.
CREATE OR REPLACE FUNCTION pgconsole.unfolded_ledger(most bigint DEFAULT NULL, seen pg_snapshot DEFAULT NULL)
RETURNS TABLE (
    place tid, xid xid8, at timestamptz, delta bigint, job_id bigint, queue text, task text, state text, kind text,
    error_type text, detail text
)
LANGUAGE plpgsql STABLE ROWS 100
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    first_new xid8;
    still_open xid8[];
BEGIN
    SELECT h.next_xid, h.open_xids INTO first_new, still_open
    FROM pgconsole.job_ledger_horizon h WHERE h.xmin = h.written_by::xid;
    first_new := coalesce(first_new, '0');
    IF pg_snapshot_xmax(seen) > first_new THEN
        first_new := pg_snapshot_xmax(seen);
        still_open := ARRAY(SELECT pg_snapshot_xip(seen));
    END IF;
    RETURN QUERY
    SELECT l.ctid, l.xid, l.at, l.delta, l.job_id, l.queue, l.task, l.state, l.kind, l.error_type, l.detail
    FROM pgconsole.job_ledger l WHERE l.xid = ANY (still_open)
    UNION ALL
    SELECT l.ctid, l.xid, l.at, l.delta, l.job_id, l.queue, l.task, l.state, l.kind, l.error_type, l.detail
    FROM pgconsole.job_ledger l WHERE l.xid >= first_new
    LIMIT most;
END $$;

-- A lane is one task in one queue. Its counts are exact.
CREATE OR REPLACE VIEW pgconsole.job_lanes AS
SELECT coalesce(t.queue, l.queue) AS queue, coalesce(t.task, l.task) AS task,
    coalesce(t.scheduled, 0) + coalesce(l.scheduled, 0) AS scheduled,
    coalesce(t.ready, 0) + coalesce(l.ready, 0) AS ready,
    coalesce(t.running, 0) + coalesce(l.running, 0) AS running,
    coalesce(t.succeeded, 0) + coalesce(l.succeeded, 0) AS succeeded,
    coalesce(t.failed, 0) + coalesce(l.failed, 0) AS failed,
    coalesce(t.cancelled, 0) + coalesce(l.cancelled, 0) AS cancelled
FROM pgconsole.job_totals t
FULL JOIN (
    SELECT queue COLLATE "C", task COLLATE "C",
        sum(delta) FILTER (WHERE state = 'scheduled')::bigint AS scheduled,
        sum(delta) FILTER (WHERE state = 'ready')::bigint AS ready,
        sum(delta) FILTER (WHERE state = 'running')::bigint AS running,
        sum(delta) FILTER (WHERE state = 'succeeded')::bigint AS succeeded,
        sum(delta) FILTER (WHERE state = 'failed')::bigint AS failed,
        sum(delta) FILTER (WHERE state = 'cancelled')::bigint AS cancelled
    FROM pgconsole.unfolded_ledger() WHERE state IS NOT NULL GROUP BY 1, 2
) l ON (l.queue, l.task) = (t.queue, t.task);

CREATE OR REPLACE VIEW pgconsole.job_counts AS
SELECT l.queue, l.task, s.state, s.jobs
FROM pgconsole.job_lanes l, LATERAL (VALUES
    ('scheduled', l.scheduled), ('ready', l.ready), ('running', l.running),
    ('succeeded', l.succeeded), ('failed', l.failed), ('cancelled', l.cancelled)
) s (state, jobs)
WHERE s.jobs <> 0;

-- Repairs the counts after jobs were written with triggers off, and says by how many they were wrong.
-- It reads every job, and blocks no worker.
CREATE OR REPLACE FUNCTION pgconsole.recount_jobs() RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wrong bigint;
BEGIN
    PERFORM pgconsole.require_read_committed('a recount');
    PERFORM pg_advisory_xact_lock(hashtextextended('pgconsole.recount_jobs', 0));
    WITH corrections AS (
        INSERT INTO pgconsole.job_ledger (queue, task, state, delta)
        SELECT queue, task, state, sum(jobs)
        FROM (
            SELECT queue, task, state, count(*) AS jobs FROM pgconsole.all_jobs GROUP BY 1, 2, 3
            UNION ALL
            SELECT queue, task, state, -jobs FROM pgconsole.job_counts
        ) both_ways
        GROUP BY 1, 2, 3 HAVING sum(jobs) <> 0
        RETURNING delta
    )
    SELECT coalesce(sum(abs(delta)), 0) INTO wrong FROM corrections;
    RETURN wrong;
END $$;

-- The newest `most` events after a position, oldest first, each with the position that follows them all. With no
-- news, one row holds that position alone. Transactions commit out of order, so a position is a snapshot, along
-- with the last folded event. A standby's snapshots omit open transactions: there, only folded events are read.
CREATE OR REPLACE FUNCTION pgconsole.job_feed(after text DEFAULT NULL, most integer DEFAULT 200)
RETURNS TABLE (
    next_position text, at timestamptz, kind text, count bigint, queue text, task text, job_id bigint, detail text
)
LANGUAGE plpgsql STABLE SET jit = off SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    newest bigint := coalesce((SELECT max(e.id) FROM pgconsole.job_events e), 0);
    seen_id bigint := coalesce(split_part(after, '/', 1)::bigint, 0);
    seen pg_snapshot := coalesce(split_part(after, '/', 2), '1:1:');
    standby boolean := pg_is_in_recovery();
    present pg_snapshot := pg_current_snapshot();
BEGIN
    -- A position from the future was taken before a restore or a failover.
    IF seen_id > newest OR pg_snapshot_xmax(seen) > pg_snapshot_xmax(present) THEN
        seen_id := least(seen_id, newest);
        seen := '1:1:';
    END IF;
    next_position := newest || '/' || CASE WHEN standby THEN seen ELSE present END;
    RETURN QUERY
    WITH news AS (
        SELECT e.at, e.kind, e.queue, e.task, e.job_id, e.error_type, e.detail,
            CASE WHEN after IS NULL OR e.xids IS NULL THEN e.count ELSE (
                SELECT sum(share.jobs)::bigint FROM unnest(e.xids, e.counts) share (xid, jobs)
                WHERE NOT pg_visible_in_snapshot(share.xid, seen)
            ) END AS jobs
        FROM (SELECT * FROM pgconsole.job_events WHERE id > seen_id ORDER BY id DESC LIMIT most * 4) e
        UNION ALL
        SELECT max(l.at), l.kind, l.queue, l.task, max(l.job_id), l.error_type, max(l.detail), sum(abs(l.delta))::bigint
        FROM pgconsole.unfolded_ledger(seen => seen) l
        WHERE NOT standby AND l.kind IS NOT NULL AND NOT pg_visible_in_snapshot(l.xid, seen)
            AND (after IS NULL OR pg_visible_in_snapshot(l.xid, present))
        GROUP BY date_trunc('second', l.at), l.kind, l.queue, l.task, l.error_type,
            CASE WHEN l.queue IS NULL THEN l.detail END
    ), chosen AS (
        -- When there is too much to tell, trouble goes first.
        SELECT * FROM news WHERE jobs > 0
        ORDER BY after IS NOT NULL AND kind IN ('failed', 'retrying', 'lost') DESC, at DESC LIMIT most
    )
    SELECT next_position, at, kind COLLATE "default", jobs, queue COLLATE "default", task COLLATE "default", job_id,
        nullif(concat_ws(': ', error_type, nullif(detail, '')), '') COLLATE "default"
    FROM chosen ORDER BY at;
    IF NOT FOUND THEN
        RETURN NEXT;
    END IF;
END $$;
