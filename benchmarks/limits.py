"""The limiter beside `limits` on Redis, and beside the plain upsert that an application would write.

LIMITS_KEYS is the number of keys behind the hot list, and LIMITS_SECONDS the length of each timing.
"""

import asyncio
import itertools
import os
import random
import subprocess
import time
from collections.abc import Awaitable, Callable, Iterator
from ipaddress import IPv4Address

import limits
import limits.aio.strategies
import psycopg
import uvloop
from psycopg_pool import ConnectionPool

from benchmarks.harness import alternate, milliseconds, postgres, public_data, report, run_cases
from benchmarks.redis_server import redis_server
from pgconsole import AsyncClient, Client

SECONDS = float(os.environ.get("LIMITS_SECONDS", 1))
MANY_KEYS = int(os.environ.get("LIMITS_KEYS", 1_000_000))
ROUNDS = 5
GENEROUS, TIGHT = "1000000/hour", "1/hour"
UPSERT = """
    INSERT INTO plain AS p VALUES (%s, 1, now() + interval '1 hour') ON CONFLICT (key) DO UPDATE
    SET hits = CASE WHEN p.ends < now() THEN 1 ELSE p.hits + 1 END,
        ends = CASE WHEN p.ends < now() THEN excluded.ends ELSE p.ends END
    RETURNING hits <= 1000000"""


def returning_keys() -> Iterator[str]:
    """A thousand addresses, in random order."""
    addresses = [str(IPv4Address("198.18.0.0") + number) for number in range(1000)]
    return itertools.cycle(random.Random(0).choices(addresses, k=100_000))


def new_keys() -> Iterator[str]:
    return (f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}" for number in itertools.count())


TRAFFIC = (
    ("1,000 returning addresses", returning_keys, GENEROUS),
    ("1,000 addresses over their limit", returning_keys, TIGHT),
    ("a new address every time", new_keys, GENEROUS),
)


def calls_per_second(hit: Callable[[str], object], keys: Iterator[str]) -> Callable[[], float]:
    def measure(seconds: float = SECONDS) -> float:
        calls, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            for key in itertools.islice(keys, 100):
                hit(key)
            calls += 100
        return calls / elapsed

    measure(SECONDS / 2)
    return measure


def awaits_per_second(
    loop: asyncio.Runner, hit: Callable[[str], Awaitable[object]], keys: Iterator[str]
) -> Callable[[], float]:
    async def caller(deadline: float) -> int:
        calls = 0
        while time.perf_counter() < deadline:
            await hit(next(keys))
            calls += 1
        return calls

    async def measure(seconds: float) -> float:
        start = time.perf_counter()
        calls = await asyncio.gather(*(caller(start + seconds) for _ in range(64)))
        return sum(calls) / (time.perf_counter() - start)

    loop.run(measure(SECONDS / 2))
    return lambda: loop.run(measure(SECONDS))


def one_caller() -> None:
    """The peer uses its fastest strategy, the fixed window; ours is the default token bucket."""
    with (
        postgres() as server,
        redis_server() as url,
        Client(server.dsn()) as pg,
        ConnectionPool(server.dsn(), kwargs={"autocommit": True}) as pool,
    ):
        peer = limits.strategies.FixedWindowRateLimiter(limits.storage.storage_from_string(url))
        with pool.connection() as conn:
            conn.execute("CREATE UNLOGGED TABLE plain (key text PRIMARY KEY, hits int, ends timestamptz)")

        def upsert(key: str) -> object:
            with pool.connection() as conn:
                return conn.execute(UPSERT, [key], prepare=True).fetchone()

        for traffic, keys, rate in TRAFFIC:
            item = limits.parse(rate)
            sides = {
                "pgconsole": calls_per_second(lambda key, rate=rate: pg.limits.hit(key, rate), keys()),
                "limits on Redis": calls_per_second(lambda key, item=item: peer.hit(item, key), keys()),
                "plain upsert through psycopg's pool": calls_per_second(upsert, keys()),
            }
            report(f"limits.hit, one sync caller, {traffic}", alternate(sides, ROUNDS), "hits/s")


