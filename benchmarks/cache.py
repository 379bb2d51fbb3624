"""The cache beside Redis, both on TCP loopback, with our statistics and sweep on.

Every read goes to the server and finds a 200-byte JSON document. Ours is decoded and counted; Redis's is
left as bytes, which is Redis at its best.
"""

import asyncio
import contextlib
import itertools
import json
import os
import random
import time
from collections.abc import Awaitable, Callable, Iterator

import psycopg
import redis
import redis.asyncio
import uvloop

from benchmarks.harness import alternate, milliseconds, postgres, report, run_cases
from benchmarks.redis_server import redis_server
from pgconsole import AsyncClient, Client

SECONDS = float(os.environ.get("BENCH_SECONDS", 1.5))
MANY = int(os.environ.get("BENCH_KEYS", 1_000_000))
COROUTINES = 64
VALUE = {"id": 42, "name": "Ada Lovelace", "roles": ["admin", "editor"], "bio": "x" * 125}
ENCODED = json.dumps(VALUE).encode()
KEYS = [f"user:{number}" for number in random.Random(1).sample(range(10**6), 20_000)]


def rate(call: Callable[[str], object]) -> float:
    """Calls a second, from one caller."""
    keys, calls = itertools.cycle(KEYS), 0
    call(KEYS[0])
    started = time.perf_counter()
    while (elapsed := time.perf_counter() - started) < SECONDS:
        for key in itertools.islice(keys, 20):
            call(key)
        calls += 20
    return calls / elapsed


async def concurrent_rate(call: Callable[[str], Awaitable[object]]) -> float:
    keys = itertools.cycle(KEYS)

    async def caller(deadline: float) -> int:
        calls = 0
        while time.perf_counter() < deadline:
            await call(next(keys))
            calls += 1
        return calls

    await asyncio.gather(*(call(key) for key in KEYS[:COROUTINES]))  # Opens the connections.
    started = time.perf_counter()
    calls = await asyncio.gather(*(caller(started + SECONDS) for _ in range(COROUTINES)))
    return sum(calls) / (time.perf_counter() - started)


@contextlib.contextmanager
def filled_cache(*, slow_disk: bool = False) -> Iterator[Client]:
    with postgres(slow_disk=slow_disk) as server, Client(server.dsn()) as pg:
        pg.cache.set_many(dict.fromkeys(KEYS, VALUE), ttl=3600)
        yield pg
        assert not any(row.misses for row in pg.cache.stats())


@contextlib.contextmanager
def filled_redis() -> Iterator[tuple[redis.Redis, str]]:
    assert redis.utils.HIREDIS_AVAILABLE
    with redis_server() as url, redis.Redis.from_url(url) as peer:
        peer.mset(dict.fromkeys(KEYS, ENCODED))
        yield peer, url


def one_caller() -> None:
    with filled_cache() as pg, filled_redis() as (peer, url):
        with redis.Redis.from_url(url, single_connection_client=True) as single:
            reads = {
                "pgconsole": lambda: rate(pg.cache.get),
                "redis-py": lambda: rate(peer.get),
                "redis-py, one connection and no pool": lambda: rate(single.get),
            }
            report("cache.get, one sync caller (target: 1×)", alternate(reads), "/s")
        writes = {
            "pgconsole": lambda: rate(lambda key: pg.cache.set(key, VALUE, 3600)),
            "redis-py": lambda: rate(lambda key: peer.set(key, ENCODED, ex=3600)),
        }
        report("cache.set, one sync caller", alternate(writes), "/s")


def coroutines() -> None:
    with (
        filled_cache() as pg,
        filled_redis() as (_, url),
        asyncio.Runner(loop_factory=uvloop.new_event_loop) as loop,
    ):
        ours, peer = AsyncClient(pg.database.dsn), redis.asyncio.Redis.from_url(url)

        def side(call: Callable[[str], Awaitable[object]]) -> Callable[[], float]:
            return lambda: loop.run(concurrent_rate(call))

        reads = {"pgconsole": side(ours.cache.get), "redis.asyncio": side(peer.get)}
        report(f"cache.get, {COROUTINES} coroutines (target: 3×)", alternate(reads), "/s")
        writes = {
            "pgconsole": side(lambda key: ours.cache.set(key, VALUE, 3600)),
            "redis.asyncio": side(lambda key: peer.set(key, ENCODED, ex=3600)),
        }
        report(f"cache.set, {COROUTINES} coroutines", alternate(writes), "/s")
        loop.run(ours.close())
        loop.run(peer.aclose())


def slow_disk() -> None:
    with filled_cache(slow_disk=True) as slow, filled_cache() as fast:
        calls: dict[str, Callable[[Client], Callable[[str], object]]] = {
            "get": lambda pg: pg.cache.get,
            "set": lambda pg: lambda key: pg.cache.set(key, VALUE, 3600),
        }
        for name, call in calls.items():
            sides = {
                "2 ms disk": lambda call=call: rate(call(slow)),
                "fast disk": lambda call=call: rate(call(fast)),
            }
            report(f"cache.{name}, one sync caller (target: 0.9×)", alternate(sides), "/s")


def figures() -> None:
    """With the most namespaces that there can be, each with a full day of history."""
    with (
        postgres() as server,
        Client(server.dsn()) as pg,
        psycopg.connect(server.dsn(), autocommit=True) as conn,
    ):
        for start in range(0, MANY, 50_000):
            numbers = range(start, min(start + 50_000, MANY))
            pg.cache.set_many({f"space{number % 100}:{number}": number for number in numbers}, ttl=3600)
        conn.execute("""
            INSERT INTO pgconsole.cache_ledger (namespace, at, hits, misses, missed_key)
            SELECT 'space' || n, at, 90, 10, 'space' || n || ':' || random()
            FROM generate_series(0, 99) n, pgconsole.cache_steps, generate_series(now() - kept, now(), step) at""")
        pg.sweep()
        conn.execute("VACUUM ANALYZE")
        assert pg.cache.usage().entries == MANY
        print(f"cache figures with {MANY:,} keys in 100 namespaces (target: under 30 ms)")
        for name, call in {
            "stats": pg.cache.stats,
            "stats, last day": lambda: pg.cache.stats(86400),
            "history, last day": lambda: pg.cache.history(86400),
            "missed keys": pg.cache.missed,
            "usage": pg.cache.usage,
            "a page of keys": lambda: pg.cache.browse("space57:"),
            "sweep, nothing to do": lambda: conn.execute("SELECT pgconsole.sweep('cache')"),
        }.items():
            print(f"  {name:<48}{milliseconds(call):>12.1f} ms", flush=True)


if __name__ == "__main__":
    run_cases(one_caller, coroutines, slow_disk, figures)
