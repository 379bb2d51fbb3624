"""The application that worker processes run in these tests. Tasks leave their traces in the table `marks`."""

import asyncio
import os
import signal
import time

import pgconsole
from tests.support import execute

pg = pgconsole.Client()
idle = pgconsole.Client()


def mark():
    job = pgconsole.current_job()
    execute(pg.database.dsn, "INSERT INTO marks VALUES (%s, %s, %s)", (job.id, job.attempt, os.getpid()))
    return job


def let_go():
    return bool(execute(pg.database.dsn, "SELECT 1 FROM gate"))


@pg.task
def echo(value=None):
    return value


@pg.schedules.cron("0 3 1 1 *")
@pg.task(queue="yearly")
def report():
    pass


@pg.task(max_attempts=1)
def broken():
    raise ValueError("no \x1b[31m good")


@pg.task
def wait_at_gate():
    mark()
    while not let_go():
        time.sleep(0.02)
    return os.getpid()


@pg.task(backoff=0)
def hang_once():
    if mark().attempt == 1 and not let_go():
        time.sleep(600)
    return os.getpid()


@pg.task
async def sleep_for_ever():
    mark()
    await asyncio.sleep(600)


@pg.task(backoff=0)
async def block_the_loop_once():
    if mark().attempt == 1:
        time.sleep(600)


@pg.task(max_attempts=2, backoff=0)
def kill_the_worker():
    os.kill(os.getpid(), signal.SIGKILL)


@pg.task(transactional=True)
def write_then_wait():
    job = pgconsole.current_job()
    job.conn.execute("LOCK effects")  # The next attempt needs it too.
    job.conn.execute("INSERT INTO effects VALUES (%s)", (job.attempt,))
    mark()
    while not let_go():
        time.sleep(0.02)
