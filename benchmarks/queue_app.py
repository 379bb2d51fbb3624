"""The tasks that the queue suite's workers run."""

import time

import pgconsole

pg = pgconsole.Client()
threaded = pgconsole.Client()


@pg.task
async def nothing(n: int) -> None:
    pass


@pg.task
async def lateness(sent: float) -> float:
    return time.monotonic() - sent


@threaded.task(name="nothing")
def nothing_in_a_thread(n: int) -> None:
    pass
