from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from pgconsole import Client, SchemaError
from pgconsole.db.install import install, latest_version
from tests.support import execute


def install_at(dsn):
    with psycopg.connect(dsn, autocommit=True) as connection:
        return install(connection)


def test_installs_once_when_several_run_at_once(server, empty_database):
    dsn = server.dsn(empty_database, "owner")
    execute(dsn, f"ALTER DATABASE {empty_database} SET default_transaction_isolation = 'serializable'")
    with ThreadPoolExecutor(3) as pool:
        befores = sorted(before for before, _ in pool.map(install_at, [dsn] * 3))
    assert befores == [0, latest_version(), latest_version()]


def test_printed_script_installs_the_same_schema(server, empty_database, dsn, cli):
    fresh = server.dsn(empty_database, "owner")
    script = cli("init", "--sql").stdout
    execute(fresh, script)
    execute(fresh, script)
    objects = """SELECT oid::regprocedure::text FROM pg_proc WHERE pronamespace = 'pgconsole'::regnamespace
                 UNION SELECT relname FROM pg_class WHERE relnamespace = 'pgconsole'::regnamespace ORDER BY 1"""
    assert execute(fresh, objects) == execute(dsn, objects)


def test_running_again_does_not_wait_for_open_writers(dsn, conn, cli):
    tables = [
        name for (name,) in conn.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'pgconsole'")
    ]
    with conn.transaction():
        for table in tables:
            conn.execute(f"LOCK pgconsole.{table} IN ROW EXCLUSIVE MODE")
        assert "up to date" in cli("init").stdout


def test_gives_up_on_a_lock_instead_of_queueing_the_application(conn, cli):
    with conn.transaction():
        conn.execute("LOCK pgconsole.schema_version")
        assert "nothing changed" in cli("init", status=1).stderr


def test_public_may_run_no_function(dsn):
    open_to_all = """SELECT proname FROM pg_proc WHERE pronamespace = 'pgconsole'::regnamespace
                     AND has_function_privilege('public', oid, 'EXECUTE')"""
    assert execute(dsn, open_to_all) == []


def test_missing_schema_is_one_line(server, empty_database, cli):
    error = cli("sweep", "--dsn", server.dsn(empty_database, "owner"), status=1).stderr
    assert error == "pgconsole: pgconsole is not installed in this database; run `pgconsole init`\n"


@pytest.mark.parametrize(
    ("change", "advice"),
    [("version = 0", "pgconsole init"), ("version = 999, oldest_client = 999", "upgrade the package")],
)
def test_incompatible_schema_is_refused(dsn, change, advice):
    execute(dsn, f"UPDATE pgconsole.schema_version SET {change}")
    with Client(dsn) as pg, pytest.raises(SchemaError, match=advice):
        pg.settings()


def test_newer_compatible_schema_is_used_and_left_alone(dsn, pg, cli):
    execute(dsn, "UPDATE pgconsole.schema_version SET version = 999")
    assert "newer pgconsole" in cli("init").stdout
    assert execute(dsn, "SELECT version FROM pgconsole.schema_version") == [(999,)]
    assert isinstance(pg.settings(), list)
