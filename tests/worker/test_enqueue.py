import dataclasses
import os
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import psycopg
import pytest

from pgconsole import InvalidInput
from tests.support import eventually


def test_options_are_stored(pg):
    job = pg.jobs.get(
        pg.jobs.enqueue("t", {"a": 1}, queue="q", priority=3, delay=60, max_attempts=2, timeout=1.5)
    )
    assert (job.task, job.payload, job.queue, job.priority) == ("t", {"a": 1}, "q", 3)
    assert (job.state, job.attempt, job.max_attempts, job.timeout) == ("scheduled", 0, 2, 1.5)
    assert job.run_at - job.created_at == timedelta(seconds=60)


def test_a_time_in_the_past_is_ready_and_does_not_jump_the_queue(pg):
    job = pg.jobs.get(pg.jobs.enqueue("t", run_at=datetime(2001, 1, 1, tzinfo=UTC)))
    assert (job.state, job.queue, job.run_at) == ("ready", "default", job.created_at)


def test_many_come_back_in_order(pg, sql):
    ids = pg.jobs.enqueue_many("t", ({"n": n} for n in range(500)))
    assert sql("SELECT id, (payload->'n')::int FROM pgconsole.jobs ORDER BY 2") == list(
        zip(ids, range(500), strict=True)
    )
    assert pg.jobs.enqueue_many("t", []) == []


async def test_the_async_client_awaits_the_same_calls(apg, dsn):
    @apg.task(queue="mail")
    async def send(to): ...

    assert (await apg.jobs.get(await send.enqueue(to="a"))).queue == "mail"
    async with await psycopg.AsyncConnection.connect(dsn) as conn:
        await send.options(conn=conn).enqueue(to="b")
        await apg.jobs.enqueue_many("send", [{"to": "c"}], conn=conn)
        await conn.rollback()
    assert await apg.jobs.count() == 1


def test_a_job_shares_the_fate_of_the_callers_transaction(pg, conn):
    with conn.transaction(force_rollback=True):
        pg.jobs.enqueue("t", conn=conn)
    with conn.transaction():
        pg.jobs.enqueue_many("t", [{}, {}], conn=conn)
        assert pg.jobs.count() == 0
    assert pg.jobs.count() == 2


def test_a_tasks_declaration_holds_for_jobs_enqueued_by_name_and_from_sql(pg, sql):
    ((early,),) = sql("SELECT pgconsole.enqueue('send')")
    ((explicit,),) = sql("SELECT pgconsole.enqueue('send', max_attempts => 9, timeout => '1 minute')")

    @pg.task(queue="mail", priority=4, max_attempts=2, timeout=30)
    def send(): ...

    by_name = pg.jobs.get(pg.jobs.enqueue("send"))
    assert (by_name.queue, by_name.priority, by_name.max_attempts, by_name.timeout) == ("mail", 4, 2, 30)
    pg.run_jobs()
    assert [(job.max_attempts, job.timeout) for job in map(pg.jobs.get, (early, explicit))] == [
        (2, 30),
        (9, 60),
    ]
    late = pg.jobs.get(sql("SELECT pgconsole.enqueue('send')")[0][0])
    assert (late.queue, late.priority, late.max_attempts) == ("mail", 4, 2)


def nested(depth):
    value = {}
    for _ in range(depth):
        value = {"a": value}
    return value


def test_a_batch_that_would_exhaust_the_server_is_refused_unsent(pg):
    for payloads in ([{"a": [1] * 10_000}] * 301, [{}] * 1_000_001):
        with pytest.raises(InvalidInput, match="1,000,000 jobs and 3,000,000 JSON values"):
            pg.jobs.enqueue_many("work", payloads)
    assert pg.jobs.list() == []


