import asyncio
import collections
import datetime
import decimal
import enum
import random
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgconsole import Client, InvalidInput, NotFound
from tests.support import eventually

ABSENT = object()
text = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]))
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | text,
    lambda inner: st.lists(inner) | st.dictionaries(text, inner),
    max_leaves=10,
)


class Colour(enum.StrEnum):
    RED = "red"


def test_values_come_back_as_they_went_in(pg):
    @given(text.filter(bool), json_values | st.binary())
    def check(key, value):
        pg.cache.set(key, value)
        assert repr(pg.cache.get(key, ABSENT)) == repr(value)
        pg.cache.set_many({key: value, key + "2": value})
        assert repr(pg.cache.get_many([key, key + "2"])) == repr({key: value, key + "2": value})

    check()
    awkward = {"z": 1e22, "a": -0.0, "big": 10**30, "whole": 1.0, "escape": "\\u0000"}
    pg.cache.set_many({"k": awkward, "empty": b""})
    assert repr(pg.cache.get("k")) == repr(awkward)
    assert pg.cache.get("empty") == b""


def test_a_stored_none_is_not_a_miss(pg):
    pg.cache.set("k", None)
    assert pg.cache.get("k", "default") is None
    assert pg.cache.get("other", "default") == "default"
    assert pg.cache.get_many(["k", "other"]) == {"k": None}
    assert pg.cache.get_or_set("k", lambda: 1 / 0) is None


def test_values_that_would_change_are_refused(pg):
    loop, deep = [], []
    loop.append(loop)
    for _ in range(250):
        deep = [deep]
    for value in (
        *((1, 2), {1: "a"}, {"a": {1}}, [b"x"], bytearray(b"x"), datetime.date.today(), decimal.Decimal(1)),
        *(Colour.RED, collections.Counter("a"), float("nan"), [float("inf")], object(), "\0", "\ud800"),
        *(loop, deep, b"x" * (16 * 2**20 + 1), "é" * (8 * 2**20)),
    ):
        with pytest.raises(InvalidInput):
            pg.cache.set_many({"good": 1, "bad": value})
    assert pg.cache.browse() == []


def test_the_largest_key_and_value_fit(pg):
    noise = random.Random(1)
    key, value = noise.randbytes(512).hex(), noise.randbytes(16 * 2**20)
    pg.cache.set(key, value)
    assert pg.cache.get(key) == value


def test_bad_keys_and_lifetimes_are_named(pg):
    for key, cause in [
        ("", "not 0"),
        ("é" * 513, "1,026"),
        ("a\0", "NUL"),
        ("\ud800", "surrogate"),
        (7, "int"),
    ]:
        for call in (pg.cache.get, pg.cache.delete, pg.cache.incr, lambda key: pg.cache.set(key, 1)):
            with pytest.raises(InvalidInput, match=cause):
                call(key)
    for ttl in (-1, float("nan"), float("inf"), "60"):
        with pytest.raises(InvalidInput, match="ttl"):
            pg.cache.set("k", 1, ttl)
    with pytest.raises(InvalidInput, match="not one key"):
        pg.cache.delete_many("abc")


def test_an_expired_value_is_absent_to_every_operation(pg):
    pg.cache.set_many(dict.fromkeys("abcdef", 5), ttl=0)
    assert pg.cache.get("a") is None
    assert pg.cache.get_many(["a", "b"]) == {}
    assert pg.cache.inspect("a") is None
    assert not pg.cache.touch("b", 60)
    assert not pg.cache.delete("c")
    assert pg.cache.add("d", 1)
    assert pg.cache.incr("e") == 1
    assert pg.cache.get_or_set("f", lambda: 2) == 2
    assert [info.key for info in pg.cache.browse()] == ["d", "e", "f"]


def test_values_expire_inside_a_long_transaction(pg, conn):
    with conn.transaction():
        pg.cache.set("k", 1, ttl=0.05)
        eventually(lambda: pg.cache.get("k", conn=conn) is None)


def test_reads_delete_nothing(pg, conn):
    pg.cache.set("k", 1, ttl=0)
    pg.cache.get("k")
    conn.execute("SELECT pgconsole.cache_get('k')")
    assert conn.execute("SELECT count(*) FROM pgconsole.cache_entries").fetchone() == (1,)


def test_add_and_touch(pg):
    assert pg.cache.add("a", 1, ttl=datetime.timedelta(minutes=1))
    assert not pg.cache.add("a", 2)
    assert pg.cache.add_many({"b": 3, "a": 4}) == ["b"]
    assert pg.cache.touch_many(["a", "b", "c", "a"], 3600) == 2
    assert 3500 < pg.cache.inspect("a").expires_in <= 3600
    assert pg.cache.touch("a", None)
    assert (pg.cache.inspect("a").value, pg.cache.inspect("a").expires_in) == (1, None)


def test_many_of_nothing(pg):
    assert pg.cache.get_many([]) == pg.cache.incr_many({}) == {}
    assert pg.cache.set_many({}) == pg.cache.delete_many([]) == pg.cache.touch_many([], 1) == 0


def test_a_counter_gets_its_ttl_once(pg):
    assert pg.cache.incr("n", 5, ttl=60) == 5
    assert pg.cache.incr_many({"n": -2, "m": 1}, ttl=3600) == {"n": 3, "m": 1}
    assert pg.cache.inspect("n").expires_in <= 60 < pg.cache.inspect("m").expires_in
    pg.cache.touch("n", 0)
    assert pg.cache.incr("n", ttl=3600) == 1
    assert pg.cache.inspect("n").expires_in > 60


