-- PostgreSQL does not say since when a table has been due for vacuum or an index has gone unread, so the sweep notes it.
CREATE TABLE pgconsole.health_watch (
    kind text NOT NULL CHECK (kind IN ('vacuum due', 'index unread')),
    name text NOT NULL,
    since timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (kind, name)
);

-- PostgreSQL's counters over the last hour, so that shares of the work are recent ones.
CREATE TABLE pgconsole.health_samples (
    at timestamptz,
    part text,
    writes bigint NOT NULL,
    pages bigint NOT NULL,
    pages_hit bigint NOT NULL,
    PRIMARY KEY (at, part)
);

-- What `pgconsole grant` gave, so that init can extend it to new tables and functions.
CREATE TABLE pgconsole.role_grants (
    role text PRIMARY KEY,
    level text NOT NULL CHECK (level IN ('viewer', 'app', 'operator'))
);

CREATE INDEX audit_log_at ON pgconsole.audit_log (at);

INSERT INTO pgconsole.sweep_parts (name, every) VALUES ('health', interval '1 minute'), ('headroom', interval '5 minutes');

INSERT INTO pgconsole.settings (name, value, kind, description) VALUES
    ('audit_retention', '365 days', 'duration', 'How long the audit log is kept'),
    ('health_queue_wait', '00:01:00', 'duration', 'A queue whose oldest ready job has waited this long has a backlog'),
    ('health_lock_wait', '00:00:10', 'duration', 'A wait for a lock that lasts this long is a problem'),
    ('health_transaction_age', '00:05:00', 'duration', 'A transaction this old is reported for holding vacuum back'),
    ('health_transaction_lag', '1000000', 'number', 'Holding vacuum back by this many transactions is a problem'),
    ('health_vacuum_delay', '00:15:00', 'duration', 'Autovacuum is late once a table has been due for this long'),
    ('health_unused_index_age', '7 days', 'duration', 'An index over 8 MB is reported once unread for this long');
