"""The shop's tasks, as `pgconsole worker pgconsole.demo.shop:pg` runs them.

The services that they call are imitations with faults of their own; the jobs, retries and crashes are real.
"""

import asyncio
import os
import random
import signal
import time

import pgconsole

pg = pgconsole.Client()

TABLES = """
CREATE TABLE payments (order_id bigint PRIMARY KEY, region text NOT NULL, cents integer NOT NULL,
    paid_at timestamptz NOT NULL DEFAULT now());
CREATE MATERIALIZED VIEW sales_by_region AS
    SELECT region, count(*) AS orders, sum(cents) AS cents FROM payments GROUP BY region;
CREATE UNIQUE INDEX ON sales_by_region (region);
"""
_MOST_MEGAPIXELS = 200


class CardDeclined(pgconsole.Fail):
    pass


@pg.task(queue="payments", transactional=True, timeout=10)
def charge_card(order_id: int, region: str, cents: int, card_token: str) -> dict[str, str]:
    time.sleep(random.uniform(0.05, 0.25))
    if random.random() < 0.004:
        raise CardDeclined("the bank answered: do not honour")
    insert = "INSERT INTO payments (order_id, region, cents) VALUES (%s, %s, %s) ON CONFLICT DO NOTHING"
    pgconsole.current_job().conn.execute(insert, (order_id, region, cents))
    return {"charge": f"ch_{order_id:x}"}


@pg.task(queue="mail", max_attempts=2, backoff=1, timeout=10)
def send_receipt(order_id: int, to: str) -> dict[str, str]:
    return {"message_id": _deliver(to, f"Your order {order_id}")}


def _deliver(to: str, subject: str) -> str:
    """The mail server has a bad ten seconds in every minute and a half."""
    time.sleep(random.uniform(0.03, 0.2))
    if random.random() < (0.6 if time.time() % 90 < 10 else 0.06):
        raise ConnectionError("smtp 451 4.3.0 try again later")
    return f"<{hash((to, subject)) & 0xFFFFFFFF:08x}@shop.example>"


@pg.task(queue="images", timeout=30)
async def resize_image(path: str, megapixels: int) -> dict[str, list[int]]:
    job = pgconsole.current_job()
    widths = [160, 640, 1280]
    for done, width in enumerate(widths):
        job.progress(done, len(widths), f"{width} px")
        await asyncio.sleep(random.uniform(0.15, 0.5))
        if megapixels > _MOST_MEGAPIXELS and job.attempt == 1:
            os.kill(os.getpid(), signal.SIGKILL)  # As the kernel would, out of memory.
    return {"widths": widths}


@pg.task(queue="export")
async def export_orders(region: str) -> dict[str, int]:
    return {"rows": await _query_warehouse(region)}


async def _query_warehouse(region: str) -> int:
    """The warehouse in one region never answers a first request."""
    answer: asyncio.Future[int] = asyncio.get_running_loop().create_future()
    if region != "apac" or pgconsole.current_job().attempt > 1:
        answer.get_loop().call_later(random.uniform(0.1, 0.3), answer.set_result, random.randint(800, 5000))
    return await answer


@pg.schedules.cron("* * * * *")
@pg.task
def refresh_sales() -> None:
    pg.views.refresh("sales_by_region")


@pg.schedules.cron("30 2 * * *", timezone="Europe/Berlin")
@pg.task
def expire_carts() -> int:
    return pg.cache.delete_prefix("cart:")
