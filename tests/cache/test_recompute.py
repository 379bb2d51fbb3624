import asyncio
import dataclasses
import datetime
import multiprocessing
import os
import signal
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from pgconsole import Client, InvalidInput
from pgconsole.cache import recompute
from tests.support import PATIENCE, eventually, eventually_async, execute

forked = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def lease_of(dsn, key):
    rows = execute(dsn, "SELECT leased_until FROM pgconsole.cache_entries WHERE key = %s", [key])
    return rows and rows[0][0]


def test_a_stampede_across_processes_computes_once_and_everyone_gets_the_value(pg):
    everyone_missed = forked.Barrier(4)
    computed, answers = forked.SimpleQueue(), forked.SimpleQueue()

    def compute():
        computed.put(os.getpid())
        eventually(lambda: sum(row.misses for row in pg.cache.stats()) == 4)
        return os.getpid()

    def ask():
        everyone_missed.wait()
        answers.put(pg.cache.get_or_set("k:1", compute, ttl=60))

    processes = [forked.Process(target=ask) for _ in range(4)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(PATIENCE)
        assert process.exitcode == 0
    assert [answers.get() for _ in processes] == [computed.get()] * 4
    assert computed.empty()


async def test_a_stampede_of_coroutines_computes_once(apg):
    calls = []

    async def compute():
        calls.append(1)
        await asyncio.sleep(0.02)
        return b"value"

    assert await asyncio.gather(*(apg.cache.get_or_set("k", compute) for _ in range(100))) == [b"value"] * 100
    assert calls == [1]


def test_a_killed_recompute_passes_to_the_next_caller(pg, monkeypatch):
    monkeypatch.setattr(recompute, "LEASE_SECONDS", 0.3)
    victim = forked.Process(
        target=pg.cache.get_or_set, args=("k", lambda: os.kill(os.getpid(), signal.SIGKILL))
    )
    victim.start()
    victim.join()
    assert victim.exitcode == -signal.SIGKILL
    assert pg.cache.get_or_set("k", lambda: "mine") == pg.cache.get("k") == "mine"


def test_a_slow_recompute_keeps_its_lease(pg, dsn):
    def compute():
        first = lease_of(dsn, "k")
        return eventually(lambda: lease_of(dsn, "k") > first)

    assert pg.cache.get_or_set("k", compute) is True


def test_past_its_patience_another_starts_and_the_first_to_finish_is_stored(pg, dsn):
    second_started, first_stored = threading.Event(), threading.Event()

    def second():
        second_started.set()
        first_stored.wait(PATIENCE)
        return "second"

    with ThreadPoolExecutor() as threads:
        first = threads.submit(
            pg.cache.get_or_set, "k", lambda: second_started.wait(PATIENCE) and "first", patience=0.1
        )
        eventually(lambda: lease_of(dsn, "k"))
        first.add_done_callback(lambda _: first_stored.set())
        assert pg.cache.get_or_set("k", second) == "second"
    assert pg.cache.get("k") == "first"


@pytest.mark.parametrize(("compute", "error"), [(lambda: 1 / 0, ZeroDivisionError), (set, InvalidInput)])
def test_a_failed_recompute_frees_the_key_at_once(pg, conn, compute, error):
    with pytest.raises(error):
        pg.cache.get_or_set("k", compute)
    assert conn.execute("SELECT outcome FROM pgconsole.cache_claim('k')").fetchone() == ("compute",)


async def test_a_cancelled_recompute_frees_the_key_at_once(apg, conn):
    started = []
    task = asyncio.create_task(apg.cache.get_or_set("k", lambda: started.append(1) or asyncio.Event().wait()))
    await eventually_async(lambda: started)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert conn.execute("SELECT outcome FROM pgconsole.cache_claim('k')").fetchone() == ("compute",)


def test_a_slow_recompute_never_overwrites_a_newer_change(pg):
    changes = [
        (lambda key: pg.cache.delete(key), None),
        (lambda key: pg.cache.delete_prefix(key[:1]), None),
        (lambda key: pg.cache.set(key, "new"), "new"),
        (lambda key: pg.cache.set(key, "new", ttl=0), None),
        (lambda key: pg.cache.incr(key), 1),
    ]
    for number, (change, expected) in enumerate(changes):
        key = f"{number}:k"
        assert pg.cache.get_or_set(key, lambda change=change, key=key: [change(key), "stale"][1]) == "stale"
        assert pg.cache.get(key) == expected


def test_what_is_computed_during_an_invalidating_transaction_is_not_stored(pg, conn):
    with conn.transaction():
        assert not pg.cache.delete("k", conn=conn)
        assert pg.cache.get_or_set("k", lambda: "read before the commit") == "read before the commit"
    assert pg.cache.get("k") is None


def test_an_invalidation_that_cannot_see_the_value_fails_rather_than_missing_it(pg, conn):
    conn.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    conn.execute("SELECT 1")
    pg.cache.set("k", "newer than the snapshot")
    with pytest.raises(psycopg.errors.SerializationFailure):
        pg.cache.delete("k", conn=conn)


def test_a_key_being_computed_is_absent(pg):
    def compute():
        return [
            pg.cache.get("k", "absent"),
            pg.cache.get_many(["k"]),
            pg.cache.count(),
            pg.cache.usage().entries,
        ]

    assert pg.cache.get_or_set("k", compute) == ["absent", {}, 0, 0]


def test_jitter_only_shortens(pg):
    for number in range(30):
        pg.cache.get_or_set(f"k:{number}", int, ttl=10_000)
    lives = [info.expires_in for info in pg.cache.browse()]
    assert 8900 < min(lives) < max(lives) - 100 < 9900


def test_a_read_only_client_computes_without_storing(dsn):
    with Client(dsn, read_only=True) as pg:
        assert pg.cache.get_or_set("k", lambda: 1) == 1
        assert pg.cache.get("k") is None
        assert pg.cache.stats() == []


def test_memoize_tells_calls_apart_by_value_and_type(pg):
    @dataclasses.dataclass
    class Point:
        x: int

    calls = []

    @pg.cache.memoize(ttl=60, namespace="shop")
    def describe(thing, detail=False, **extra):
        calls.append(thing)
        return repr(thing)

    things = [
        1,
        1.0,
        True,
        "1",
        [1],
        (1,),
        {1},
        {"a": 1},
        None,
        b"1",
        Point(1),
        datetime.date.min,
        "x" * 5000,
    ]
    for thing in things:
        assert describe(thing) == describe(thing=thing, detail=False) == repr(thing)
    assert len(calls) == len(things)
    assert describe.key(1, a=1, b=2) == describe.key(1, b=2, a=1) != describe.key(1)
    assert describe.invalidate(1)
    assert describe.invalidate_all() == len(things) - 1
    assert [row.namespace for row in pg.cache.stats()] == ["shop"]
    with pytest.raises(InvalidInput, match="key="):
        describe(object())


def test_closures_from_one_factory_keep_apart(pg):
    def greeter(tenant):
        @pg.cache.memoize()
        def greet(times):
            return tenant + (greet(times - 1) if times > 1 else "")

        return greet

    assert (greeter("a")(2), greeter("b")(2)) == ("aa", "bb")
    assert greeter("a").invalidate(2)


def test_closures_over_data_and_functions_keep_apart(pg):
    def without_wraps(function):
        def inner(*args):
            return function(*args)

        return inner

    def reader(settings):
        def read():
            return settings["tenant"]

        return read

    def one():
        return 1

    def two():
        return 2

    functions = [without_wraps(one), without_wraps(two), reader({"tenant": "a"}), reader({"tenant": "b"})]
    assert [pg.cache.memoize()(function)() for function in functions] == [1, 2, "a", "b"]


def test_closures_that_differ_only_in_an_object_are_refused(pg):
    def reader(shop, **options):
        @pg.cache.memoize(**options)
        def read():
            return shop.name

        return read

    first, second = types.SimpleNamespace(name="a"), types.SimpleNamespace(name="b")
    assert reader(first)() == reader(first)() == "a"
    with pytest.raises(InvalidInput, match="other objects"):
        reader(second)
    assert reader(second, key=lambda: second.name)() == "b"


def test_memoize_a_method(pg):
    class Shop:
        calls = 0

        @pg.cache.memoize(key=lambda self, sku: sku)
        def price(self, sku):
            self.calls += 1
            return 5

    shop = Shop()
    assert (shop.price("a"), shop.price("a"), shop.calls) == (5, 5, 1)
    with pytest.raises(InvalidInput, match="every object"):
        pg.cache.memoize()(shop.price)


async def test_memoize_a_coroutine_and_name_the_misuses(pg, apg):
    calls = []

    async def double(number):
        calls.append(number)
        return number * 2

    cached = apg.cache.memoize()(double)
    assert (await cached(2), await cached(2), calls) == (4, 4, [2])
    assert await cached.invalidate(2)
    with pytest.raises(InvalidInput, match="AsyncClient"):
        pg.cache.memoize()(double)
    with pytest.raises(InvalidInput, match="def"):
        pg.cache.memoize()(lambda: 1)
    with pytest.raises(InvalidInput, match="parentheses"):
        pg.cache.memoize(double)
