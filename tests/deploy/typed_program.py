"""Only type-checked. Each `type: ignore` marks a mistake that mypy must catch, as an unused one is an error."""

from typing import assert_type

import pgconsole

pg = pgconsole.Client()
apg = pgconsole.AsyncClient()


@pg.task(queue="mail", max_attempts=5, timeout=30)
def send_email(to: str, copies: int = 1) -> bool:
    pgconsole.current_job().progress(1, copies)
    return bool(to)


@apg.schedules.cron("0 3 * * *")
@apg.task
async def resize(width: int = 100) -> None:
    raise pgconsole.Snooze(width)


@pg.cache.memoize(ttl=60)
def price(sku: str) -> int:
    return len(sku)


def blocking() -> None:
    assert_type(send_email("a@example.com"), bool)
    assert_type(send_email.options(delay=60, unique_key="a").enqueue(to="a@example.com"), int)
    assert_type(pg.jobs.enqueue_many("send_email", [{"to": "a"}], queue="mail"), list[int])
    assert_type(pg.jobs.get(1).attempt, int)
    assert_type(pg.jobs.retry([1]).changed, int)
    assert_type(pg.limits.hit("203.0.113.7", "100/minute", cost=2).allowed, bool)
    assert_type(pg.cache.incr("visits"), int)
    assert_type(price("desk"), int)
    assert_type(pg.search.query("articles", "queue", limit=5).hits[0].score, float)
    assert_type(pg.status().queues[0].ready, int)
    with pgconsole.Client() as other, other.lock("report"):
        assert_type(other, pgconsole.Client)

    send_email.enqueue(to=1)  # type: ignore[arg-type]
    send_email.enqueue(too="a")  # type: ignore[call-arg]
    send_email.options(dealy=60)  # type: ignore[call-arg]
    pg.jobs.enqueue("send_email", queue=1)  # type: ignore[arg-type]
    pg.limits.hit("a", "1/day", algorithm="leaky")  # type: ignore[arg-type]
    pg.cache.set("a", 1, ttl=[])  # type: ignore[arg-type]
    pg.search.query("articles")  # type: ignore[call-arg]
    price(1)  # type: ignore[arg-type]
    pgconsole.Clinet()  # type: ignore[attr-defined]


async def awaiting() -> None:
    assert_type(await resize.enqueue(width=5), int)
    assert_type(await apg.jobs.enqueue("resize"), int)
    assert_type((await apg.limits.hit("a", "1/day")).remaining, int)
    assert_type(await apg.cache.delete("a"), bool)
    assert_type((await apg.search.query("articles", "queue")).exact, bool)
    async with apg.lock("report"), apg.subscribe("orders") as messages:
        async for message in messages:
            assert_type(message.payload, str)

    await resize.enqueue(width="wide")  # type: ignore[arg-type]
    await pg.cache.delete("a")  # type: ignore[misc]
    apg.cache.delete("a")  # type: ignore[unused-coroutine]
