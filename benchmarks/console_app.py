"""The load under the console's benchmark: a task that does nothing and, as a script, its producer."""

import sys
import time

from pgconsole import Client

pg = Client(sweep=False)
_BATCHES_A_SECOND = 20


@pg.task(queue="load")
async def tick(n: int) -> None:
    pass


def produce(jobs_a_second: int) -> None:
    batch = [{"n": n} for n in range(jobs_a_second // _BATCHES_A_SECOND)]
    due = time.monotonic()
    while True:
        pg.jobs.enqueue_many("tick", batch)
        due += 1 / _BATCHES_A_SECOND
        time.sleep(max(due - time.monotonic(), 0))


if __name__ == "__main__":
    produce(int(sys.argv[1]))
