import contextlib
import os
import subprocess
import sys

import psycopg
import pytest

import pgconsole
from pgconsole import Client, InvalidInput, NotFound, PermissionDenied
from pgconsole.db.install import install
from pgconsole.tui.pane import Pane
from tests.deploy.tour import visit_every_view
from tests.support import eventually, execute
from tests.tui.driver import open_console

APPLICATION = """
import time
import pgconsole

pg = pgconsole.Client()

@pg.schedules.cron("0 3 * * *")
@pg.task(queue="mail")
def hang():
    while not pgconsole.current_job().cancelled:
        pgconsole.current_job().progress(1, 2)
        time.sleep(0.02)
"""


@pytest.fixture
def as_role(pg, conn, new_role):
    """Gives a client and the DSN of a new role of that level, on a database that holds a bit of everything."""
    conn.execute("CREATE TABLE articles AS SELECT 1 AS id, 'secret plans' AS title")
    conn.execute("ALTER TABLE articles ADD PRIMARY KEY (id)")
    conn.execute("CREATE MATERIALIZED VIEW totals AS SELECT 1")
    pg.search.attach("private", "articles", ["title"])
    pg.search.add("notes", [{"id": "1", "body": "postgres queue"}], create=True)
    pg.jobs.enqueue_many("send", [{}] * 3)
    pg.schedules.set("nightly", "0 3 * * *", "send")
    pg.limits.hit("203.0.113.7", "5/minute")
    pg.limits.block("198.51.100.0/24")
    pg.cache.set("user:1", 1)
    pg.sweep()
    with contextlib.ExitStack() as clients:

        def create(level):
            name, dsn = new_role(level)
            pg.health.grant(name, level)
            return clients.enter_context(Client(dsn, sweep=False, actor="tester")), dsn

        yield create


def read_everything(pg):
    pg.status()
    assert pg.jobs.get(pg.jobs.list("task:send")[0].id).task == "send"
    for read in (
        *(
            pg.jobs.count,
            pg.jobs.failures,
            pg.jobs.recent_failures,
            pg.jobs.stuck,
            pg.jobs.tasks,
            pg.jobs.events,
        ),
        *(pg.queues.list, pg.queues.history, pg.workers.list, pg.schedules.list, pg.settings, pg.views.list),
        *(pg.limits.top, pg.limits.top_subnets, pg.limits.history, pg.limits.rules),
        *(pg.cache.stats, pg.cache.history, pg.cache.missed, pg.cache.usage, pg.cache.browse),
        *(pg.search.indexes, pg.search.samples, pg.health.backends, pg.health.headroom),
    ):
        read()
    assert pg.cache.inspect("user:1").value == 1
    assert [hit.id for hit in pg.search.query("notes", "queue").hits] == ["1"]
    pg.search.why("notes", "queue", "1")
    pg.search.explain("notes", "queue")
    pg.plans.explain("SELECT * FROM pgconsole.jobs", analyze=True)
    with pytest.raises(PermissionDenied, match="may not read"):
        pg.search.query("private", "secret")
    assert [skipped.check for skipped in pg.health.diagnose().skipped] == ["old transactions"]
    assert {"pgconsole_jobs", "pgconsole_cache_bytes", "pgconsole_size_bytes"} <= {
        m.name for m in pg.health.metrics()
    }


def application_changes(pg):
    return [
        lambda: pg.jobs.enqueue("send", unique_key="a", delay=60),
        lambda: pg.jobs.enqueue_many("send", [{}, {}]),
        lambda: pg.jobs.cancel([1]),
        lambda: pg.jobs.retry([1]),
        lambda: pg.jobs.delete([2]),
        lambda: pg.schedules.set("hourly", "0 * * * *", "send"),
        lambda: pg.schedules.pause("nightly"),
        lambda: pg.schedules.run_now("nightly"),
        lambda: pg.schedules.delete("nightly"),
        lambda: pg.limits.hit("203.0.113.7", "5/minute"),
        lambda: pg.limits.hit("203.0.113.8", "5/minute", algorithm="sliding_window"),
        lambda: pg.limits.reset("203.0.113.7"),
        lambda: pg.limits.block("203.0.113.9", ttl=60),
        lambda: pg.limits.remove_rule("198.51.100.0/24"),
        lambda: pg.cache.set("new:1", 1),
        lambda: pg.cache.get_or_set("computed:1", lambda: 1, ttl=60),
        lambda: pg.cache.incr("count:1"),
        lambda: pg.cache.touch("user:1", 60),
        lambda: pg.cache.delete("user:1"),
        lambda: pg.cache.clear(),
        lambda: pg.search.create("more"),
        lambda: pg.search.add("notes", [{"id": "2", "body": "more"}]),
        lambda: pg.search.remove("notes", ["1"]),
        lambda: pg.search.rebuild("notes", language="simple"),
        lambda: pg.search.drop("notes"),
        pg.sweep,
    ]


