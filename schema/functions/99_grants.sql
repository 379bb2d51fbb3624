-- What each level of `pgconsole grant` may do. This file runs last, so that init extends the grants to what is new.

-- Every table, view and sequence. Triggers and the sweep run as the owner, so what only they write is read-only here.
-- `operator` lists what an operator has beyond both others.
CREATE OR REPLACE FUNCTION pgconsole.table_privileges() RETURNS TABLE (name text, viewer text, app text, operator text)
LANGUAGE sql IMMUTABLE AS $$
    SELECT pg_catalog.unnest(names::text[]), viewer, app, operator FROM (VALUES
        ('{jobs, finished_jobs, workers, schedules, limit_keys, limit_rules, cache_entries, cache_live}',
            'SELECT', 'SELECT, INSERT, UPDATE, DELETE', NULL),
        ('{tasks, view_refreshes}', 'SELECT', 'SELECT, INSERT, UPDATE', NULL),
        ('{cache_ledger, cache_namespaces}', 'SELECT', 'SELECT, INSERT', NULL),
        ('{stack_requests}', 'SELECT', 'SELECT, UPDATE', 'INSERT, DELETE'),
        ('{queues, paused_tasks}', 'SELECT', 'SELECT', 'INSERT, UPDATE, DELETE'),
        ('{settings}', 'SELECT', 'SELECT', 'UPDATE (value)'),
        ('{audit_log, role_grants}', 'SELECT', NULL, NULL),
        ('{schema_version, sweep_parts, health_watch, health_samples,
           all_jobs, job_ledger, job_ledger_horizon, job_totals, job_events, job_failures, job_history, job_history_steps,
           job_lanes, job_counts, task_run_times, queue_trends, served_lanes, worker_presence, worker_overview,
           limit_history, limit_rules_version, limit_rules_changes,
           cache_rollups, cache_missed, cache_missed_keys, cache_sizes, cache_steps, materialized_views}',
            'SELECT', 'SELECT', NULL),
        -- Search copies text from the application's tables, and checks each caller's right to it in its functions.
        ('{search_indexes, search_documents, search_tokens, search_words, search_changes, search_samples,
           job_events_bell}', NULL, NULL, NULL)
    ) groups (names, viewer, app, operator)
$$;

-- Every function that runs as the owner, other than triggers, with the levels that may call it. Any other function
-- can do only what its caller's privileges on the tables allow, so every level may call it.
CREATE OR REPLACE FUNCTION pgconsole.definer_privileges() RETURNS TABLE (name text, levels text[])
LANGUAGE sql IMMUTABLE AS $$
    SELECT pg_catalog.unnest(names::text[]), levels::text[] FROM (VALUES
        ('{search_list, search_page, search_record, search_sample, search_why}', '{viewer, app, operator}'),
        ('{sweep, search_create, search_attach, search_add, search_remove, search_backfill, search_rebuild, search_tidy,
           search_finish, search_drop, search_detach, record_action}', '{app, operator}'),
        ('{recount_jobs}', '{operator}')
    ) groups (names, levels)
$$;

-- Only adds, so that init leaves alone what an administrator granted by hand.
CREATE OR REPLACE FUNCTION pgconsole.apply_grant(role text, level text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted record;
BEGIN
    EXECUTE format('GRANT USAGE ON SCHEMA pgconsole TO %I', role);
    FOR wanted IN
        SELECT privileges, string_agg(format('pgconsole.%I', t.name), ', ') AS tables
        FROM pgconsole.table_privileges() t,
            unnest(CASE level WHEN 'viewer' THEN ARRAY[viewer] WHEN 'app' THEN ARRAY[app] ELSE ARRAY[viewer, app, operator] END) privileges
        WHERE privileges IS NOT NULL GROUP BY 1
    LOOP
        EXECUTE format('GRANT %s ON %s TO %I', wanted.privileges, wanted.tables, role);
    END LOOP;
    EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO %I', (
        SELECT string_agg(p.oid::regprocedure::text, ', ')
        FROM pg_proc p LEFT JOIN pgconsole.definer_privileges() d ON d.name = p.proname
        WHERE p.pronamespace = 'pgconsole'::regnamespace AND p.prorettype <> 'trigger'::regtype
            AND (NOT p.prosecdef OR level = ANY (d.levels))
    ), role);
END $$;

CREATE OR REPLACE FUNCTION pgconsole.require_owner(purpose text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owner regrole := (SELECT nspowner FROM pg_namespace WHERE nspname = 'pgconsole');
BEGIN
    IF NOT pg_has_role(owner, 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('only the schema''s owner may %s', purpose),
            HINT = format('connect as %s', owner);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.revoke_role(role text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    grantee oid := (SELECT oid FROM pg_roles WHERE rolname::text = role);
BEGIN
    PERFORM pgconsole.require_owner('grant and revoke');
    IF grantee IS NULL THEN
        RAISE no_data_found USING MESSAGE = format('there is no role %L', role),
            HINT = format('create it first, as with CREATE ROLE %I LOGIN', coalesce(role, 'name'));
    ELSIF pg_has_role(grantee, (SELECT nspowner FROM pg_namespace WHERE nspname = 'pgconsole'), 'USAGE') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%I has the rights of the schema''s owner, which no grant can limit', role);
    END IF;
    -- Takes turns with init: two changes to one object's privileges would collide.
    PERFORM pg_advisory_xact_lock(hashtextextended('pgconsole.install', 0));
    EXECUTE format('
        REVOKE ALL ON ALL TABLES IN SCHEMA pgconsole FROM %1$I;
        REVOKE ALL ON ALL SEQUENCES IN SCHEMA pgconsole FROM %1$I;
        REVOKE ALL ON ALL ROUTINES IN SCHEMA pgconsole FROM %1$I;
        REVOKE ALL ON SCHEMA pgconsole FROM %1$I', role);
    DELETE FROM pgconsole.role_grants g WHERE g.role = revoke_role.role;
END $$;

CREATE OR REPLACE FUNCTION pgconsole.grant_role(role text, level text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (level IN ('app', 'operator', 'viewer')) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = format('the level is app, operator or viewer, not %L', level);
    END IF;
    PERFORM pgconsole.revoke_role(role);
    INSERT INTO pgconsole.role_grants VALUES (role, level);
    PERFORM pgconsole.apply_grant(role, level);
END $$;

DELETE FROM pgconsole.role_grants WHERE role NOT IN (SELECT rolname FROM pg_catalog.pg_roles);
SELECT pgconsole.apply_grant(role, level) FROM pgconsole.role_grants;
