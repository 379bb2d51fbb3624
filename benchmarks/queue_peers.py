"""PGQueuer and procrastinate, doing what the queue suite has pgconsole do.

A drain runs this module as a process of its own, as pgconsole's worker is.
"""

import asyncio
import logging
import subprocess
import sys
import time

import asyncpg
import procrastinate
import psycopg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from pgqueuer.models import Job
from pgqueuer.types import QueueExecutionMode

PAYLOAD = b'{"n": 1}'


async def _pgqueuer(dsn: str) -> tuple[asyncpg.Connection, Queries]:
    connection = await asyncpg.connect(dsn)
    return connection, Queries(AsyncpgDriver(connection))


async def _fresh_pgqueuer(dsn: str) -> tuple[asyncpg.Connection, Queries]:
    connection, queries = await _pgqueuer(dsn)
    if not await connection.fetchval("SELECT to_regclass('pgqueuer')"):
        await queries.install()
    await connection.execute("TRUNCATE pgqueuer, pgqueuer_log")
    return connection, queries


def pgqueuer_enqueue(dsn: str, jobs: int, batch: int) -> float:
    """Jobs a second, `batch` to a call."""

    async def enqueue() -> float:
        connection, queries = await _fresh_pgqueuer(dsn)
        started = time.perf_counter()
        for _ in range(jobs // batch):
            if batch == 1:
                await queries.enqueue("nothing", PAYLOAD)
            else:
                await queries.enqueue(["nothing"] * batch, [PAYLOAD] * batch, [0] * batch)
        seconds = time.perf_counter() - started
        await connection.close()
        return jobs // batch * batch / seconds

    return uvloop.run(enqueue())


def pgqueuer_drain(dsn: str, jobs: int, batch: int | None) -> float:
    pgqueuer_enqueue(dsn, jobs, min(jobs, 10_000))
    span = """SELECT count(*) FILTER (WHERE status = 'successful'), max(created) - min(created)
        FROM pgqueuer_log WHERE status <> 'queued'"""
    return _drain(dsn, "pgqueuer", batch or 0, span, jobs)


async def _pgqueuer_worker(dsn: str, batch: int) -> None:
    manager = QueueManager((await _pgqueuer(dsn))[1])

    @manager.entrypoint("nothing")
    async def nothing(job: Job) -> None:
        pass

    await manager.run(mode=QueueExecutionMode.drain, **({"batch_size": batch} if batch else {}))


def _procrastinate(dsn: str) -> procrastinate.App:
    logging.getLogger("procrastinate").setLevel(logging.ERROR)
    app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=dsn, min_size=4, max_size=10))

    @app.task(name="nothing")
    def nothing(n: int) -> None:
        pass

    return app


def procrastinate_drain(dsn: str, jobs: int, concurrency: int) -> float:
    async def load() -> None:
        async with _procrastinate(dsn).open_async() as app:
            if not await app.check_connection_async():
                await app.schema_manager.apply_schema_async()
            await app.connector.execute_query_async("TRUNCATE procrastinate_jobs CASCADE")
            await app.tasks["nothing"].batch_defer_async(*[{"n": 1}] * jobs)

    asyncio.run(load())
    span = """SELECT count(*) FILTER (WHERE type = 'succeeded'), max(at) - min(at)
        FROM procrastinate_events WHERE type <> 'deferred'"""
    return _drain(dsn, "procrastinate", concurrency, span, jobs)


async def _procrastinate_worker(dsn: str, concurrency: int) -> None:
    async with _procrastinate(dsn).open_async() as app:
        await app.run_worker_async(concurrency=concurrency, wait=False)


def _drain(dsn: str, peer: str, setting: int, span: str, jobs: int) -> float:
    with psycopg.connect(dsn, autocommit=True) as connection:
        connection.execute("ANALYZE pgqueuer" if peer == "pgqueuer" else "ANALYZE procrastinate_jobs")
        connection.execute("CHECKPOINT")
        subprocess.run([sys.executable, "-m", __name__, peer, dsn, str(setting)], check=True)
        ((done, took),) = connection.execute(span)
    assert done == jobs, f"{peer} finished {done} of {jobs} jobs"
    return jobs / took.total_seconds()


if __name__ == "__main__":
    worker = {"pgqueuer": _pgqueuer_worker, "procrastinate": _procrastinate_worker}[sys.argv[1]]
    uvloop.run(worker(sys.argv[2], int(sys.argv[3])))
