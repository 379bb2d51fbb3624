-- One row for each key under each limit. Times are epoch seconds, from pgconsole.limit_clock().
--
-- Between two renewals every algorithm is a straight line: at time t the key holds
-- least(capacity, tokens + (t - at) * refill). So most hits are one heap-only update, whichever the algorithm.
-- The columns carry no CHECK, which PostgreSQL would compile again for every hit.
CREATE UNLOGGED TABLE pgconsole.limit_keys (
    period interval,
    quota integer,
    burst integer,

    tokens float8,
    at float8,
    refill float8,
    capacity float8,
    -- The line holds until this time, and while the rules stay at this version.
    steady_until float8,
    rules_version bigint,

    -- Counts for `minute` and the four minutes before it. `heat` is a coarse upper bound of `hits`:
    -- an index on the count itself would end heap-only updates.
    hits bigint,
    denied bigint,
    heat bigint,
    minute integer,
    -- How many of the latest batch's hits were allowed, since RETURNING cannot see the row as it was.
    passed integer,

    key text COLLATE "C",
    policy text COLLATE "C",
    algorithm text COLLATE "C",
    -- When a window has given everything back.
    full_at float8,
    -- The action of the rule that applies, when it ends, and the quota and period in force.
    rule text,
    rule_ends float8,
    allowance integer,
    span float8,
    address inet,
    -- Counts of the four earlier minutes, latest first.
    past_hits bigint[],
    past_denied bigint[],
    -- A sliding window's log: when each entry ends, and its tokens. The last entry has all the rest.
    log_ends float8[],
    log_tokens float8[],
    -- The sweep sets this, and clears `minute`, for an idle key that is still owed tokens.
    keep_until float8,
    PRIMARY KEY (key, policy, period, quota, burst, algorithm)
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = off);
CREATE INDEX limit_keys_busiest ON pgconsole.limit_keys (minute, heat) WHERE minute IS NOT NULL;
CREATE INDEX limit_keys_kept ON pgconsole.limit_keys (keep_until) WHERE keep_until IS NOT NULL;

CREATE TABLE pgconsole.limit_rules (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- A key, an address or a network. NULL is every key, as a NULL policy is every policy.
    target text COLLATE "C",
    network cidr,
    policy text COLLATE "C",
    action text NOT NULL CHECK (action IN ('block', 'allow', 'rate')),
    quota integer CHECK (quota > 0),
    period interval CHECK (period > interval '0'),
    reason text NOT NULL DEFAULT '',
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    expires_at timestamptz,
    UNIQUE NULLS NOT DISTINCT (target, policy),
    CONSTRAINT only_a_rate_rule_has_a_rate
        CHECK (num_nonnulls(quota, period) = CASE action WHEN 'rate' THEN 2 ELSE 0 END)
);
CREATE INDEX limit_rules_network ON pgconsole.limit_rules USING spgist (network inet_ops) WHERE network IS NOT NULL;
CREATE INDEX limit_rules_expiry ON pgconsole.limit_rules (expires_at) WHERE expires_at IS NOT NULL;

-- Each change to the rules draws a number from the sequence and commits it here. A key that was renewed at the
-- sequence's latest number has seen every rule, and a sequence is far cheaper to read than a table.
CREATE SEQUENCE pgconsole.limit_rules_changes;
CREATE TABLE pgconsole.limit_rules_version (
    version bigint NOT NULL,
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row)
);
INSERT INTO pgconsole.limit_rules_version VALUES (nextval('pgconsole.limit_rules_changes'));

CREATE TABLE pgconsole.limit_history (
    minute timestamptz PRIMARY KEY,
    hits bigint NOT NULL,
    denied bigint NOT NULL
);

CREATE TYPE pgconsole.limit_decision AS (
    allowed boolean,
    remaining integer,
    retry_after float8,
    reset_after float8,
    capacity integer,
    rule text
);

INSERT INTO pgconsole.sweep_parts (name, every) VALUES ('limits', interval '15 seconds');
