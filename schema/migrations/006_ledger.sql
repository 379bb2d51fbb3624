-- Jobs are never counted. Triggers append what each statement changed to the ledger, and the sweep folds the
-- ledger into the tables below it. A count is its total plus the ledger's rows.
CREATE TABLE pgconsole.job_ledger (
    xid xid8 NOT NULL DEFAULT pg_current_xact_id(),
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- How many jobs entered the state; negative for those that left it.
    delta bigint NOT NULL,
    -- One of them.
    job_id bigint,
    -- NULL, all three, in news of a worker.
    queue text COLLATE "C",
    task text COLLATE "C",
    state text COLLATE "C",
    -- What the feed calls it. NULL for the other half of a move, which has a row of its own.
    kind text COLLATE "C",
    error_type text COLLATE "C",
    detail text,
    -- Seconds, for a sample of the jobs.
    waits real[],
    runs real[]
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = off);
CREATE INDEX job_ledger_by_transaction ON pgconsole.job_ledger (xid);

-- Transactions whose rows may still be in the ledger, so that no reader walks over folded rows awaiting vacuum.
CREATE TABLE pgconsole.job_ledger_horizon (
    next_xid xid8 NOT NULL,
    open_xids xid8[] NOT NULL,
    -- Differs from the row's xmin after a restore, when the ids above have lost their meaning.
    written_by xid8 NOT NULL,
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row)
);

-- The time slot in which the feed's doorbell last rang. A sequence is shared without locks or commits.
CREATE SEQUENCE pgconsole.job_events_bell;

CREATE TABLE pgconsole.job_totals (
    queue text COLLATE "C",
    task text COLLATE "C",
    scheduled bigint NOT NULL,
    ready bigint NOT NULL,
    running bigint NOT NULL,
    succeeded bigint NOT NULL,
    failed bigint NOT NULL,
    cancelled bigint NOT NULL,
    PRIMARY KEY (queue, task)
) WITH (fillfactor = 50);

-- The feed's past. Folds take turns, so ids are in commit order.
CREATE TABLE pgconsole.job_events (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at timestamptz NOT NULL,
    count bigint NOT NULL,
    job_id bigint,
    kind text COLLATE "C" NOT NULL,
    queue text COLLATE "C",
    task text COLLATE "C",
    error_type text COLLATE "C",
    detail text,
    -- Each transaction's share of the count, for a follower that saw some of them in the ledger. Kept briefly.
    xids xid8[],
    counts bigint[]
);
ALTER TABLE pgconsole.job_events ALTER xids SET STORAGE EXTERNAL;

-- Failed attempts by minute. Old minutes are merged into '-infinity', which stays while failed jobs do.
CREATE TABLE pgconsole.job_failures (
    queue text COLLATE "C",
    task text COLLATE "C",
    minute timestamptz,
    attempts bigint NOT NULL,
    first_at timestamptz NOT NULL,
    last_at timestamptz NOT NULL,
    job_id bigint,
    error_type text COLLATE "C",
    error_message text,
    PRIMARY KEY (queue, task, minute)
) WITH (fillfactor = 70);

-- How long a task's last thousand or so successes took.
CREATE TABLE pgconsole.task_run_times (
    task text COLLATE "C" PRIMARY KEY,
    runs real[] NOT NULL,
    successes real NOT NULL
) WITH (fillfactor = 50);

-- What a list of queues shows of the last minutes, as of `at`.
CREATE TABLE pgconsole.queue_trends (
    queue text COLLATE "C" PRIMARY KEY,
    at timestamptz NOT NULL,
    in_per_second float8 NOT NULL,
    out_per_second float8 NOT NULL,
    depths bigint[] NOT NULL
) WITH (fillfactor = 50);

CREATE TABLE pgconsole.job_history_steps (step interval PRIMARY KEY, kept interval NOT NULL);
INSERT INTO pgconsole.job_history_steps
VALUES ('2 seconds', '10 minutes'), ('30 seconds', '2 hours'), ('10 minutes', '48 hours');

-- Roll-ups. A period in which nothing happened has no row.
CREATE TABLE pgconsole.job_history (
    step interval,
    -- '' is every queue together.
    queue text COLLATE "C",
    at timestamptz,
    ready_delta bigint NOT NULL,
    enqueued bigint NOT NULL,
    succeeded bigint NOT NULL,
    failed bigint NOT NULL,
    retrying bigint NOT NULL,
    -- Histograms.
    waits real[],
    runs real[],
    PRIMARY KEY (step, queue, at)
) WITH (fillfactor = 80);
CREATE INDEX job_history_by_age ON pgconsole.job_history (step, at);

-- A page of any state, queue or task is a merge of runs of these. A hash costs an insert half of what three text
-- columns would. Retrying jobs have runs of their own; running jobs are few, and stay out so that a claim pays nothing.
CREATE INDEX jobs_listed ON pgconsole.jobs
    (hashtextextended(queue, hashtextextended(task, hashtextextended(state, (error_type IS NOT NULL)::integer))), id)
    WHERE state <> 'running';
CREATE INDEX finished_jobs_listed ON pgconsole.finished_jobs
    (hashtextextended(queue, hashtextextended(task, hashtextextended(state, 0))), id);

CREATE TABLE pgconsole.schedules (
    name text COLLATE "C" PRIMARY KEY CHECK (length(name) BETWEEN 1 AND 200),
    cron text NOT NULL,
    timezone text NOT NULL DEFAULT 'UTC',
    task text COLLATE "C" NOT NULL,
    payload jsonb NOT NULL DEFAULT '{}' CHECK (jsonb_typeof(payload) = 'object'),
    -- NULL leaves these to the task.
    queue text COLLATE "C",
    priority integer,
    -- False adds no job while the previous one is still live.
    overlap boolean NOT NULL DEFAULT true,
    -- Written in the application's code; only workers that have that code fire it.
    declared boolean NOT NULL DEFAULT false,
    paused boolean NOT NULL DEFAULT false,
    -- NULL has a worker fill it in.
    next_at timestamptz,
    last_at timestamptz,
    last_job_id bigint
);

INSERT INTO pgconsole.sweep_parts (name, every) VALUES ('ledger', '1 second'), ('job_history', '1 minute');
INSERT INTO pgconsole.settings (name, value, kind, description)
VALUES ('slow_job_after', '00:00:30', 'duration', 'How long a job must run before it can count as unusually slow');
