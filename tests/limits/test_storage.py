import asyncio

import limits
import limits.aio.strategies
import pytest
from limits.errors import StorageError
from limits.storage import storage_from_string

import pgconsole.contrib.limits_storage  # noqa: F401 (registers the schemes)

every_strategy = pytest.mark.parametrize("strategy", list(limits.strategies.STRATEGIES))
THREE = limits.parse("3/minute")


@pytest.fixture
def storage(dsn):
    storage = storage_from_string(dsn.replace("postgresql", "pgconsole", 1), timeout=30)
    with storage.pg:
        yield storage


@every_strategy
def test_a_strategy_limits_and_its_addresses_show_as_hot_keys(pg, storage, clock, strategy):
    limiter = limits.strategies.STRATEGIES[strategy](storage)
    visitor = ("shop", "203.0.113.7", "login")
    assert not limiter.hit(THREE, *visitor, cost=4)
    assert limiter.hit(THREE, *visitor, cost=0)
    assert [limiter.hit(THREE, *visitor, cost=cost) for cost in (2, 2, 1, 1)] == [True, False, True, False]
    assert not limiter.test(THREE, *visitor)
    assert limiter.get_window_stats(THREE, *visitor).remaining == 0
    assert [(row.key, row.policy, row.hits, row.denied) for row in pg.limits.top()] == [
        ("203.0.113.7", "limits:shop/*/login", 4, 2)
    ]
    assert limiter.hit(hourly := limits.parse("9/hour"), *visitor)
    limiter.clear(THREE, *visitor)
    assert [limiter.get_window_stats(item, *visitor).remaining for item in (THREE, hourly)] == [3, 8]
    assert not limiter.hit(limits.parse("0/minute"), *visitor)

    pg.limits.block("203.0.113.0/24")
    assert not limiter.hit(THREE, *visitor)
    pg.limits.allow("203.0.113.7")
    assert all(limiter.hit(THREE, *visitor) for _ in range(5))


@every_strategy
async def test_the_async_storage_admits_precisely_the_limit(dsn, monkeypatch, strategy):
    monkeypatch.setenv("PGCONSOLE_DSN", dsn)
    storage = storage_from_string("async+pgconsole://", timeout=30)
    limiter = limits.aio.strategies.STRATEGIES[strategy](storage)
    async with storage.pg:
        assert sum(await asyncio.gather(*(limiter.hit(THREE, "bob") for _ in range(20)))) == 3
        assert (await limiter.get_window_stats(THREE, "bob")).remaining == 0
        await limiter.clear(THREE, "bob")
        assert await limiter.test(THREE, "bob", cost=3)


def test_windows_report_their_times(storage, clock):
    name, start = THREE.key_for("bob"), clock.now
    storage.incr(name, 60)
    storage.acquire_entry(name, 3, 60)
    storage.acquire_sliding_window_entry(name, 3, 60, 3)
    clock.advance(30)
    assert (storage.get_expiry(name), storage.get_moving_window(name, 3, 60)) == (start + 60, (start, 1))
    clock.advance(60)
    assert (storage.get(name), storage.get_sliding_window(name, 60)) == (0, (3, 30, 0, 90))


def test_any_name_is_limited_and_reset_spares_other_counters(pg, storage):
    limiter = limits.strategies.FixedWindowRateLimiter(storage)
    for visitor in [(), ("",), ("a\0b", "/x"), ("k" * 5000, "/p" * 5000), ("k" * 5000, "/q" * 5000)]:
        assert [limiter.hit(THREE, *visitor, cost=2) for _ in range(2)] == [True, False]
    pg.limits.hit("a", "1/hour")
    assert storage.reset() == 5
    assert not pg.limits.hit("a", "1/hour")


def test_an_absent_database_is_a_storage_error(tmp_path):
    storage = storage_from_string(f"pgconsole:///db?host={tmp_path}", wrap_exceptions=True)
    with storage.pg:
        assert not storage.check()
        with pytest.raises(StorageError):
            storage.get(THREE.key_for("a"))
