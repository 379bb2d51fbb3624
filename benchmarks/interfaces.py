"""Each operation through each interface, at a usual size and at ten times that, on shapes no other suite uses."""

import asyncio
import contextlib
import json
import random
import string
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import psycopg
import uvloop

from benchmarks.harness import milliseconds, postgres, run_cases
from benchmarks.job_table import load_jobs
from pgconsole import AsyncClient, Client
from pgconsole.tui.tabs import TABS
from tests.tui.driver import open_console

SCALES = (1, 10)
_chance = random.Random(3)
_WORDS = ["".join(_chance.choices(string.ascii_lowercase, k=_chance.randint(3, 9))) for _ in range(20_000)]


@dataclass(frozen=True)
class Operation:
    name: str
    call: Callable[[Any], Any]
    """On either client."""
    sql: tuple[Any, ...] = ()
    """A statement and its parameters."""
    command: tuple[str, ...] = ()
    stdin: str = ""


def prose(words: int) -> str:
    return " ".join(_WORDS[int(len(_WORDS) ** _chance.random()) - 1] for _ in range(words))


@contextlib.contextmanager
def database(scale: int) -> Iterator[Client]:
    with postgres() as server, Client(server.dsn()) as pg, pg.database.connect() as connection:
        load_jobs(connection, 50_000 * scale, queues=50 * scale)
        pg.cache.set_many({f"space{n % 40}:{n}": n for n in range(10_000 * scale)})
        pg.limits.hit_many([f"10.{n >> 16}.{n >> 8 & 255}.{n & 255}" for n in range(10_000 * scale)], "9/day")
        books = ({"id": n, "title": prose(5), "body": prose(2_000 * scale)} for n in range(200))
        pg.search.add("books", books, create=True)
        pg.sweep()
        connection.execute("VACUUM ANALYZE")
        yield pg


def operations(pg: Client, scale: int) -> list[Operation]:
    value = {"rows": [{"n": n, "note": prose(12)} for n in range(1_000 * scale)]}
    text, job = json.dumps(value), pg.jobs.enqueue("large", value)
    pg.cache.set("large:1", value)
    keys = [f"space{n % 40}:{n}" for n in range(1_000 * scale)]
    payloads = [{"to": key} for key in keys]
    book = [{"id": "new", "body": prose(2_000 * scale)}]
    words = f"{_WORDS[3]} {_WORDS[400]}"
    union = " UNION ALL ".join(f"SELECT id FROM pgconsole.jobs WHERE id = {n}" for n in range(20 * scale))
    return [
        Operation(
            "enqueue, 100 kB",
            lambda pg: pg.jobs.enqueue("large", value),
            ("SELECT pgconsole.enqueue('large', %s)", text),
            ("jobs", "enqueue", "large", "-"),
            text,
        ),
        Operation(
            "enqueue 1,000 jobs",
            lambda pg: pg.jobs.enqueue_many("small", payloads),
            ("SELECT pgconsole.enqueue_many('small', %s)", json.dumps(payloads)),
            ("jobs", "enqueue", "small", "--lines"),
            "\n".join(map(json.dumps, payloads)),
        ),
        Operation(
            "enqueue 1,000 unique jobs",
            lambda pg: pg.jobs.enqueue_many("unique", payloads, unique_keys=keys),
            ("SELECT pgconsole.enqueue_many('unique', %s, unique_keys => %s)", json.dumps(payloads), keys),
        ),
        Operation(
            "read a job, 100 kB",
            lambda pg: pg.jobs.get(job),
            ("SELECT payload FROM pgconsole.all_jobs WHERE id = %s", job),
            ("jobs", "show", str(job)),
        ),
        Operation(
            "status, 50 queues",
            lambda pg: pg.status(),
            ("SELECT * FROM pgconsole.queue_overview()",),
            ("status",),
        ),
        Operation(
            "a page of jobs, 50 queues",
            lambda pg: pg.jobs.list(),
            ("SELECT pgconsole.find_jobs()",),
            ("jobs", "list"),
        ),
        Operation(
            "count by payload, 50,000 jobs",
            lambda pg: pg.jobs.count('{"user": 7}'),
            ("""SELECT pgconsole.count_jobs('{"payload": {"user": 7}}')""",),
            ("jobs", "count", '{"user": 7}'),
        ),
        Operation("diagnose, 50 queues", lambda pg: pg.health.check(), command=("doctor",)),
        Operation("metrics, 50 queues", lambda pg: pg.health.metrics(), command=("metrics",)),
        Operation(
            "limiter, 1,000 keys",
            lambda pg: pg.limits.hit_many(keys, "1000/minute"),
            ("SELECT * FROM pgconsole.limit_hit_many(%s, 1000, '1 minute')", keys),
        ),
        Operation(
            "hot keys, of 10,000",
            lambda pg: pg.limits.top(),
            ("SELECT * FROM pgconsole.limit_top()",),
            ("limits", "top"),
        ),
        Operation(
            "cache set, 100 kB",
            lambda pg: pg.cache.set("large:1", value),
            ("SELECT pgconsole.cache_set('large:1', %s)", text),
            ("cache", "set", "large:2", "--file", "-"),
            text,
        ),
        Operation(
            "cache get, 100 kB",
            lambda pg: pg.cache.get("large:1"),
            ("SELECT pgconsole.cache_get('large:1')",),
            ("cache", "get", "large:1"),
        ),
        Operation(
            "cache set, 1,000 keys",
            lambda pg: pg.cache.set_many(dict.fromkeys(keys, 1)),
            ("SELECT pgconsole.cache_set_many(%s)", json.dumps(dict.fromkeys(keys, 1))),
        ),
        Operation(
            "cache get, 1,000 keys",
            lambda pg: pg.cache.get_many(keys),
            ("SELECT * FROM pgconsole.cache_get_many(%s)", keys),
        ),
        Operation(
            "index 2,000 words",
            lambda pg: pg.search.add("books", book),
            ("SELECT pgconsole.search_add('books', %s)", json.dumps(book)),
            ("search", "load", "books", "-"),
            json.dumps(book),
        ),
        Operation(
            "search, 2,000-word documents",
            lambda pg: pg.search.query("books", words),
            ("SELECT id, snippet FROM pgconsole.search('books', %s)", words),
            ("search", "query", "books", words),
        ),
        Operation(
            "why, 2,000-word documents",
            lambda pg: pg.search.why("books", words, 7),
            ("SELECT pgconsole.search_why('books', %s, '7')", words),
            ("search", "why", "books", words, "7"),
        ),
        Operation(
            "explain, 20 scans", lambda pg: pg.plans.explain(union, analyze=True), command=("explain", union)
        ),
    ]


