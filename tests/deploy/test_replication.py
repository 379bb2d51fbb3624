"""A streaming standby, and a failover to it."""

import json

import pytest

from pgconsole import AsyncClient, Client, ReadOnly, Unavailable
from tests.deploy.programs import PGCONSOLE, run, worker
from tests.deploy.tour import use_everything, visit_every_view
from tests.health.standby import Standby
from tests.support import eventually, eventually_async, execute
from tests.tui.driver import open_console


@pytest.fixture
def primary(own_server):
    return own_server


@pytest.fixture
def standby(primary):
    with Standby(primary, "standby") as standby:
        yield standby


@pytest.fixture
def either(primary, standby):
    """The standby comes first, so that a client that took the first host to answer would be found out."""
    return f"host={standby.folder},{primary.folder} dbname=app user=owner"


def catch_up(primary, standby):
    # A commit that waits for the disk has every earlier one sent with it.
    execute(primary.dsn(), "CREATE TEMPORARY TABLE flush ()")
    ((position,),) = execute(primary.dsn(), "SELECT pg_current_wal_flush_lsn()::text")
    eventually(
        lambda: execute(standby.dsn(), "SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", [position])[0][0]
    )


def promote(standby):
    execute(standby.dsn(), "SELECT pg_promote()")


def heard_of(console, task):
    return sum(
        entry.count for entry in console.app.feed.entries if (entry.task, entry.kind) == (task, "enqueued")
    )


async def test_a_standby_shows_what_it_has_and_names_what_it_lacks(primary, standby):
    writable, dsn = primary.dsn("app", "owner"), standby.dsn("app", "owner")
    with worker(writable):
        await use_everything(writable)
        catch_up(primary, standby)

        status = json.loads(run(*PGCONSOLE, "status", "--json", dsn=dsn))
        assert [queue["succeeded"] for queue in status["queues"]] == [3, 3]
        assert set(status["unavailable"]) == {"hot_keys", "cache"}
        assert "standby" in (diagnosis := run(*PGCONSOLE, "doctor", dsn=dsn, status=1))
        assert "1 broken failed" in diagnosis
        assert "read-only" in run(*PGCONSOLE, "jobs", "enqueue", "echo", dsn=dsn, status=1)

        with Client(dsn) as pg:
            assert [hit.id for hit in pg.search.query("client", "postgers").hits] == ["1"]
            assert pg.search.query("client", "xylophone").hits == []
            assert pg.search.explain("client", "postgres") and pg.health.metrics() and pg.limits.rules()
            for unlogged in (lambda: pg.cache.get("a"), lambda: pg.limits.hit("a", "1/day"), pg.limits.top):
                with pytest.raises(ReadOnly):
                    unlogged()

        async with open_console(dsn) as console:
            await console.see("standby, read-only", "POLLING")
            troubles = await visit_every_view(console)
            assert {"Overview", "Keys"} <= set(troubles)
            assert not {"Jobs", "Workers", "Queues", "Schedules", "Problems", "Audit"} & set(troubles)
            assert all("standby" in problem for problems in troubles.values() for problem in problems), (
                troubles
            )

            execute(writable, "SELECT pgconsole.enqueue('replicated')")
            await console.until(lambda: heard_of(console, "replicated") == 1)
            promote(standby)
            await console.see_no("read-only")


async def test_workers_clients_and_the_console_follow_a_failover(primary, standby, either, tmp_path):
    gate = tmp_path / "gate"
    async with AsyncClient(either) as apg, open_console(either) as console:
        with Client(either) as pg, pg.subscribe("orders") as messages, worker(either) as process:
            under_way = pg.jobs.enqueue("wait_for", {"path": str(gate)})
            await eventually_async(lambda: pg.jobs.get(under_way).state == "running")
            await apg.cache.set("user:1", "Ada")
            await apg.limits.block("203.0.113.7")
            pg.jobs.enqueue("before")
            await console.until(lambda: heard_of(console, "before"))
            catch_up(primary, standby)

            primary.stop(crash=True)
            await console.see("STALE")
            with pytest.raises(Unavailable):
                pg.jobs.enqueue("echo")
            gate.touch()
            promote(standby)

            pg.jobs.enqueue("after")
            assert await apg.cache.get("user:1") is None
            assert not (await apg.limits.hit("203.0.113.7", "5/minute")).allowed
            job = await apg.jobs.wait(under_way, 30)
            assert (job.state, job.attempt) == ("succeeded", 1)
            assert messages.get(timeout=30).missed
            await console.see("LIVE")
            await console.until(lambda: heard_of(console, "after"))
            assert (heard_of(console, "before"), heard_of(console, "after")) == (1, 1)
            await use_everything(either)
            assert process.poll() is None


async def test_a_failover_that_loses_the_last_transactions(primary, standby, either, tmp_path):
    """The new primary hands out job, worker and transaction ids that every process has seen before."""
    catch_up(primary, standby)
    standby.stop()
    lost_gate, gate = tmp_path / "lost", tmp_path / "gate"
    async with AsyncClient(either) as pg, open_console(either) as console:
        with worker(either):
            lost = await pg.jobs.enqueue("wait_for", {"path": str(lost_gate)})
            await eventually_async(lambda: pg.jobs.count("state:running"))
            for _ in range(100):
                await pg.jobs.enqueue("lost")
            await console.until(lambda: heard_of(console, "lost") == 100)

            primary.stop(crash=True)
            standby.start()
            promote(standby)

            reused = await pg.jobs.enqueue("wait_for", {"path": str(gate)})
            assert reused == lost
            await console.until(lambda: heard_of(console, "wait_for") == 2)
            with worker(either):
                await eventually_async(lambda: pg.jobs.count("state:running"))
                lost_gate.touch()
                await eventually_async(
                    lambda: len(execute(standby.dsn("app"), "TABLE pgconsole.workers")) == 2
                )
                await pg.jobs.wait(await pg.jobs.enqueue("echo"), 30)
                gate.touch()
                assert (await pg.jobs.wait(reused, 30)).result == str(gate)
