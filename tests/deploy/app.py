"""The application that worker processes run in these tests."""

import asyncio
from pathlib import Path

import pgconsole

pg = pgconsole.Client()


@pg.task
def echo(value=None):
    return value


@pg.task(max_attempts=1)
def broken():
    raise ValueError("no café here")


@pg.task(transactional=True)
def record(word):
    pgconsole.current_job().conn.execute("INSERT INTO public.effects VALUES (%s)", (word,))


@pg.task(timeout=600)
async def wait_for(path):
    while not Path(path).exists():
        await asyncio.sleep(0.02)
    return path