def operator_changes(pg):
    return [
        lambda: pg.queues.pause("default"),
        lambda: pg.queues.pause(task="send"),
        lambda: pg.queues.resume("default"),
        lambda: pg.queues.limit("default", 2),
        lambda: pg.configure("job_retention", "1 day"),
        pg.jobs.recount,
    ]


def assert_refused(changes):
    for change in changes:
        with pytest.raises(PermissionDenied):
            change()


def test_every_table_and_every_function_that_runs_as_the_owner_is_classified(conn):
    """Add what this names to schema/functions/99_grants.sql."""

    def names(query):
        return sorted(name for (name,) in conn.execute(query))

    assert (
        names("SELECT name FROM pgconsole.table_privileges()")
        == names("""
        SELECT relname FROM pg_class c
        WHERE relnamespace = 'pgconsole'::regnamespace AND relkind IN ('r', 'p', 'v', 'm', 'S')
            AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'i')""")
    )
    definers = "FROM pg_proc WHERE pronamespace = 'pgconsole'::regnamespace AND prosecdef"
    assert names("SELECT name FROM pgconsole.definer_privileges()") == names(
        f"SELECT DISTINCT proname {definers} AND prorettype <> 'trigger'::regtype"
    )
    assert (
        names(
            f"SELECT proname {definers} AND NOT coalesce('search_path=pg_catalog, pg_temp' = ANY (proconfig), false)"
        )
        == []
    )


def test_a_viewer_reads_everything_and_changes_nothing(as_role):
    viewer, dsn = as_role("viewer")
    read_everything(viewer)
    assert viewer.health.audit() == [] and viewer.cache.get("user:1") == 1
    assert viewer.cache.stats() and execute(dsn, "SELECT pgconsole.cache_get('user:1')") == [(1,)]
    assert_refused(application_changes(viewer) + operator_changes(viewer))
    writable = """SELECT relname FROM pg_class WHERE relnamespace = 'pgconsole'::regnamespace AND relkind IN ('r', 'v')
        AND (has_any_column_privilege(oid, 'INSERT, UPDATE')
             OR has_table_privilege(oid, 'DELETE, TRUNCATE, TRIGGER'))"""
    assert execute(dsn, writable) == []


def test_an_app_uses_the_primitives_and_does_not_operate(as_role):
    app, dsn = as_role("app")
    read_everything(app)
    assert execute(dsn, "SELECT pgconsole.cache_get('user:1'), pgconsole.cache_get('absent:1')") == [
        (1, None)
    ]
    with app.lock("report"):
        app.publish("news", "hello")
    for change in application_changes(app):
        change()
    assert_refused([*operator_changes(app), app.health.audit, lambda: app.health.grant("owner", "app")])


