-- Folding the ledger into totals, the feed's past and roll-ups; and reading the roll-ups.

-- A histogram of seconds has three bins to each doubling, from 0.1 ms up, and stores only the span that it uses.
CREATE OR REPLACE FUNCTION pgconsole.histogram_add_sample(bins real[], sample real[], jobs bigint) RETURNS real[]
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    seconds real;
    bin integer;
    weight real := jobs::real / cardinality(sample);
BEGIN
    FOREACH seconds IN ARRAY array_remove(sample, NULL) LOOP
        bin := floor(3 * ln(greatest(seconds * 10000::float8, 1)) / ln(2::float8));
        bins[bin] := coalesce(bins[bin], 0) + weight;
    END LOOP;
    RETURN bins;
END $$;

CREATE OR REPLACE AGGREGATE pgconsole.histogram(sample real[], jobs bigint) (
    SFUNC = pgconsole.histogram_add_sample, STYPE = real[], INITCOND = '{}'
);

CREATE OR REPLACE FUNCTION pgconsole.histogram_add(bins real[], more real[]) RETURNS real[]
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    FOR bin IN coalesce(array_lower(more, 1), 1) .. coalesce(array_upper(more, 1), 0) LOOP
        IF more[bin] IS NOT NULL THEN
            bins[bin] := coalesce(bins[bin], 0) + more[bin];
        END IF;
    END LOOP;
    RETURN bins;
END $$;

CREATE OR REPLACE AGGREGATE pgconsole.histogram_sum(real[]) (
    SFUNC = pgconsole.histogram_add, STYPE = real[], INITCOND = '{}'
);

CREATE OR REPLACE FUNCTION pgconsole.histogram_scale(bins real[], factor float8) RETURNS real[]
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    FOR bin IN coalesce(array_lower(bins, 1), 1) .. coalesce(array_upper(bins, 1), 0) LOOP
        bins[bin] := CASE WHEN bins[bin] * factor > 0.001 THEN bins[bin] * factor END;
    END LOOP;
    RETURN bins;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.histogram_percentile(bins real[], fraction float8) RETURNS float8
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    to_go float8 := fraction * (SELECT sum(weight) FROM unnest(bins) weight);
BEGIN
    FOR bin IN coalesce(array_lower(bins, 1), 1) .. coalesce(array_upper(bins, 1), 0) LOOP
        IF bins[bin] >= to_go THEN
            RETURN 2 ^ ((bin + to_go / bins[bin]) / 3) / 10000;
        END IF;
        to_go := to_go - coalesce(bins[bin], 0);
    END LOOP;
    RETURN NULL;
END $$;

-- The share of a rate measured at `at` that is left now. Rates are averages that fade over ten seconds.
CREATE OR REPLACE FUNCTION pgconsole.faded(at timestamptz) RETURNS float8 LANGUAGE sql STABLE AS $$
    SELECT exp(-least(greatest(date_part('epoch', statement_timestamp() - at), 0), 300) / 10)
$$;

-- A queue's trend is its ready count at the end of each of the last thirty periods of ten seconds.
CREATE OR REPLACE FUNCTION pgconsole.periods_since(at timestamptz) RETURNS integer LANGUAGE sql STABLE AS $$
    SELECT least(greatest(
        floor(date_part('epoch', statement_timestamp()) / 10) - floor(date_part('epoch', at) / 10), 0), 30)::integer
$$;

