-- The triggers that search put on the application's tables.
CREATE OR REPLACE FUNCTION pgconsole.attached_triggers() RETURNS TABLE (id oid, target regclass)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT t.oid, t.tgrelid::regclass
    FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
    WHERE p.pronamespace = 'pgconsole'::regnamespace AND p.proname ^@ 'search_'
        AND (SELECT c.relnamespace FROM pg_class c WHERE c.oid = t.tgrelid) <> p.pronamespace
$$;

-- What DROP SCHEMA ... CASCADE would take or break that pgconsole did not create. `installed` holds the names in the
-- install script.
CREATE OR REPLACE FUNCTION pgconsole.uninstall_obstacles(installed text[]) RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH RECURSIVE members AS (
        SELECT d.classid, d.objid FROM pg_depend d
        WHERE d.refclassid = 'pg_namespace'::regclass AND d.refobjid = 'pgconsole'::regnamespace AND d.deptype = 'n'
    ), inside AS (
        SELECT classid, objid FROM members
        UNION
        SELECT d.classid, d.objid FROM inside i JOIN pg_depend d ON (d.refclassid, d.refobjid) = (i.classid, i.objid)
        WHERE d.deptype <> 'n'
    ), obstacles (classid, objid, part) AS (
        -- Views, columns, defaults, foreign keys and triggers elsewhere.
        SELECT d.classid, d.objid, d.objsubid
        FROM inside i JOIN pg_depend d ON (d.refclassid, d.refobjid) = (i.classid, i.objid)
        WHERE (d.classid, d.objid) NOT IN (SELECT * FROM inside)
            AND (d.classid, d.objid) NOT IN (SELECT 'pg_trigger'::regclass, id FROM pgconsole.attached_triggers())
        UNION
        -- Somebody else's objects in the schema.
        SELECT m.classid, m.objid, 0
        FROM members m, coalesce(substring((pg_identify_object(m.classid, m.objid, 0)).identity FROM E'^pgconsole\\.("[^"]+"|\\w+)'), '') name
        -- Each search index has numbered copies of some tables.
        WHERE regexp_replace(trim(name, '"'), E'^(search_.*)_\\d+$', E'\\1') <> ALL (installed)
            AND NOT EXISTS (
                SELECT FROM pg_depend d WHERE (d.classid, d.objid) = (m.classid, m.objid) AND d.deptype IN ('i', 'e')
            )
        UNION
        -- Somebody else's triggers on pgconsole's tables.
        SELECT t.tableoid, t.oid, 0 FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
        WHERE (t.tableoid, t.oid) IN (SELECT * FROM inside) AND NOT t.tgisinternal
            AND p.pronamespace <> 'pgconsole'::regnamespace
        UNION
        -- PostgreSQL records nothing of what a function's body calls, and a trigger that enqueues would fail every write.
        SELECT p.tableoid, p.oid, 0 FROM pg_proc p
        WHERE p.oid >= 16384 AND p.pronamespace <> 'pgconsole'::regnamespace AND EXISTS (
            SELECT FROM regexp_matches(lower(p.prosrc), E'\\mpgconsole"?\\s*\\.\\s*"?(\\w+)', 'g') used WHERE used[1] = ANY (installed)
        )
    )
    SELECT DISTINCT regexp_replace(pg_describe_object(classid, objid, part), '^rule _RETURN on ', '') FROM obstacles ORDER BY 1
$$;

CREATE OR REPLACE FUNCTION pgconsole.uninstall(installed text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' SET client_min_messages = warning AS $$
DECLARE
    obstacles text[];
BEGIN
    PERFORM pgconsole.require_owner('uninstall');
    PERFORM pg_advisory_xact_lock(hashtextextended('pgconsole.install', 0));
    obstacles := ARRAY(SELECT pgconsole.uninstall_obstacles(installed));
    IF obstacles <> '{}' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('nothing was removed, because these depend on pgconsole: %s', array_to_string(obstacles, '; ')),
            HINT = 'drop or change them first';
    END IF;
    DROP SCHEMA pgconsole CASCADE;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    RAISE lock_not_available USING MESSAGE = 'nothing was removed, because another session is using pgconsole',
        HINT = 'stop the workers and the application first';
END $$;