def print_rows(headings: tuple[str, ...], rows: dict[tuple[str, str], list[float]]) -> None:
    print(f"{'ms at the size named, and at ten times it':<44}" + "".join(f"{name:>18}" for name in headings))
    for name in dict.fromkeys(name for name, _ in rows):
        cells = (" → ".join(f"{ms:.1f}" for ms in rows.get((name, heading), ())) for heading in headings)
        print(f"  {name:<42}" + "".join(f"{cell:>18}" for cell in cells), flush=True)


def calls() -> None:
    rows: dict[tuple[str, str], list[float]] = defaultdict(list)
    for scale in SCALES:
        with (
            database(scale) as pg,
            psycopg.connect(dsn := pg.database.dsn, autocommit=True) as plain,
            asyncio.Runner(loop_factory=uvloop.new_event_loop) as loop,
        ):
            awaited = AsyncClient(dsn)

            def command(operation: Operation, dsn: str = dsn) -> None:
                arguments = [sys.executable, "-m", "pgconsole", *operation.command, "--dsn", dsn]
                done = subprocess.run(arguments, input=operation.stdin, capture_output=True, text=True)
                assert not done.stderr.startswith("pgconsole:"), done.stderr

            for op in operations(pg, scale):
                ways = {
                    "sync": lambda op=op: op.call(pg),
                    "async": lambda op=op, awaited=awaited: loop.get_loop().run_until_complete(
                        op.call(awaited)
                    ),
                    "SQL": op.sql and (lambda op=op: plain.execute(op.sql[0], op.sql[1:] or None).fetchall()),
                    "CLI": op.command and (lambda op=op: command(op)),
                }
                for way, call in ways.items():
                    if call:
                        rows[op.name, way].append(milliseconds(call, 3 if way == "CLI" else 5))
            loop.run(awaited.close())
    print_rows(("sync", "async", "SQL", "CLI"), rows)


def threads() -> None:
    with postgres() as server, Client(server.dsn()) as pg:
        work = {
            "enqueue": lambda key: pg.jobs.enqueue("small", {"to": key}),
            "limits.hit": lambda key: pg.limits.hit(key, "1000/minute"),
            "cache.get_or_set": lambda key: pg.cache.get_or_set(key, lambda: 1),
        }
        keys, rows = [f"user:{n % 500}" for n in range(10_000)], defaultdict(list)
        for scale in SCALES:
            with ThreadPoolExecutor(20 * scale) as pool:
                for name, call in work.items():
                    took = milliseconds(lambda call=call, pool=pool: list(pool.map(call, keys)), 3)
                    rows[f"10,000 × {name}, 20 threads", "sync"].append(took)
    print_rows(("sync",), rows)


def views() -> None:
    """One refresh of each view, on the same data."""
    rows: dict[tuple[str, str], list[float]] = defaultdict(list)

    async def visit_all(dsn: str) -> None:
        async with open_console(dsn) as console:
            for again in (False, True):
                for pane in (pane for panes in TABS.values() for pane in panes):
                    console.app.show_pane(pane)
                    await console.until(
                        lambda pane=pane: type(console.app.pane) is pane and console.app.pane.loaded
                    )
                    began = time.perf_counter()
                    await console.app.pane.load()
                    if again:
                        rows[pane.NAME, "console"].append((time.perf_counter() - began) * 1000)

    for scale in SCALES:
        with database(scale) as pg:
            operations(pg, scale)
            asyncio.run(visit_all(pg.database.dsn))
    print_rows(("console",), rows)


if __name__ == "__main__":
    run_cases(calls, threads, views)
