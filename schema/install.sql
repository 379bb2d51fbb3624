-- Installs or upgrades the pgconsole schema, version ${version}. Safe to run again.
DO $install$
DECLARE
    installed integer := 0;
    callers_lock_timeout text := current_setting('lock_timeout');
    callers_search_path text := current_setting('search_path');
BEGIN
IF current_setting('server_version_num')::integer < 150000 THEN
    RAISE EXCEPTION 'pgconsole needs PostgreSQL 15 or newer, and this server is %', current_setting('server_version');
END IF;

-- Installers take turns. From here on, waiting for a lock would make the application wait behind us.
PERFORM pg_advisory_xact_lock(hashtextextended('pgconsole.install', 0));
PERFORM set_config('lock_timeout', '500ms', true), set_config('search_path', 'pg_catalog, pg_temp', true);

IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'pgconsole') THEN
    CREATE SCHEMA pgconsole;
END IF;
IF EXISTS (SELECT FROM pg_tables WHERE schemaname = 'pgconsole' AND tablename = 'schema_version') THEN
    SELECT version INTO installed FROM pgconsole.schema_version;
END IF;
PERFORM set_config('pgconsole.upgraded_from', installed::text, true);

-- During a rolling deploy, an older release leaves a newer schema alone.
IF installed <= ${version} THEN

${migrations}
${functions}
UPDATE pgconsole.schema_version SET version = ${version} WHERE version <> ${version};
REVOKE ALL ON ALL ROUTINES IN SCHEMA pgconsole FROM PUBLIC;

END IF;

PERFORM set_config('lock_timeout', callers_lock_timeout, true), set_config('search_path', callers_search_path, true);
END
$install$;
