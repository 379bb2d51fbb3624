"""Behind PgBouncer in transaction mode, with no flag."""

import asyncio
import json

import pytest

from pgconsole import AsyncClient, Client, Timeout, Unavailable
from tests.deploy.programs import PGCONSOLE, run, worker
from tests.deploy.tour import use_everything, visit_every_view
from tests.pgbouncer import pgbouncer
from tests.support import execute
from tests.tui.driver import open_console


@pytest.fixture
def pooled(server):
    with pgbouncer(server, pool_size=4) as pooled:
        yield pooled


async def test_everything_works_from_init_to_the_console(server, empty_database, pooled):
    dsn = pooled(server.dsn(empty_database, "owner"))
    assert "installed" in run(*PGCONSOLE, "init", dsn=dsn)
    with worker(dsn):
        await use_everything(dsn)
        assert len(json.loads(run(*PGCONSOLE, "status", "--json", dsn=dsn))["workers"]) == 1
        assert "2 deleted" in run(*PGCONSOLE, "jobs", "delete", "--state=failed", "--yes", dsn=dsn)
        async with open_console(dsn) as console:
            assert await visit_every_view(console) == {}
            await console.see("POLLING")
            execute(dsn, "SELECT pgconsole.enqueue('polled_for')")
            await console.until(lambda: any(entry.task == "polled_for" for entry in console.app.feed.entries))
            await console.press("question_mark")
            await console.see("PGCONSOLE_DIRECT_DSN")

    # Whoever gets these server connections next must find nothing of ours on them.
    leftovers = """SELECT name FROM pg_settings WHERE source = 'session'
            AND name NOT IN ('application_name', 'client_encoding', 'transaction_isolation')
        UNION ALL SELECT name FROM pg_prepared_statements
        UNION ALL SELECT pg_listening_channels()
        UNION ALL SELECT relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()"""
    assert [execute(dsn, leftovers) for _ in range(8)] == [[]] * 8


async def test_the_direct_dsn_brings_listen_back(dsn, pooled, monkeypatch):
    monkeypatch.setenv("PGCONSOLE_DSN", pooled(dsn))
    with Client() as pg, pytest.raises(Unavailable, match="PGCONSOLE_DIRECT_DSN"):
        pg.subscribe("orders")

    monkeypatch.setenv("PGCONSOLE_DIRECT_DSN", dsn)
    async with open_console(None) as console:
        await console.see("LIVE")
    with Client() as pg, pg.subscribe("orders") as messages, worker(pooled(dsn), "--poll=10m"):
        pg.publish("orders", "42")
        assert messages.get(timeout=30).payload == "42"
        for _ in range(2):
            # Long enough for the worker's looks after its last job to have ended.
            await asyncio.sleep(0.6)
            assert pg.jobs.wait(pg.jobs.enqueue("echo"), 30).state == "succeeded"


async def test_clients_that_share_server_connections_get_their_own_answers(dsn, pooled):
    async def use(number):
        async with AsyncClient(pooled(dsn), read_only=number % 4 == 3) as pg:
            for turn in range(1, 16):
                if pg.database.read_only:
                    assert await pg.cache.get("absent") is None
                elif (number + turn) % 2:
                    assert await pg.cache.incr(f"n:{number}:{turn}", turn) == turn
                else:
                    assert (await pg.limits.hit(f"{number}:{turn}", "100/day", turn)).remaining == 100 - turn

    await asyncio.gather(*map(use, range(12)))


def test_a_lock_has_one_holder(dsn, pooled):
    with Client(pooled(dsn)) as pg, pg.lock("report"):
        for _ in range(8):
            with pytest.raises(Timeout), pg.lock("report", timeout=0):
                pass
