"""Reading and repairing a huge queue. OVERVIEW_JOBS and RETRY_JOBS in the environment change the sizes."""

import asyncio
import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import asyncpg
import psycopg
import uvloop
from pgqueuer import AsyncpgDriver, Queries
from pgqueuer.core.insights import InsightsService

from benchmarks.harness import alternate, milliseconds, percentile, postgres, report, run_cases
from benchmarks.job_table import load_jobs
from pgconsole import Client
from pgconsole.jobs.filter import STATES, JobFilter

JOBS = int(os.environ.get("OVERVIEW_JOBS", 5_000_000))
RETRIED = int(os.environ.get("RETRY_JOBS", 1_000_000))
SMALL = 50_000
# PGQueuer drops a job that succeeds, so only jobs that both sides keep are compared.
BACKLOG = {"ready": 88, "scheduled": 10, "failed": 2}
PAGES = ("", "failed", "ready", "queue:reports", "task:sync_reports", "failed queue:reports", "running")

pg = Client(sweep=False)


@pg.task(queue="probe")
async def probe(sent: float) -> float:
    return time.time() - sent


@contextlib.contextmanager
def pgqueuer_overview(dsn: str, connection: psycopg.Connection[Any]) -> Iterator[Callable[[], Any]]:
    """Its dashboard's headline numbers, over a copy of our jobs."""
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as loop:
        peer = loop.run(asyncpg.connect(dsn))
        queries = Queries(AsyncpgDriver(peer))
        loop.run(queries.install())
        connection.execute("""
            INSERT INTO pgqueuer (priority, created, execute_after, status, entrypoint, payload)
            SELECT priority, created_at, run_at,
                CASE state WHEN 'failed' THEN 'failed' ELSE 'queued' END::pgqueuer_status,
                task, convert_to(payload::text, 'UTF8')
            FROM pgconsole.all_jobs""")
        connection.execute("VACUUM ANALYZE pgqueuer")
        connection.execute("CHECKPOINT")
        yield lambda: loop.run(InsightsService(queries).overview())
        loop.run(peer.close())


@contextlib.contextmanager
def loaded(
    server: Any, name: str, jobs: int, **shape: Any
) -> Iterator[tuple[Client, psycopg.Connection[Any]]]:
    """A database of its own, with a worker's row that serves every task."""
    with psycopg.connect(server.dsn("template1"), autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE postgres")
    with (
        Client(server.dsn(name), sweep=False) as client,
        psycopg.connect(server.dsn(name), autocommit=True) as conn,
    ):
        load_jobs(conn, jobs, **shape)
        conn.execute("""SELECT pgconsole.register_worker(
            'app-1', 4411, ARRAY(SELECT DISTINCT task FROM pgconsole.job_lanes), lease => '1 day')""")
        yield client, conn


def status() -> None:
    with (
        postgres() as server,
        loaded(server, "small", SMALL, mix=BACKLOG) as (small, _),
        loaded(server, "large", JOBS, mix=BACKLOG) as (large, connection),
        pgqueuer_overview(server.dsn("large"), connection) as overview,
    ):
        theirs = overview()
        ours = sum(getattr(queue, state) for queue in large.status().queues for state in STATES)
        assert ours == theirs.queued_total + theirs.failed_total == JOBS
        sides = {
            "pg.status()": lambda: milliseconds(large.status),
            "PGQueuer overview (asyncpg, uvloop)": lambda: milliseconds(overview, 2),
            f"pg.status() of {SMALL:,} jobs": lambda: milliseconds(small.status),
        }
        report(f"Overview of {JOBS:,} jobs in 8 queues", alternate(sides), "ms", lower_is_better=True)


def reads() -> None:
    with postgres() as server, loaded(server, "wide", JOBS, queues=500) as (client, connection):
        connection.execute("CHECKPOINT")
        calls: dict[str, Callable[[], object]] = {
            "pg.status()": client.status,
            "queues.list()": client.queues.list,
            "jobs.stuck()": client.jobs.stuck,
            "jobs.recent_failures()": client.jobs.recent_failures,
            "jobs.events()": client.jobs.events,
            "queues.history() of a day": lambda: client.queues.history(86400),
            "jobs.failures()": client.jobs.failures,
        }
        for text in PAGES:
            calls[f"100 jobs, halfway down: {text or 'all'}"] = lambda text=text: client.jobs.list(
                text, before=JOBS // 2
            )
        print(f"Reads of {JOBS:,} jobs in 500 queues")
        for name, call in calls.items():
            print(f"  {name:<48}{milliseconds(call, 9):12.3g} ms", flush=True)


@contextlib.contextmanager
def probe_worker(dsn: str) -> Iterator[None]:
    command = [
        sys.executable,
        "-m",
        "pgconsole",
        "worker",
        "benchmarks.overview:pg",
        "-q",
        "probe",
        "--quiet",
        "-d",
        dsn,
    ]
    with subprocess.Popen(command) as worker:
        try:
            yield
        finally:
            worker.terminate()


def retry() -> None:
    with (
        postgres() as server,
        loaded(server, "sick", RETRIED, mix={"failed": 100}) as (client, connection),
        probe_worker(server.dsn("sick")),
    ):
        connection.execute("CHECKPOINT")
        probes: list[int] = []

        def send(*_: object) -> bool:
            # Due a moment later, so that the worker claims it in the middle of the next batch.
            probes.append(
                client.jobs.enqueue("probe", {"sent": time.time() + 0.01}, queue="probe", delay=0.01)
            )
            return True

        def waits() -> list[float]:
            found = [client.jobs.wait(job_id, 60).result * 1000 for job_id in probes]
            probes.clear()
            return found

        send()
        waits()
        for _ in range(50):
            send()
            time.sleep(0.03)
        quiet = waits()
        began = time.perf_counter()
        outcome = client.jobs.retry(JobFilter(state="failed"), progress=send)
        seconds = time.perf_counter() - began
        busy = waits()
        assert outcome.changed == client.jobs.count("ready") == RETRIED
        report(
            f"Retry {RETRIED:,} failed jobs by filter, in {seconds:.1f} s",
            {"pgconsole": RETRIED / seconds},
            "jobs/s",
        )
        for percent in (50, 99):
            figures = {"during the retry": percentile(busy, percent), "before it": percentile(quiet, percent)}
            report(
                f"Due to started on a worker of another queue, p{percent}",
                figures,
                "ms",
                lower_is_better=True,
            )


if __name__ == "__main__":
    run_cases(status, reads, retry)
