import contextlib
import itertools
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from pgconsole.jobs.worker.lifecycle import Worker
from pgconsole.jobs.worker.options import Options
from tests.support import eventually, execute

ROOT = Path(__file__).parents[2]


@pytest.fixture
def sql(dsn):
    return lambda statement, *params: execute(dsn, statement, params or None)


@pytest.fixture
def reaches(pg):
    """Waits for a job to be in a state, and gives it."""
    return lambda job_id, state: eventually(lambda: (job := pg.jobs.get(job_id)).state == state and job)


@pytest.fixture
def work(pg):
    """Starts a worker on threads of this process, for the tasks declared so far, and waits until it is there."""
    started = []

    def start(client=pg, **options):
        def workers():
            return {id for (id,) in execute(client.database.dsn, "SELECT id FROM pgconsole.workers")}

        before = workers()
        worker = Worker(client.database, client.tasks, Options(**options))
        thread = threading.Thread(target=worker.run, daemon=True)
        thread.start()
        started.append((worker, thread))
        (worker.id,), worker.thread = eventually(lambda: workers() - before), thread
        return worker

    yield start
    for worker, _ in started:
        worker.stop(at_once=True)
    for _, thread in started:
        thread.join()


@pytest.fixture
def spawn(dsn, sql, tmp_path):
    """Starts `pgconsole worker` for app.py. `.log()` is what it has written."""
    sql(
        """CREATE TABLE marks (job bigint, attempt int, pid int);
        CREATE TABLE gate ();
        CREATE TABLE effects (attempt int)"""
    )
    started, numbers = [], itertools.count()

    def start(*options):
        log = tmp_path / f"worker{next(numbers)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", "pgconsole", "worker", "tests.worker.app:pg", *map(str, options)],
                env=os.environ | {"PGCONSOLE_DSN": dsn},
                cwd=ROOT,
                stderr=output,
                process_group=0,
            )
        process.log = log.read_text
        started.append(process)
        return process

    yield start
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print(process.log())