CREATE OR REPLACE FUNCTION pgconsole.advance_trend(depths bigint[], periods integer, depth bigint) RETURNS bigint[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN depths IS NULL THEN array_fill(0::bigint, '{29}')
        ELSE (depths || array_fill(depths[30], ARRAY[periods]))[periods + 1 : periods + 29] END || depth
$$;

-- How long a failed attempt counts as recent.
CREATE OR REPLACE FUNCTION pgconsole.recent_since() RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT date_bin('1 minute', statement_timestamp() - interval '15 minutes', 'epoch')
$$;

-- pgconsole.sweep lets one caller in at a time.
CREATE OR REPLACE FUNCTION pgconsole.sweep_ledger() RETURNS TABLE (action text, count bigint, more boolean)
LANGUAGE plpgsql SET work_mem = '32MB' SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    batch CONSTANT integer := 50000;
    -- Taken first: whatever it can see is among the rows found below.
    settled pg_snapshot := pg_current_snapshot();
    places tid[] := ARRAY(SELECT place FROM pgconsole.unfolded_ledger(batch));
    touched text[];
    entered float8[];
    finished float8[];
BEGIN
    IF places = '{}' THEN
        RETURN;
    END IF;
    WITH folded AS (
        DELETE FROM pgconsole.job_ledger WHERE ctid = ANY (places) RETURNING *
    ), merged AS MATERIALIZED (
        SELECT queue, task, state, kind, error_type, min(at) AS first_at, max(at) AS at, sum(delta)::bigint AS delta,
            max(job_id) AS job_id, max(detail COLLATE "C") AS detail,
            array_agg(xid) FILTER (WHERE kind IS NOT NULL) AS xids,
            array_agg(abs(delta)) FILTER (WHERE kind IS NOT NULL) AS counts,
            pgconsole.histogram(waits, delta) AS waits, pgconsole.histogram(runs, delta) AS runs
        FROM folded
        GROUP BY date_bin('1 second', at, 'epoch'), queue, task, state, kind, error_type,
            CASE WHEN queue IS NULL THEN detail END
    ), totals AS (
        INSERT INTO pgconsole.job_totals AS t
        SELECT queue, task,
            sum(delta * (state = 'scheduled')::int), sum(delta * (state = 'ready')::int),
            sum(delta * (state = 'running')::int), sum(delta * (state = 'succeeded')::int),
            sum(delta * (state = 'failed')::int), sum(delta * (state = 'cancelled')::int)
        FROM merged WHERE queue IS NOT NULL GROUP BY 1, 2
        ON CONFLICT (queue, task) DO UPDATE SET
            scheduled = t.scheduled + excluded.scheduled, ready = t.ready + excluded.ready,
            running = t.running + excluded.running, succeeded = t.succeeded + excluded.succeeded,
            failed = t.failed + excluded.failed, cancelled = t.cancelled + excluded.cancelled
    ), events AS (
        INSERT INTO pgconsole.job_events (at, count, job_id, kind, queue, task, error_type, detail, xids, counts)
        SELECT at, abs(delta), job_id, kind, queue, task, error_type, detail, xids, counts
        FROM merged WHERE kind IS NOT NULL ORDER BY at
    ), failures AS (
        INSERT INTO pgconsole.job_failures AS f
        SELECT queue, task, date_bin('1 minute', at, 'epoch'), sum(delta), min(first_at), max(at),
            (array_agg(job_id ORDER BY at DESC))[1], (array_agg(error_type ORDER BY at DESC))[1],
            (array_agg(detail ORDER BY at DESC))[1]
        FROM merged WHERE kind IN ('failed', 'retrying') GROUP BY 1, 2, 3
        ON CONFLICT (queue, task, minute) DO UPDATE SET
            attempts = f.attempts + excluded.attempts, last_at = greatest(f.last_at, excluded.last_at),
            job_id = excluded.job_id, error_type = excluded.error_type, error_message = excluded.error_message
    ), run_times AS (
        INSERT INTO pgconsole.task_run_times AS r
        SELECT task, pgconsole.histogram_sum(runs), sum(delta) FROM merged
        WHERE kind = 'succeeded' AND runs <> '{}' GROUP BY 1
        ON CONFLICT (task) DO UPDATE SET
            runs = pgconsole.histogram_add(
                pgconsole.histogram_scale(r.runs, least(1000 / r.successes, 1)), excluded.runs),
            successes = least(r.successes, 1000) + excluded.successes
    ), history AS (
        INSERT INTO pgconsole.job_history AS h
        SELECT s.step, coalesce(m.queue, ''), date_bin(s.step, m.at, 'epoch'),
            sum(delta * (state = 'ready')::int), coalesce(sum(delta) FILTER (WHERE kind IN ('enqueued', 'retried')), 0),
            coalesce(sum(delta) FILTER (WHERE kind = 'succeeded'), 0),
            coalesce(sum(delta) FILTER (WHERE kind = 'failed'), 0),
            coalesce(sum(delta) FILTER (WHERE kind = 'retrying'), 0),
            pgconsole.histogram_sum(waits) FILTER (WHERE waits <> '{}'),
            pgconsole.histogram_sum(runs) FILTER (WHERE runs <> '{}')
        FROM merged m, pgconsole.job_history_steps s
        WHERE m.queue <> '' AND m.at > statement_timestamp() - s.kept
        GROUP BY s.step, 3, ROLLUP (m.queue)
        ON CONFLICT (step, queue, at) DO UPDATE SET
            ready_delta = h.ready_delta + excluded.ready_delta, enqueued = h.enqueued + excluded.enqueued,
            succeeded = h.succeeded + excluded.succeeded, failed = h.failed + excluded.failed,
            retrying = h.retrying + excluded.retrying, waits = pgconsole.histogram_add(h.waits, excluded.waits),
            runs = pgconsole.histogram_add(h.runs, excluded.runs)
    )
    SELECT array_agg(queue), array_agg(f.entered), array_agg(f.finished) INTO touched, entered, finished
    FROM (
        SELECT queue, sum(pgconsole.rate_in(kind, delta, at)) AS entered,
            sum(pgconsole.rate_out(kind, delta, at)) AS finished
        FROM merged WHERE queue IS NOT NULL GROUP BY 1
    ) f;

    INSERT INTO pgconsole.queue_trends AS t
    SELECT f.queue, statement_timestamp(), f.entered, f.finished, pgconsole.advance_trend(NULL, 0,
        (SELECT sum(ready)::bigint FROM pgconsole.job_totals WHERE queue = f.queue COLLATE "C"))
    FROM unnest(touched, entered, finished) f (queue, entered, finished)
    ON CONFLICT (queue) DO UPDATE SET
        at = excluded.at,
        in_per_second = round((t.in_per_second * pgconsole.faded(t.at) + excluded.in_per_second)::numeric, 6),
        out_per_second = round((t.out_per_second * pgconsole.faded(t.at) + excluded.out_per_second)::numeric, 6),
        depths = pgconsole.advance_trend(t.depths, pgconsole.periods_since(t.at), excluded.depths[30]);

    DELETE FROM pgconsole.job_events WHERE id <= (SELECT max(id) - 10000 FROM pgconsole.job_events);

    IF cardinality(places) = batch THEN
        RETURN QUERY SELECT 'ledger rows folded', batch::bigint, true;
        RETURN;
    END IF;
    -- This transaction counts as open: it may yet change jobs.
    INSERT INTO pgconsole.job_ledger_horizon
    SELECT pg_snapshot_xmax(settled),
        ARRAY(SELECT x FROM (SELECT pg_snapshot_xip(settled) UNION SELECT pg_current_xact_id()) open (x)
            WHERE x < pg_snapshot_xmax(settled)),
        pg_current_xact_id()
    ON CONFLICT (only_row) DO UPDATE
    SET next_xid = excluded.next_xid, open_xids = excluded.open_xids, written_by = excluded.written_by;
END $$;

-- What a ledger row adds to its queue's rates, as of now.
CREATE OR REPLACE FUNCTION pgconsole.rate_in(kind text, jobs bigint, at timestamptz) RETURNS float8
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN kind IN ('enqueued', 'retried') THEN jobs * pgconsole.faded(at) / 10 ELSE 0 END
$$;

CREATE OR REPLACE FUNCTION pgconsole.rate_out(kind text, jobs bigint, at timestamptz) RETURNS float8
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN kind IN ('succeeded', 'failed') THEN jobs * pgconsole.faded(at) / 10 ELSE 0 END
$$;

-- Forgets old roll-ups, and queues and tasks that have had no job for an hour.
CREATE OR REPLACE FUNCTION pgconsole.sweep_job_history() RETURNS TABLE (action text, count bigint, more boolean)
LANGUAGE plpgsql AS $$
BEGIN
    -- Keeps the fold out: it writes the same rows, in another order.
    PERFORM FROM pgconsole.sweep_parts WHERE name = 'ledger' FOR UPDATE;

    WITH old AS (
        DELETE FROM pgconsole.job_failures WHERE minute > '-infinity' AND minute < pgconsole.recent_since() RETURNING *
    )
    INSERT INTO pgconsole.job_failures AS f
    SELECT DISTINCT ON (queue, task) queue, task, '-infinity', 0, min(first_at) OVER (PARTITION BY queue, task),
        last_at, job_id, error_type, error_message
    FROM old ORDER BY queue, task, last_at DESC
    ON CONFLICT (queue, task, minute) DO UPDATE SET last_at = excluded.last_at, job_id = excluded.job_id,
        error_type = excluded.error_type, error_message = excluded.error_message;
    DELETE FROM pgconsole.job_failures f WHERE minute = '-infinity'
        AND NOT EXISTS (SELECT FROM pgconsole.job_totals t WHERE (t.queue, t.task) = (f.queue, f.task) AND t.failed > 0);

    DELETE FROM pgconsole.queue_trends WHERE at < statement_timestamp() - interval '1 hour' AND depths[30] = 0;
    DELETE FROM pgconsole.job_totals t
    WHERE (scheduled, ready, running, succeeded, failed, cancelled) = (0, 0, 0, 0, 0, 0)
        AND NOT EXISTS (SELECT FROM pgconsole.queue_trends q WHERE q.queue = t.queue);
    DELETE FROM pgconsole.task_run_times r WHERE NOT EXISTS (SELECT FROM pgconsole.job_totals t WHERE t.task = r.task);
    -- At thousands of commits a second these lists are large. A follower that is away for longer may see a few twice.
    UPDATE pgconsole.job_events SET xids = NULL, counts = NULL
    WHERE at < statement_timestamp() - interval '2 minutes' AND pg_column_size(xids) > 500;
    DELETE FROM pgconsole.job_events
    WHERE id IN (SELECT id FROM pgconsole.job_events ORDER BY id LIMIT 1000) AND at < statement_timestamp() - interval '1 day'
        AND id < (SELECT max(id) FROM pgconsole.job_events);

    DELETE FROM pgconsole.job_history WHERE ctid = ANY (ARRAY(
        SELECT h.ctid FROM pgconsole.job_history_steps s
        JOIN pgconsole.job_history h ON h.step = s.step AND h.at < statement_timestamp() - s.kept LIMIT 20000
    ));
    GET DIAGNOSTICS count = ROW_COUNT;
    RETURN QUERY SELECT 'old roll-ups deleted', count, true WHERE count = 20000;
END $$;

-- The last `span` in evenly spaced periods, oldest first; the last is still under way. A period is a whole number
-- of stored steps, so there are fewer than `points` where the steps are too coarse.
CREATE OR REPLACE FUNCTION pgconsole.queue_history(span interval, points integer DEFAULT 60, only_queue text DEFAULT NULL)
RETURNS TABLE (
    at timestamptz, seconds float8, depth bigint, enqueued bigint, succeeded bigint, failed bigint, retrying bigint,
    wait_p50 float8, wait_p95 float8, run_p50 float8, run_p95 float8
)
LANGUAGE plpgsql STABLE SET jit = off AS $$
#variable_conflict use_column
DECLARE
    stored interval;
    period interval;
    last_at timestamptz;
    ready_now bigint := (
        SELECT coalesce(sum(ready), 0) FROM pgconsole.job_lanes WHERE only_queue IS NULL OR queue = only_queue
    );
BEGIN
    IF (points BETWEEN 1 AND 1000 AND span > interval '0') IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'history takes a span above zero, and from 1 to 1,000 points';
    END IF;
    SELECT min(s.step) INTO stored FROM pgconsole.job_history_steps s WHERE s.kept >= span;
    IF stored IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('history goes back %s hours at most',
            (SELECT date_part('epoch', max(s.kept)) / 3600 FROM pgconsole.job_history_steps s));
    END IF;
    seconds := date_part('epoch', stored) * ceil(date_part('epoch', span) / points / date_part('epoch', stored));
    period := make_interval(secs => seconds);
    points := ceil(date_part('epoch', span) / seconds);
    last_at := date_bin(period, statement_timestamp(), 'epoch');
    RETURN QUERY
    WITH changes AS (
        SELECT h.at, ready_delta, enqueued, succeeded, failed, retrying, waits, runs FROM pgconsole.job_history h
        WHERE h.step = stored AND h.queue = coalesce(only_queue, '') COLLATE "C"
            AND h.at >= last_at - period * (points - 1)
        UNION ALL
        SELECT l.at, sum(delta) FILTER (WHERE state = 'ready'), sum(delta) FILTER (WHERE kind IN ('enqueued', 'retried')),
            sum(delta) FILTER (WHERE kind = 'succeeded'), sum(delta) FILTER (WHERE kind = 'failed'),
            sum(delta) FILTER (WHERE kind = 'retrying'), NULL, NULL
        FROM (SELECT date_bin(stored, u.at, 'epoch') AS at, delta, state, kind FROM pgconsole.unfolded_ledger() u
            WHERE only_queue IS NULL OR u.queue = only_queue) l
        GROUP BY l.at
    ), periods AS (
        SELECT least(date_bin(period, c.at, 'epoch'), last_at) AS at, sum(ready_delta) AS ready_delta,
            sum(enqueued) AS enqueued, sum(succeeded) AS succeeded, sum(failed) AS failed, sum(retrying) AS retrying,
            pgconsole.histogram_sum(waits) AS waits, pgconsole.histogram_sum(runs) AS runs
        FROM changes c GROUP BY 1
    )
    SELECT g.at, date_part('epoch', period),
        greatest(ready_now - coalesce(sum(p.ready_delta) OVER later, 0), 0)::bigint,
        coalesce(p.enqueued, 0)::bigint, coalesce(p.succeeded, 0)::bigint, coalesce(p.failed, 0)::bigint,
        coalesce(p.retrying, 0)::bigint,
        pgconsole.histogram_percentile(p.waits, 0.5), pgconsole.histogram_percentile(p.waits, 0.95),
        pgconsole.histogram_percentile(p.runs, 0.5), pgconsole.histogram_percentile(p.runs, 0.95)
    FROM generate_series(last_at - period * (points - 1), last_at, period) g (at)
    LEFT JOIN periods p USING (at)
    WINDOW later AS (ORDER BY g.at DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    ORDER BY g.at;
END $$;
