"""The tasks of the fault run. Each run of a job leaves a line in a file, which no database fault can undo."""

import asyncio
import os

import pgconsole

pg = pgconsole.Client()
_runs = os.open(os.environ["FAULTS_RUNS"], os.O_WRONLY | os.O_APPEND)


def _note_run() -> None:
    os.write(_runs, f"{pgconsole.current_job().id} {os.getpid()}\n".encode())


@pg.task(queue="plain", max_attempts=50, backoff=0.05)
async def plain() -> None:
    _note_run()
    await asyncio.sleep(0.02)


@pg.task(queue="transactional", max_attempts=50, backoff=0.05, transactional=True)
def transactional() -> None:
    _note_run()
    job = pgconsole.current_job()
    job.conn.execute("INSERT INTO effects SELECT %s FROM pg_sleep(0.005)", (job.id,))