def test_an_operator_does_everything_but_rewrite_the_audit_log_or_grant(as_role):
    operator, dsn = as_role("operator")
    read_everything(operator)
    for change in application_changes(operator) + operator_changes(operator):
        change()
    latest = operator.health.audit()[0]
    assert latest.role.endswith("_operator")
    assert_refused([lambda: operator.health.grant(latest.role, "viewer")])
    for statement in (
        "DELETE FROM pgconsole.audit_log",
        "UPDATE pgconsole.audit_log SET actor = 'x'",
        "INSERT INTO pgconsole.audit_log (actor, role, action, arguments, count) VALUES ('a', 'owner', 'a', '{}', 1)",
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            execute(dsn, statement)
    execute(dsn, f"SELECT pgconsole.record_action('x', 'x', '{{}}', 99, true, {latest.id})")
    assert latest in operator.health.audit()


def test_an_app_runs_tasks_of_every_outcome(as_role, pg):
    app, _ = as_role("app")
    pg.queues.limit("work", 2)

    @app.task(queue="work", max_attempts=2, transactional=True)
    def step(outcome: str):
        if outcome != "ok":
            raise {"retry": RuntimeError, "fail": pgconsole.Fail}[outcome]("no")

    ids = app.jobs.enqueue_many(
        "step", [{"outcome": outcome} for outcome in ("ok", "retry", "fail")], queue="work"
    )
    app.run_jobs(["work"])
    assert [pg.jobs.get(job).state for job in ids] == ["succeeded", "scheduled", "failed"]


def test_an_operator_steers_a_worker_that_runs_as_an_app(as_role, tmp_path):
    (app, dsn), (operator, _) = as_role("app"), as_role("operator")
    (tmp_path / "shop.py").write_text(APPLICATION)
    job = app.jobs.enqueue("hang", queue="mail")
    command = [sys.executable, "-m", "pgconsole", "worker", "shop:pg", "--dsn", dsn]
    with subprocess.Popen(
        command, cwd=tmp_path, env=os.environ | {"PGCONSOLE_DSN": dsn}, stderr=subprocess.PIPE, text=True
    ) as worker:
        try:
            eventually(lambda: operator.jobs.get(job).progress)
            assert "in hang" in operator.jobs.stack(job)
            eventually(lambda: "hang" in [schedule.name for schedule in operator.schedules.list()])
            operator.jobs.cancel([job])
            assert operator.jobs.wait(job, 30).state == "cancelled"
            operator.workers.drain(operator.workers.list()[0].id)
            assert "permission denied" not in worker.communicate(timeout=30)[1]
        finally:
            worker.kill()
    assert operator.workers.list() == []


def test_grants_replace_each_other_survive_init_and_can_be_revoked(pg, conn, cli, superuser_dsn, database):
    role = f'{database} "Ops"; --'
    quoted = psycopg.sql.Identifier(role).as_string()
    execute(superuser_dsn, f"CREATE ROLE {quoted}")

    def may(privilege, table="jobs"):
        return conn.execute(
            "SELECT has_table_privilege(%s, %s, %s)", [role, f"pgconsole.{table}", privilege]
        ).fetchone()[0]

    assert "may now see and repair" in cli("grant", role, "--as", "operator").stdout
    pg.health.grant(role, "viewer")
    assert may("SELECT") and not may("DELETE")
    assert conn.execute(
        "SELECT has_column_privilege(%s, 'pgconsole.settings', 'value', 'UPDATE')", [role]
    ).fetchone() == (False,)

    conn.execute(f"REVOKE SELECT ON pgconsole.jobs FROM {quoted}")
    conn.execute("DROP FUNCTION pgconsole.backends")
    install(conn)
    assert may("SELECT")
    assert conn.execute(
        "SELECT has_function_privilege(%s, 'pgconsole.backends()', 'EXECUTE')", [role]
    ).fetchone() == (True,)
    assert f"{role}  viewer" in cli("grant").stdout

    cli("revoke", role)
    install(conn)
    assert pg.health.grants() == []
    execute(superuser_dsn, f"DROP ROLE {quoted}")  # Fails if any privilege is left.


def test_init_forgets_a_role_that_was_dropped(pg, conn, superuser_dsn):
    execute(superuser_dsn, "CREATE ROLE leaver")
    pg.health.grant("leaver", "app")
    execute(superuser_dsn, "DROP OWNED BY leaver; DROP ROLE leaver")
    install(conn)
    assert pg.health.grants() == []


def test_a_grant_that_makes_no_sense_is_refused(pg, cli):
    with pytest.raises(NotFound, match="CREATE ROLE"):
        pg.health.grant("public", "app")
    with pytest.raises(InvalidInput, match="rights of the schema's owner"):
        pg.health.grant("owner", "viewer")
    with pytest.raises(InvalidInput, match="app, operator or viewer"):
        pg.health.grant("owner", "admin")
    assert "--as" in cli("grant", "owner", status=2).stderr


@pytest.mark.parametrize("level", ["viewer", "app", "operator"])
async def test_every_view_of_the_console_opens(as_role, level):
    _, dsn = as_role(level)
    async with open_console(dsn, size=(120, 36)) as console:
        assert console.app.read_only == (level == "viewer")
        refused = await visit_every_view(console)
        if level == "viewer":
            for pane in console.app.query(Pane):
                assert not any(pane.check_action(action, ()) for action in pane.CHANGING)
    assert list(refused) == (["Audit"] if level == "app" else []), refused
    assert all("pgconsole grant ROLE" in problem for problems in refused.values() for problem in problems)
