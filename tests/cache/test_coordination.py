import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pgconsole import Client, InvalidInput, Timeout, Unavailable
from pgconsole.cache.subscription import Message
from tests.pgbouncer import pgbouncer
from tests.support import PATIENCE, eventually, eventually_async

HOLDERS = """
    FROM pg_stat_activity WHERE datname = current_database()
    AND pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted = %s)"""


def test_a_lock_admits_one_at_a_time(pg):
    total = 0
    shared = pg.lock("counter")

    def add(number):
        nonlocal total
        with shared if number % 2 else pg.lock("counter"):
            seen = total
            time.sleep(0.001)
            total = seen + 1

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(add, range(60)))
    assert total == 60


def test_a_lock_times_out_and_is_freed_by_an_error(pg, conn):
    with pytest.raises(KeyError), pg.lock("report"):
        for timeout in (0, 0.05):
            with pytest.raises(Timeout, match="'report'"), pg.lock("report", timeout):
                pass
        assert conn.execute("SELECT pgconsole.lock('report', '0'), pgconsole.lock('other')").fetchone() == (
            False,
            True,
        )
        raise KeyError
    with pg.lock("report", timeout=0):
        pass
    with pytest.raises(InvalidInput), pg.lock(""):
        pass


def test_a_holder_has_no_snapshot_and_outlasts_the_servers_timeouts(dsn, conn, database):
    conn.execute(f"ALTER DATABASE {database} SET idle_in_transaction_session_timeout = 200")
    conn.execute(f"ALTER DATABASE {database} SET default_transaction_isolation = serializable")
    idle = f"SELECT backend_xmin, backend_xid {HOLDERS} AND state_change < now() - interval '400 ms'"
    with Client(dsn, sweep=False, pool_size=1) as pg, pg.lock("long") as lock:
        assert eventually(lambda: conn.execute(idle, [True]).fetchall()) == [(None, None)]
        assert pg.cache.incr("the pool is still free") == 1
        lock.check()


def test_behind_pgbouncer_a_lock_is_granted_once_and_subscribing_needs_a_direct_dsn(server, dsn):
    with pgbouncer(server, pool_size=2) as pooled, Client(pooled(dsn), direct_dsn=dsn, sweep=False) as pg:
        with pg.lock("a"):
            for _ in range(4):
                with pytest.raises(Timeout), pg.lock("a", timeout=0):
                    pass
            assert pg.cache.get_or_set("k", lambda: 1) == pg.cache.get("k") == 1
        with pg.lock("a", timeout=0), pg.subscribe("c") as messages:
            pg.publish("c", "hello")
            assert messages.get(PATIENCE) == Message("c", "hello")
        with pytest.raises(Unavailable, match="PGCONSOLE_DIRECT_DSN"):
            Client(pooled(dsn)).subscribe("c")


def test_a_wait_may_be_longer_than_the_clients_timeout(pg, dsn):
    with pg.lock("a"), Client(dsn, timeout=0.5) as hasty, pytest.raises(Timeout), hasty.lock("a", 0.7):
        pass


def test_a_lost_lock_is_reported(pg, conn):
    with pytest.raises(Unavailable, match="was lost"), pg.lock("fragile") as lock:
        conn.execute(f"SELECT pg_terminate_backend(pid, 10000) {HOLDERS}", [True])
        with pytest.raises(Unavailable):
            lock.check()
    with pg.lock("fragile", timeout=0):
        pass


async def test_a_cancelled_waiter_leaves_the_line(apg, conn):
    async def wait():
        async with apg.lock("a", timeout=None):
            pass

    def waiting():
        return conn.execute(f"SELECT count(*) {HOLDERS}", [False]).fetchone()[0]

    async with apg.lock("a"):
        leaver, stayer = asyncio.create_task(wait()), asyncio.create_task(wait())
        await eventually_async(lambda: waiting() == 2)
        leaver.cancel()
        await eventually_async(lambda: waiting() == 1)
    await stayer
    with pytest.raises(InvalidInput, match="async with"), apg.lock("a"):
        pass


def test_messages_arrive_in_order_and_only_on_commit(pg, conn):
    odd = 'Orders"; --'
    with pg.subscribe(odd, "other") as messages:
        with conn.transaction(force_rollback=True):
            pg.publish(odd, "never", conn=conn)
        pg.publish(odd, "é")
        pg.publish("unheard")
        conn.execute("NOTIFY other")
        heard = iter(messages)
        assert [next(heard), next(heard)] == [Message(odd, "é"), Message("other", "")]
        assert messages.get(timeout=0.01) is None
    assert list(messages) == []


async def test_a_subscriber_reconnects_and_is_told_of_the_gap(apg, conn):
    async with apg.subscribe("orders") as messages:
        conn.execute("""
            SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
            WHERE query LIKE 'LISTEN%' AND datname = current_database()""")
        assert await messages.get(PATIENCE) == Message("orders", "", missed=True)
        await apg.publish("orders", "42")
        async for message in messages:
            assert message == Message("orders", "42")
            messages.close()


async def test_closing_ends_a_wait_in_another_task(apg, conn):
    async with apg.subscribe("orders") as messages:
        reader = asyncio.create_task(messages.get())
        await asyncio.sleep(0)
        with pytest.raises(InvalidInput, match="one reader"):
            await messages.get()
    assert await reader is None
    listeners = "SELECT FROM pg_stat_activity WHERE query LIKE 'LISTEN%' AND datname = current_database()"
    eventually(lambda: not conn.execute(listeners).fetchall())


def test_bad_channels_payloads_and_servers_are_named(pg):
    for channel, payload, cause in [("c" * 64, "", "63"), ("c", "p" * 8000, "7,999"), ("c", {}, "text")]:
        with pytest.raises(InvalidInput, match=cause):
            pg.publish(channel, payload)
    with pytest.raises(InvalidInput, match="63"):
        pg.subscribe("c" * 64)
    with pytest.raises(Unavailable, match="cannot connect"):
        Client("host=/nonexistent").subscribe("c")
