CREATE TABLE pgconsole.schema_version (
    version integer NOT NULL,
    -- The oldest schema version that a client may have been built for. A breaking migration raises it.
    oldest_client integer NOT NULL,
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row)
);
INSERT INTO pgconsole.schema_version VALUES (1, 1);

CREATE TABLE pgconsole.settings (
    name text PRIMARY KEY,
    value text NOT NULL,
    kind text NOT NULL CHECK (kind IN ('duration', 'size', 'number')),
    description text NOT NULL
);

-- Each part of the sweep is a function pgconsole.sweep_<name>() that does one bounded batch.
CREATE TABLE pgconsole.sweep_parts (
    name text PRIMARY KEY,
    every interval NOT NULL,
    swept_at timestamptz NOT NULL DEFAULT now(),
    unfinished boolean NOT NULL DEFAULT false
);

CREATE TABLE pgconsole.audit_log (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- The actor is what the client says of itself; the role is what the server knows.
    actor text NOT NULL,
    role text NOT NULL DEFAULT session_user,
    action text NOT NULL,
    arguments jsonb NOT NULL,
    count bigint NOT NULL,
    -- False while a batched action runs, and for good if it died midway.
    finished boolean NOT NULL DEFAULT true
);