def coroutines() -> None:
    with (
        postgres() as server,
        redis_server() as url,
        asyncio.Runner(loop_factory=uvloop.new_event_loop) as loop,
    ):
        pg = AsyncClient(server.dsn())
        storage = limits.storage.storage_from_string(f"async+{url}", implementation="redispy")
        peer = limits.aio.strategies.FixedWindowRateLimiter(storage)
        for traffic, keys, rate in TRAFFIC:
            item = limits.parse(rate)
            sides = {
                "pgconsole": awaits_per_second(loop, lambda key, rate=rate: pg.limits.hit(key, rate), keys()),
                "limits.aio on Redis": awaits_per_second(
                    loop, lambda key, item=item: peer.hit(item, key), keys()
                ),
            }
            report(f"limits.hit, 64 coroutines, {traffic}", alternate(sides, ROUNDS), "hits/s")
        loop.run(pg.close())


def slow_disk() -> None:
    with (
        postgres(slow_disk=True) as slow_server,
        postgres() as fast_server,
        Client(slow_server.dsn()) as slow,
        Client(fast_server.dsn()) as fast,
    ):
        sides = {
            name: calls_per_second(lambda key, pg=pg: pg.limits.hit(key, GENEROUS), returning_keys())
            for name, pg in {"2 ms disk": slow, "fast disk": fast}.items()
        }
        report("limits.hit, one sync caller", alternate(sides, ROUNDS), "hits/s")


def hot_keys() -> None:
    """Every key is active, and they are spread over the five minutes that the list covers."""
    with postgres() as server, Client(server.dsn(), sweep=False) as pg:
        pg.limits.hit("10.0.0.0", GENEROUS)
        with psycopg.connect(server.dsn(), autocommit=True) as conn:
            # Copies of a real row: hitting this many keys one by one would outlast the first of them.
            conn.execute(
                """INSERT INTO pgconsole.limit_keys (key, address, minute, hits, heat, denied, policy, period, quota,
                    burst, algorithm, tokens, at, refill, capacity, rules_version, allowance, span)
                SELECT host(address + n), address + n, minute - n %% 5, 1 + n %% 7, pgconsole.limit_heat(0, 1 + n %% 7),
                    0, policy, period, quota, burst, algorithm, tokens, at, refill, capacity, rules_version, allowance,
                    span
                FROM pgconsole.limit_keys, generate_series(1, %s) n""",
                [MANY_KEYS],
            )
            conn.execute("ANALYZE pgconsole.limit_keys")
        busy = [f"198.51.100.{number}" for number in range(1, 21)]
        pg.limits.hit_many([key for place, key in enumerate(busy) for _ in range(100 - place)], TIGHT)
        assert [row.key for row in pg.limits.top(20)] == busy

        for work, read, times in (
            ("the 20 hottest", lambda: pg.limits.top(20), 21),
            ("the 200 hottest, as on the Limits screen", lambda: pg.limits.top(200), 21),
            ("those that match a filter", lambda: pg.limits.top(200, search="198.51"), 3),
            ("by subnet", lambda: pg.limits.top_subnets(200), 3),
            ("the reach of a rule for a /16", lambda: pg.limits.reach("10.1.0.0/16"), 3),
            ("the first sweep, with its roll-up", pg.sweep, 1),
        ):
            report(f"{MANY_KEYS:,} active keys: {work}", {"pgconsole": milliseconds(read, times)}, "ms")


def replay() -> None:
    """The file has one request a line, with its client in the first column."""
    path = public_data("requests/requests.tsv")
    count = "awk 'NF {print $1}' \"$0\" | LC_ALL=C sort | uniq -c | LC_ALL=C sort -k1,1nr -k2"
    counted = subprocess.run(["sh", "-c", count, path], check=True, capture_output=True, text=True).stdout
    expected = [(key, int(hits)) for hits, key in map(str.split, counted.splitlines())][:1000]
    with postgres() as server, Client(server.dsn()) as pg, open(path) as lines:
        keys = [line.split()[0] for line in lines if line.strip()]
        start = time.perf_counter()
        denied = sum(not pg.limits.hit(key, "60/minute") for key in keys)
        speed = len(keys) / (time.perf_counter() - start)
        ranking = [(row.key, row.hits) for row in pg.limits.top(1000)]
    report(f"replay of {len(keys):,} requests, {denied:,} denied", {"pgconsole": speed}, "hits/s")
    if ranking != expected:
        raise SystemExit("the ranking differs from that of `sort | uniq -c`")
    print(f"  all {len(ranking):,} ranked keys agree with `sort | uniq -c`")


if __name__ == "__main__":
    run_cases(one_caller, coroutines, slow_disk, hot_keys, replay)
