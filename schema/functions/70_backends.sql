-- PostgreSQL keeps the text of CREATE ROLE and its kin as it was typed.
CREATE OR REPLACE FUNCTION pgconsole.without_passwords(statement text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT pg_catalog.regexp_replace(statement, $re$(password\s*=?\s*e?')(?:[^']|'')*$re$, $to$\1***$to$, 'gi')
$$;

-- Every session that serves a client or a standby, and autovacuum's, except the caller's own.
-- Without pg_read_all_stats, PostgreSQL hides the state, times and statement of other roles' sessions.
CREATE OR REPLACE FUNCTION pgconsole.backends() RETURNS TABLE (
    pid integer, role text, database text, application text, client text, kind text, state text, waiting_for text,
    query text, transaction_seconds float8, state_seconds float8, lock text, lock_seconds float8, blocked_by integer[],
    vacuum_lag integer, here boolean, hidden boolean, seen_at timestamptz
) LANGUAGE sql SET jit = off SET search_path = pg_catalog, pg_temp AS $$
    WITH waits AS MATERIALIZED (
        -- A parallel worker waits on behalf of its leader.
        SELECT DISTINCT ON (1) coalesce(a.leader_pid, l.pid) AS pid, l.waitstart,
            CASE
                WHEN l.locktype IN ('transactionid', 'tuple') THEN 'a row'
                WHEN l.locktype = 'virtualxid' THEN 'the end of a transaction'
                WHEN l.locktype = 'advisory' THEN 'an advisory lock'
                WHEN l.locktype = 'relation' AND a.datname = current_database() THEN l.relation::regclass::text
                ELSE 'a lock of type ' || l.locktype
            END AS lock
        FROM pg_locks l JOIN pg_stat_activity a USING (pid)
        WHERE NOT l.granted
        ORDER BY 1, 2
    ), writers (xid) AS MATERIALIZED (
        SELECT backend_xid FROM pg_stat_activity WHERE backend_xid IS NOT NULL
        UNION ALL
        SELECT transaction FROM pg_prepared_xacts
    )
    SELECT a.pid, a.usename::text, a.datname::text, a.application_name, host(a.client_addr), a.backend_type, a.state,
        a.wait_event_type || ': ' || a.wait_event,
        CASE WHEN a.backend_start IS NOT NULL THEN pgconsole.without_passwords(a.query) END,
        extract(epoch FROM statement_timestamp() - a.xact_start)::float8,
        extract(epoch FROM statement_timestamp() - a.state_change)::float8,
        w.lock, extract(epoch FROM statement_timestamp() - w.waitstart)::float8,
        CASE WHEN w.pid IS NULL THEN '{}' ELSE ARRAY(SELECT DISTINCT unnest(pg_blocking_pids(a.pid)) ORDER BY 1) END,
        -- A snapshot counts in its own database only. Even the newest reaches back to the oldest open writer in any
        -- database, so that much of the lag is put down to the writer.
        CASE WHEN a.pid NOT IN (SELECT v.pid FROM pg_stat_progress_vacuum v) THEN greatest(
            age(a.backend_xid),
            CASE WHEN (a.datname IS NULL OR a.datname = current_database()) AND a.backend_xmin NOT IN (TABLE writers)
                THEN age(a.backend_xmin) END
        ) END,
        a.datname IS NOT DISTINCT FROM current_database(), a.backend_start IS NULL, statement_timestamp()
    FROM pg_stat_activity a LEFT JOIN waits w USING (pid)
    WHERE a.pid <> pg_backend_pid() AND a.leader_pid IS NULL AND (a.datid IS NOT NULL OR a.backend_xmin IS NOT NULL)
$$;

-- Cancels a session's statement, or ends the session. `seen_at` is when the caller looked at it: process ids are
-- reused and pooled sessions change hands, so whatever began after that is left alone.
CREATE OR REPLACE FUNCTION pgconsole.signal_backend(pid integer, terminate boolean, seen_at timestamptz DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target record;
    grants constant text := format('an administrator can run: GRANT pg_read_all_stats, pg_signal_backend TO %I', current_user);
BEGIN
    PERFORM pg_stat_clear_snapshot();
    SELECT * INTO target FROM pg_stat_activity a WHERE a.pid = signal_backend.pid AND a.pid <> pg_backend_pid();
    IF NOT FOUND THEN
        RAISE no_data_found USING MESSAGE = format('there is no backend %s; it may have ended by itself', pid);
    ELSIF target.backend_start IS NULL THEN
        RAISE insufficient_privilege USING MESSAGE = format('backend %s belongs to another role', pid), HINT = grants;
    ELSIF target.backend_start > seen_at THEN
        RAISE no_data_found USING MESSAGE = format('backend %s has ended and its id is in use again; nothing changed', pid);
    ELSIF coalesce(target.xact_start, target.state_change) > seen_at THEN
        RAISE no_data_found USING MESSAGE = format('backend %s has finished that transaction; nothing changed', pid);
    ELSIF NOT terminate AND target.state LIKE 'idle%' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('backend %s is %s and has no statement to cancel', pid, target.state),
            HINT = 'terminate it instead';
    END IF;
    BEGIN
        IF NOT (CASE WHEN terminate THEN pg_terminate_backend(pid) ELSE pg_cancel_backend(pid) END) THEN
            RAISE no_data_found USING MESSAGE = format('there is no backend %s; it may have ended by itself', pid);
        END IF;
    EXCEPTION WHEN insufficient_privilege THEN
        IF pg_has_role('pg_signal_backend', 'USAGE') THEN
            RAISE;
        END IF;
        RAISE insufficient_privilege USING MESSAGE = format('backend %s belongs to another role', pid), HINT = grants;
    END;
END $$;