def test_only_integers_count(pg):
    for value in ("1", 1.5, True, None, b"1", 2**63 - 1):
        pg.cache.set("n", value)
        with pytest.raises(InvalidInput):
            pg.cache.incr("n")
        assert pg.cache.get("n") == value
    with pytest.raises(NotFound):
        pg.cache.incr("absent", create=False)
    assert pg.cache.get("absent") is None


def test_no_increment_is_lost_and_one_add_wins(pg):
    pg.cache.set("expired", 99, ttl=0)
    with ThreadPoolExecutor(8) as threads:
        for key in ("absent", "expired"):
            assert sorted(threads.map(pg.cache.incr, [key] * 200)) == list(range(1, 201))
        assert sum(threads.map(lambda number: pg.cache.add("one", number), range(50))) == 1


def test_overlapping_batches_do_not_deadlock(pg):
    def churn(seed):
        order = random.Random(seed)
        for _ in range(8):
            keys = [f"k:{number}" for number in order.sample(range(60), 40)]
            pg.cache.set_many(dict.fromkeys(keys, 1), ttl=order.choice([0, 60]))
            pg.cache.incr_many(dict.fromkeys(keys, 1))
            pg.cache.touch_many(keys, 60)
            pg.cache.delete_many(keys[:20])
            pg.sweep() if seed else pg.cache.delete_prefix("k:1")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(churn, range(4)))
    pg.sweep()
    assert pg.cache.usage().entries == pg.cache.count()


def test_a_prefix_is_plain_text(pg):
    pg.cache.set_many(dict.fromkeys(["a%:1", "a%:\U0010ffffx", "ab:1", "a_:1", "A%:1"], 1))
    assert pg.cache.count("a%") == pg.cache.delete_prefix("a%") == 2
    assert [info.key for info in pg.cache.browse()] == ["A%:1", "a_:1", "ab:1"]
    with pytest.raises(InvalidInput, match="every key"):
        pg.cache.delete_prefix("")
    assert pg.cache.clear() == 3


def test_deleting_a_prefix_goes_in_batches_and_can_stop(pg):
    pg.cache.set_many({f"k:{number}": 0 for number in range(20_500)})
    assert pg.cache.delete_prefix("k:", progress=lambda done, total: False) == 10_000
    assert pg.cache.delete_prefix("k:") == 10_500


def test_invalidation_joins_the_callers_transaction(pg, conn):
    pg.cache.set_many({"a:1": 1, "b:1": 2})
    with conn.transaction(force_rollback=True):
        assert pg.cache.delete("a:1", conn=conn)
        assert pg.cache.delete_prefix("b:", conn=conn) == 1
        pg.cache.set("c:1", b"new", conn=conn)
        assert pg.cache.get_many(["a:1", "b:1", "c:1"], conn=conn) == {"c:1": b"new"}
        assert pg.cache.get("a:1") == 1
    assert pg.cache.get_many(["a:1", "b:1", "c:1"]) == {"a:1": 1, "b:1": 2}
    with conn.transaction():
        pg.cache.delete("a:1", conn=conn)
    assert pg.cache.get("a:1") is None


async def test_merged_calls_each_get_their_own_answer(apg):
    await asyncio.gather(*(apg.cache.set(f"k:{number}", [number]) for number in range(300)))
    values = await asyncio.gather(*(apg.cache.get(f"k:{number % 400}", "no") for number in range(500)))
    assert values == [[number % 400] if number % 400 < 300 else "no" for number in range(500)]
    assert values[0] is not values[400]
    await asyncio.gather(*(apg.cache.set("same", number) for number in range(5)))
    assert await asyncio.gather(*(apg.cache.incr("same", by) for by in (1, 10, 100))) == [5, 15, 115]
    assert await asyncio.gather(*(apg.cache.delete("same") for _ in range(3))) == [True, False, False]


async def test_one_bad_call_sinks_nobody_else(apg):
    await apg.cache.set("text", "a")
    calls = (apg.cache.incr("n"), apg.cache.incr("text"), apg.cache.get("\0"), apg.cache.get("text"))
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert [type(result) for result in results] == [int, InvalidInput, InvalidInput, str]
    assert await apg.cache.get("n") == 1


async def test_a_held_key_does_not_hold_up_the_writes_merged_with_it(apg, dsn):
    async with await psycopg.AsyncConnection.connect(dsn) as conn:
        await apg.cache.delete("held", conn=conn)
        blocked = asyncio.create_task(apg.cache.set("held", 1))
        await asyncio.gather(apg.cache.set("free", 2))
        assert not blocked.done()
    await blocked
    assert await apg.cache.get_many(["held", "free"]) == {"held": 1, "free": 2}


def test_after_a_crash_the_cache_is_empty_and_works(own_server):
    with Client(own_server.dsn("app", "owner"), sweep=False) as pg:
        pg.cache.set("a:1", 1)
        pg.sweep()
        own_server.stop(crash=True)
        own_server.start()
        assert pg.cache.get("a:1") is None
        assert pg.cache.get_or_set("a:1", lambda: 2) == pg.cache.get("a:1") == 2
        pg.sweep()
        assert [(row.namespace, row.entries, row.sets) for row in pg.cache.stats()] == [("a", 1, 1)]
