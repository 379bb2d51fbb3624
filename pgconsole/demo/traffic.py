"""The shop's visitors: orders, uploads, page views, searches, and one address that guesses passwords."""

import asyncio
import contextlib
import itertools
import random
import sys
import time
from collections.abc import Awaitable, Callable

import pgconsole
from pgconsole.demo.corpus import INDEX, QUERIES, load_corpus

pg = pgconsole.AsyncClient()

_ABUSER = "198.51.100.9"
_VISITORS = [f"{network}.{host}" for network in ("203.0.113", "192.0.2") for host in range(3, 250, 4)]
random.shuffle(_VISITORS)
_order_ids = itertools.count(48_211)


def _popular(count: int) -> int:
    """From 0, with the first few far the likeliest."""
    return int((count + 1) ** random.random()) - 1


async def _order() -> None:
    order_id = next(_order_ids)
    payment = {
        "order_id": order_id,
        "region": random.choice(("emea", "amer", "apac")),
        "cents": random.randint(500, 25_000),
        "card_token": f"tok_{random.getrandbits(64):016x}",
    }
    await pg.jobs.enqueue("charge_card", payment, queue="payments")
    await pg.jobs.enqueue(
        "send_receipt", {"order_id": order_id, "to": f"customer{_popular(900)}@example.com"}, queue="mail"
    )


async def _upload_album() -> None:
    album = random.randint(100, 999)
    photos = [
        {"path": f"albums/{album}/{number}.jpg", "megapixels": random.choice((8, 12, 48))}
        for number in range(random.randint(60, 110))
    ]
    await pg.jobs.enqueue_many("resize_image", photos, queue="images")


async def _upload_panorama() -> None:
    await pg.jobs.enqueue(
        "resize_image", {"path": "albums/panorama.tiff", "megapixels": 950}, queue="images", priority=1
    )


async def _export() -> None:
    await pg.jobs.enqueue("export_orders", {"region": random.choice(("emea", "amer"))}, queue="export")


async def _export_from_the_silent_warehouse() -> None:
    await pg.jobs.enqueue("export_orders", {"region": "apac"}, queue="export", unique_key="apac")


async def _misspelt_receipt() -> None:
    payload = {"order_id": next(_order_ids), "to": "support@example.com"}
    await pg.jobs.enqueue("send_reciept", payload, queue="mail", unique_key="resend")


async def _view_page() -> None:
    visitor, product = _VISITORS[_popular(len(_VISITORS))], _popular(150)
    if not await pg.limits.hit(visitor, "300/minute", policy="api"):
        return
    await pg.cache.get_or_set(f"session:{visitor}", lambda: {"currency": "EUR"}, ttl=300)
    await pg.cache.get_or_set(
        f"product:{product}", lambda: {"id": product, "stock": random.randint(0, 40)}, ttl=120
    )
    # The fault to find on the Cache tab: the time is part of the key.
    await pg.cache.get_or_set(
        f"price:{product}:{int(time.time())}", lambda: random.randint(500, 25_000), ttl=30
    )


async def _log_in() -> None:
    await pg.limits.hit(
        _ABUSER if random.random() < 0.95 else random.choice(_VISITORS), "10/minute", policy="login"
    )


async def _search() -> None:
    await pg.search.query(INDEX, random.choice(QUERIES))


def _index_the_manual() -> None:
    with pgconsole.Client() as loader:
        load_corpus(loader)


async def _repeat(act: Callable[[], Awaitable[None]], every: float, first: float = 0) -> None:
    await asyncio.sleep(first)
    while True:
        with contextlib.suppress(pgconsole.Error):  # The user may restart the server, or drop the index.
            await act()
        await asyncio.sleep(every * random.uniform(0.5, 1.5))


async def main() -> None:
    """Runs until the demo closes this process's standard input."""
    for _ in range(8):  # Enough to establish how long an export usually takes.
        await _export()
    habits = asyncio.gather(
        _repeat(_order, 0.25),
        _repeat(_upload_album, 40),
        _repeat(_upload_panorama, 120, first=15),
        _repeat(_export, 4),
        _repeat(_export_from_the_silent_warehouse, 90),
        _repeat(_misspelt_receipt, 240),
        _repeat(_view_page, 0.06),
        _repeat(_log_in, 0.12),
        _repeat(_search, 3, first=8),
    )
    await asyncio.to_thread(_index_the_manual)
    await asyncio.to_thread(sys.stdin.read)
    habits.cancel()


if __name__ == "__main__":
    asyncio.run(main())