def test_bad_input_is_named_and_changes_nothing(pg, sql):
    for arguments, cause in [
        ({"payload": [1]}, "must be a JSON object, not array"),
        ({"payload": {"a": "x" * 5_000_000}}, "over the limit of 4 MB"),
        ({"payload": nested(300)}, "nested more than 200"),
        ({"payload": {"a": object()}}, "cannot be stored as JSON"),
        ({"payload": {"a": "\0"}}, "NUL"),
        ({"task": ""}, "task's name"),
        ({"queue": "q" * 201}, "queue's name"),
        ({"delay": -1}, "delay"),
        ({"delay": 1, "run_at": datetime.now(UTC)}, "not both"),
        ({"run_at": datetime(2030, 1, 1)}, "time zone"),
        ({"max_attempts": 0}, "max_attempts"),
        ({"timeout": 0}, "timeout"),
        ({"priority": 2**40}, "out of range"),
        ({"unique_key": "k" * 1001}, "unique_key"),
        ({"to": "a"}, "no option 'to'"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            pg.jobs.enqueue(**{"task": "t", **arguments})
    with pytest.raises(InvalidInput, match="payload number 2 must be a JSON object"):
        pg.jobs.enqueue_many("t", [{}, 3])
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="4 MB"):
        sql("SELECT pgconsole.enqueue('t', jsonb_build_object('a', repeat('x', 5000000)))")
    assert pg.jobs.count() == 0


def test_arguments_are_checked_against_the_task(pg):
    @pg.task
    def send(to, subject="hi"):
        return to

    assert send("a") == "a"
    assert pg.jobs.get(send.enqueue("a", subject="s")).payload == {"to": "a", "subject": "s"}
    for call, cause in [
        (lambda: send.enqueue(), "needs 'to'"),
        (lambda: send.enqueue(to="a", cc="b"), "no parameter 'cc'"),
        (lambda: send.enqueue(to="a", delay=5), r"\.options\(\)"),
        (lambda: send.enqueue("a", "b", "c"), "too many"),
        (lambda: pg.task(name="send")(lambda: None), "already the task send"),
        (lambda: pg.task(lambda *rest: None), "needs a name"),
        (lambda: pg.task(max_attempts=0), "max_attempts"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            call()


@dataclasses.dataclass
class Address:
    city: str


def test_annotated_arguments_arrive_as_they_were_sent(pg):
    sent = {
        "at": datetime.now(UTC),
        "key": uuid.uuid4(),
        "price": Decimal("1.10"),
        "places": [Address("Oslo")],
        "stock": {3: 4},
        "note": "2020-01-01",
    }
    received = {}

    @pg.task
    def order(
        at: "datetime",
        key: uuid.UUID | None,
        price: Decimal,
        places: list[Address],
        stock: dict[int, int],
        note: "OnlyForTypeCheckers",  # noqa: F821
    ):
        received.update(at=at, key=key, price=price, places=places, stock=stock, note=note)

    order.enqueue(**sent)
    pg.run_jobs()
    assert received == sent


def test_uniqueness_covers_every_live_state_and_never_resets_a_job(pg, work, reaches):
    release = threading.Event()

    @pg.task
    def sync(n):
        release.wait(30)

    first = sync.options(unique_key="a", delay=60).enqueue(n=1)
    assert sync.options(unique_key="a").enqueue(n=2) == first
    assert pg.jobs.enqueue("other", unique_key="a") != first
    pg.jobs.retry([first])
    assert sync.options(unique_key="a").enqueue(n=3) == first
    work()
    reaches(first, "running")
    assert sync.options(unique_key="a").enqueue(n=4) == first
    release.set()
    job = reaches(first, "succeeded")
    assert (job.payload, job.attempt) == ({"n": 1}, 1)
    assert sync.options(unique_key="a").enqueue(n=5) != first


def test_a_duplicate_that_races_workers_always_gets_an_id(pg, work):
    pg.task(name="t")(lambda: None)
    work()
    with ThreadPoolExecutor(4) as threads:
        ids = list(threads.map(lambda _: pg.jobs.enqueue("t", unique_key="a"), range(400)))
    assert None not in ids
    assert eventually(lambda: pg.jobs.count() == len(set(ids)))


def test_many_with_unique_keys(pg):
    held = pg.jobs.enqueue("t", unique_key="b")
    z, b, loose, z_again = pg.jobs.enqueue_many(
        "t", [{"n": n} for n in range(4)], unique_keys=["z", "b", None, "z"]
    )
    assert (b, z_again) == (held, z)
    assert [pg.jobs.get(job).payload for job in (z, loose)] == [{"n": 0}, {"n": 2}]


def test_a_twin_outside_the_snapshot_is_a_serialization_failure(pg, conn):
    conn.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    pg.jobs.enqueue("t", unique_key="a")
    with pytest.raises(psycopg.errors.SerializationFailure):
        pg.jobs.enqueue("t", unique_key="a", conn=conn)


def test_ids_go_past_32_bits(pg, sql):
    sql("ALTER TABLE pgconsole.jobs ALTER id RESTART 5000000000")
    job = pg.task(name="t")(lambda: "done").enqueue()
    assert pg.run_jobs() == [job] == [5_000_000_000]
    assert pg.jobs.get(job).result == "done"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_the_parents_connections_alone(pg):
    pg.jobs.enqueue("t")
    if not (child := os.fork()):
        try:
            for n in range(50):
                pg.jobs.enqueue("child", {"n": n})
            pg.close()
        finally:
            os._exit(0)
    ids = [pg.jobs.enqueue("parent") for _ in range(50)]
    os.waitpid(child, 0)
    assert {pg.jobs.get(job).task for job in ids} == {"parent"}
    assert pg.jobs.count() == 101


def test_one_ring_a_transaction_and_an_open_one_silences_nobody(pg, conn, dsn):
    conn.execute("LISTEN pgconsole_jobs")
    with psycopg.connect(dsn) as slow:
        pg.jobs.enqueue("t", conn=slow)
        for _ in range(2):
            pg.jobs.enqueue_many("t", [{}] * 10)
            assert len(list(conn.notifies(timeout=30, stop_after=1))) == 1
    assert len(list(conn.notifies(timeout=30, stop_after=1))) == 1
