"""The job queue beside PGQueuer and procrastinate, on one durable server.

A drain is one worker process on a loaded queue. Its rate is the jobs divided by the time from the first claim to
the last completion, by the timestamps that each side stores, so nobody's start-up counts.

BENCH_JOBS, BENCH_BACKLOG and BENCH_ROUNDS set smaller sizes, for tuning.
"""

import contextlib
import functools
import os
import random
import re
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import psutil
import psycopg
import uvloop

from benchmarks import queue_peers as peers
from benchmarks.harness import alternate, percentile, postgres, report, run_cases
from pgconsole import AsyncClient, Client
from pgconsole.db.listen import Listener
from pgconsole.db.server import PrivateServer

JOBS = int(os.environ.get("BENCH_JOBS", 200_000))
BACKLOG = int(os.environ.get("BENCH_BACKLOG", 5_000_000))
ROUNDS = int(os.environ.get("BENCH_ROUNDS", 3))
# The best of those tried for each side.
BEST = ("--concurrency", "2000")
BEST_THREADED = ("--concurrency", "200")
PGQUEUER_BATCH, PROCRASTINATE_CONCURRENCY = 1000, 10
BULK = 10_000


def sql(dsn: str, statement: str, *params: object) -> list[Any]:
    with psycopg.connect(dsn, autocommit=True) as connection:
        cursor = connection.execute(statement, params or None)
        return cursor.fetchall() if cursor.description else []


def empty(dsn: str) -> None:
    sql(dsn, "TRUNCATE pgconsole.jobs, pgconsole.finished_jobs")


def load(dsn: str, jobs: int, delay: float | None = None) -> int:
    """Returns the first new id."""
    with Client(dsn, sweep=False) as pg:
        firsts = [
            pg.jobs.enqueue_many("nothing", [{"n": 1}] * min(100_000, jobs - done), delay=delay)[0]
            for done in range(0, jobs, 100_000)
        ]
    sql(dsn, "ANALYZE pgconsole.jobs")
    sql(dsn, "CHECKPOINT")
    return firsts[0]


