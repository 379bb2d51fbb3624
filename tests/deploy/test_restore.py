"""pg_dump, and a restore into another cluster by an owner who is no superuser."""

import pytest

from pgconsole import Client
from pgconsole.db.server import PrivateServer
from tests.deploy.programs import run, worker
from tests.support import QUICK, eventually, execute

EVERY_JOB = "SELECT to_jsonb(job) FROM pgconsole.all_jobs job ORDER BY id"


@pytest.fixture(scope="module")
def other_server():
    with PrivateServer(QUICK) as server:
        execute(server.dsn(), "CREATE ROLE heir LOGIN")
        yield server


def fill(pg, dsn, gate):
    execute(
        dsn,
        "CREATE TABLE posts (id int PRIMARY KEY, title text); INSERT INTO posts VALUES (1, 'tuning vacuum')",
    )
    pg.search.attach("posts", "posts", ["title"])
    pg.search.add("notes", [{"id": str(n), "body": "café " * n + "queue"} for n in range(1, 30)], create=True)
    pg.schedules.set("yearly", "0 3 1 1 *", "echo", {"value": 1}, timezone="Europe/Paris")
    pg.limits.block("198.51.100.0/24", reason="scraper")
    pg.limits.hit("203.0.113.7", "5/day", 4)
    pg.cache.set("user:1", "Ada")
    pg.queues.pause("paused")
    pg.configure("job_retention", "30 days")
    with worker(dsn, "--lease=2s"):
        for task in ("echo", "broken"):
            pg.jobs.wait(pg.jobs.enqueue(task), 30)
        under_way = pg.jobs.enqueue("wait_for", {"path": gate})
        eventually(lambda: pg.jobs.get(under_way).state == "running")
        pg.sweep()
    # These stay in the ledger, under transaction ids that the other cluster has yet to reach.
    for _ in range(300):
        pg.jobs.enqueue("echo", queue="paused")
    pg.jobs.cancel([pg.jobs.enqueue("echo", delay=3600) for _ in range(3)][:1])
    execute(dsn, "INSERT INTO posts VALUES (2, 'vacuum again')")
    return under_way


def counts(pg):
    states = ("scheduled", "ready", "running", "succeeded", "failed", "cancelled")
    return {queue.name: [getattr(queue, state) for state in states] for queue in pg.queues.list()}


def contents(pg):
    return (
        execute(pg.database.dsn, EVERY_JOB),
        counts(pg),
        [(s.name, s.cron, s.timezone, s.payload, s.next_at) for s in pg.schedules.list()],
        pg.limits.rules(),
        pg.settings(),
        [(i.name, i.table, i.state, i.documents, i.problem) for i in pg.search.indexes()],
        pg.search.query("notes", "cafe").hits,
        pg.search.query("posts", "vacum").hits,
        pg.cache.usage().entries,
    )


@pytest.mark.parametrize("format", ["plain", "custom"])
def test_a_restore_keeps_everything_and_goes_on(format, pg, dsn, other_server, tmp_path):
    programs, dump, gate = other_server.binaries, tmp_path / "dump", tmp_path / "gate"
    under_way = fill(pg, dsn, str(gate))
    before = contents(pg)
    assert before[1] == {"default": [2, 0, 1, 1, 1, 1], "paused": [0, 300, 0, 0, 0, 0]}
    run(programs / "pg_dump", "--no-owner", "--format", format, "--file", dump, dsn)

    execute(other_server.dsn(), f"CREATE DATABASE {format} OWNER heir")
    restored = other_server.dsn(format, "heir")
    if format == "plain":
        run(programs / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file", dump, restored)
    else:
        run(programs / "pg_restore", "--no-owner", "--exit-on-error", "--jobs=2", "--dbname", restored, dump)

    with Client(restored, sweep=False) as pg:
        assert contents(pg) == before
        assert not pg.limits.hit("198.51.100.9", "5/day").allowed
        assert pg.limits.hit("203.0.113.7", "5/day").remaining == 0
        execute(restored, "DELETE FROM posts WHERE id = 1")
        assert [hit.id for hit in pg.search.query("posts", "vacuum").hits] == ["2"]

        cursor = pg.jobs.events().cursor
        newest = pg.jobs.enqueue("echo", queue="new")
        assert newest > len(before[0])
        assert [(event.kind, event.queue) for event in pg.jobs.events(cursor).events] == [("enqueued", "new")]

        gate.touch()
        pg.queues.resume("paused")
        with worker(restored):
            assert pg.jobs.wait(under_way, 30).state == "succeeded"
            expected = {
                "default": [2, 0, 0, 2, 1, 1],
                "new": [0, 0, 0, 1, 0, 0],
                "paused": [0, 0, 0, 300, 0, 0],
            }
            eventually(lambda: counts(pg) == expected)
        pg.sweep()
        assert counts(pg) == expected
        assert execute(restored, "SELECT count(*) FROM pgconsole.job_ledger") == [(0,)]