@contextlib.contextmanager
def worker(dsn: str, *options: str, client: str = "pg") -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", "pgconsole", "worker", f"benchmarks.queue_app:{client}", *options]
    with subprocess.Popen(
        command, env=os.environ | {"PGCONSOLE_DSN": dsn}, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def rate(dsn: str, first: int, jobs: int) -> float:
    span = """SELECT count(*), max(finished_at) - min(started_at) FROM pgconsole.finished_jobs
        WHERE state = 'succeeded' AND id >= %s AND id < %s"""
    ((done, took),) = sql(dsn, span, first, first + jobs)
    assert done == jobs, f"pgconsole finished {done} of {jobs} jobs"
    return float(jobs / took.total_seconds())


def drain_more(dsn: str, *options: str, client: str = "pg", snapshot: bool = False) -> float:
    first = load(dsn, JOBS)
    with psycopg.connect(dsn, autocommit=True) as holder:
        if snapshot:
            holder.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT txid_current()")
        with worker(dsn, "--burst", *options, client=client) as process:
            process.wait()
    return rate(dsn, first, JOBS)


def drain(dsn: str, *options: str, client: str = "pg", snapshot: bool = False) -> float:
    empty(dsn)
    return drain_more(dsn, *options, client=client, snapshot=snapshot)


def best() -> None:
    with postgres() as server:
        dsn = server.dsn()
        sides = {
            f"pgconsole {' '.join(BEST)}": lambda: drain(dsn, *BEST),
            f"PGQueuer, batches of {PGQUEUER_BATCH}": lambda: peers.pgqueuer_drain(dsn, JOBS, PGQUEUER_BATCH),
        }
        report(
            f"Drain {JOBS:,} no-op async jobs, best settings (target 3×)", alternate(sides, ROUNDS), "jobs/s"
        )


def defaults() -> None:
    with postgres() as server:
        dsn = server.dsn()
        sides = {"pgconsole": lambda: drain(dsn), "PGQueuer": lambda: peers.pgqueuer_drain(dsn, JOBS, None)}
        report(f"Drain {JOBS:,} no-op async jobs, defaults (target 2×)", alternate(sides, ROUNDS), "jobs/s")


def threads() -> None:
    fewer = JOBS // 40
    with postgres() as server:
        dsn = server.dsn()
        sides = {
            f"pgconsole {' '.join(BEST_THREADED)}": lambda: drain(dsn, *BEST_THREADED, client="threaded"),
            f"procrastinate, concurrency {PROCRASTINATE_CONCURRENCY}, {fewer:,} jobs": lambda: (
                peers.procrastinate_drain(dsn, fewer, PROCRASTINATE_CONCURRENCY)
            ),
        }
        report(f"Drain {JOBS:,} no-op def jobs (target 10×)", alternate(sides, ROUNDS), "jobs/s")


def enqueue_blocking(dsn: str, jobs: int, batch: int) -> float:
    empty(dsn)
    with Client(dsn) as pg:
        pg.settings()
        started = time.perf_counter()
        for _ in range(jobs // batch):
            if batch == 1:
                pg.jobs.enqueue("nothing", {"n": 1})
            else:
                pg.jobs.enqueue_many("nothing", [{"n": 1}] * batch)
        return jobs // batch * batch / (time.perf_counter() - started)


async def enqueue_awaited(dsn: str, jobs: int) -> float:
    empty(dsn)
    async with AsyncClient(dsn) as pg:
        await pg.settings()
        started = time.perf_counter()
        for _ in range(jobs):
            await pg.jobs.enqueue("nothing", {"n": 1})
        return jobs / (time.perf_counter() - started)


def enqueue() -> None:
    singles = JOBS // 20
    with postgres() as server:
        dsn = server.dsn()
        sides = {
            "pgconsole": lambda: enqueue_blocking(dsn, JOBS, BULK),
            "PGQueuer": lambda: peers.pgqueuer_enqueue(dsn, JOBS, BULK),
        }
        report(f"Enqueue {JOBS:,} jobs, {BULK:,} a call (target 3×)", alternate(sides, ROUNDS), "jobs/s")
        sides = {
            "pgconsole": lambda: enqueue_blocking(dsn, singles, 1),
            "pgconsole, awaited": lambda: uvloop.run(enqueue_awaited(dsn, singles)),
            "PGQueuer": lambda: peers.pgqueuer_enqueue(dsn, singles, 1),
        }
        report(f"Enqueue {singles:,} jobs, one a call (target 1.5×)", alternate(sides, ROUNDS), "jobs/s")


def latency() -> None:
    count = max(JOBS // 200, 100)
    with postgres() as server, worker(server.dsn()), Client(server.dsn()) as pg:
        pg.jobs.wait(pg.jobs.enqueue("nothing", {"n": 1}), 30)
        for _ in range(count):
            time.sleep(random.uniform(0.01, 0.03))
            last = pg.jobs.enqueue("lateness", {"sent": time.monotonic()})
        pg.jobs.wait(last, 30)
        results = "SELECT result::float8 * 1000 FROM pgconsole.finished_jobs WHERE task = 'lateness'"
        waits = [row[0] for row in sql(server.dsn(), results)]
    title = f"From calling enqueue to the task's start, idle worker, {count:,} jobs"
    report(f"{title} (target 3 ms)", {"median": statistics.median(waits)}, "ms")
    report(f"{title} (target 10 ms)", {"99th percentile": percentile(waits, 99)}, "ms")


@contextlib.contextmanager
def console(dsn: str) -> Iterator[None]:
    """What an open console asks of the database: the feed when its doorbell rings, and the status each second."""
    from pgconsole.jobs.feed import EVENTS_CHANNEL

    def follow() -> None:
        with Client(dsn) as pg, contextlib.closing(Listener(pg.database, [EVENTS_CHANNEL])) as listener:
            cursor, status_at = None, 0.0
            while not closed.wait(0.05):
                listener.wait(0.5)
                cursor = pg.jobs.events(cursor).cursor
                if time.monotonic() > status_at:
                    pg.status()
                    status_at = time.monotonic() + 1

    closed, thread = threading.Event(), threading.Thread(target=follow)
    thread.start()
    try:
        yield
    finally:
        closed.set()
        thread.join()


def pgbench(server: PrivateServer, statement: str) -> float:
    seconds = max(JOBS // 40_000, 2)
    command = [server.binaries / "pgbench", "-n", "-Mprepared", "-c32", f"-T{seconds}", "-f-", server.dsn()]
    output = subprocess.run(command, input=statement, capture_output=True, text=True, check=True).stdout
    return float(re.findall(r"tps = ([\d.]+)", output)[0])


def producers() -> None:
    with postgres(slow_disk=True) as server, worker(server.dsn()), console(server.dsn()):
        sql(server.dsn(), "CREATE TABLE plain (id bigserial PRIMARY KEY, task text, payload jsonb)")
        with Client(server.dsn()) as pg:
            pg.jobs.wait(pg.jobs.enqueue("nothing", {"n": 1}), 30)
        values = """('nothing', '{"n": 1}')"""
        statements = {
            "the worker listening": "SELECT pgconsole.enqueue" + values.replace("nothing", "for_another"),
            "the worker also running them": f"SELECT pgconsole.enqueue{values}",
            "a plain INSERT": f"INSERT INTO plain (task, payload) VALUES {values}",
        }
        figures = alternate(
            {name: functools.partial(pgbench, server, text) for name, text in statements.items()}, ROUNDS
        )
    plain = {"a plain INSERT": figures.pop("a plain INSERT")}
    for name, figure in figures.items():
        report("32 SQL producers on a 2 ms disk (target 0.7×)", {name: figure, **plain}, "jobs/s")


def snapshot() -> None:
    with postgres() as server:
        dsn = server.dsn()
        sides = {"snapshot held": lambda: drain(dsn, *BEST, snapshot=True), "none": lambda: drain(dsn, *BEST)}
        report(
            f"Drain {JOBS:,} jobs under an old snapshot (target 0.75×)", alternate(sides, ROUNDS), "jobs/s"
        )


def drain_backlog(dsn: str) -> tuple[float, float, list[float]]:
    """The rate over the first jobs and over all of them, and the worker's megabytes along the way."""
    empty(dsn)
    first, megabytes = load(dsn, BACKLOG), []
    with worker(dsn, "--burst", *BEST) as process, contextlib.suppress(psutil.NoSuchProcess):
        while process.poll() is None:
            megabytes.append(psutil.Process(process.pid).memory_info().rss / 2**20)
            time.sleep(0.1)
    return rate(dsn, first, JOBS), rate(dsn, first, BACKLOG), megabytes


def backlog() -> None:
    def median_drain() -> float:
        return statistics.median(drain_more(dsn, *BEST) for _ in range(ROUNDS))

    with postgres() as server:
        dsn = server.dsn()
        usual = statistics.median(drain(dsn, *BEST) for _ in range(ROUNDS))
        waiting, overall, megabytes = drain_backlog(dsn)
        sql(dsn, "VACUUM ANALYZE")
        finished = median_drain()
        empty(dsn)
        load(dsn, BACKLOG, delay=86_400)
        sql(dsn, "VACUUM ANALYZE")
        scheduled = median_drain()
    figures = {
        "nothing else": usual,
        f"{BACKLOG:,} waiting": waiting,
        f"{BACKLOG:,} waiting, drained to the end": overall,
        f"{BACKLOG:,} scheduled": scheduled,
        f"{BACKLOG:,} finished": finished,
    }
    report(f"Drain {JOBS:,} jobs beside a backlog (target: at most 1.25× slower)", figures, "jobs/s")
    moments = {
        "after a tenth": megabytes[len(megabytes) // 10],
        "after nine tenths": megabytes[-len(megabytes) // 10],
    }
    report(
        f"Worker memory over {BACKLOG:,} jobs (target 100 MB, flat)",
        {"peak": max(megabytes), **moments},
        "MB",
    )


if __name__ == "__main__":
    run_cases(best, defaults, threads, enqueue, latency, producers, snapshot, backlog)
