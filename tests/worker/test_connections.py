"""How a worker hears of jobs, and what it does when the database comes and goes."""

import asyncio
import contextlib
import threading
import time
from collections import Counter

import pytest

from pgconsole import Client, current_job
from tests.pgbouncer import pgbouncer
from tests.support import eventually, execute
from tests.worker.relay import Relay

OTHERS = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pgconsole'"


def wait_until_dozing(sql):
    """Until the worker listens, and its looks have thinned out."""
    eventually(lambda: sql(f"SELECT 1 {OTHERS} AND query LIKE 'LISTEN%'"))
    eventually(
        lambda: sql(
            f"SELECT 1 {OTHERS} AND query LIKE '%trade_jobs%' AND state_change < now() - interval '0.2 s'"
        )
    )


def test_the_doorbell_rings_again_after_every_connection_is_cut(pg, work, sql, reaches):
    task = pg.task(name="t")(lambda: None)
    work(poll=600)
    wait_until_dozing(sql)
    counts = []
    for _ in range(2):
        cut = sql(f"SELECT pid, pg_terminate_backend(pid, 5000) {OTHERS}")
        assert len(cut) >= 3
        reaches(task.enqueue(), "succeeded")
        wait_until_dozing(sql)
        counts += sql(f"SELECT count(*) {OTHERS}")[0]
    assert max(counts) <= 5
    sql("LISTEN pgconsole_jobs")
    reaches(task.enqueue(), "succeeded")


def test_a_worker_sleeps_until_the_next_job_is_due(pg, conn, work, reaches):
    task = pg.task(name="t")(lambda: None)
    task.options(delay=100).enqueue()
    worker = conn.execute("SELECT pgconsole.register_worker('host', 1, '{t}')").fetchone()
    advice = conn.execute("SELECT payload::jsonb FROM pgconsole.claim_batch(%s, 1, NULL)", worker).fetchone()[
        0
    ]
    assert 70 < advice["wait"] <= 100
    work(poll=600, upkeep=False)
    job = reaches(task.options(delay=0.3).enqueue(), "succeeded")
    assert job.started_at >= job.run_at


def test_polling_finds_a_job_that_rang_no_bell(pg, work, sql, reaches):
    job = pg.task(name="t")(lambda: None).options(delay=600).enqueue()
    work(poll=0.3, upkeep=False)
    wait_until_dozing(sql)
    sql("UPDATE pgconsole.jobs SET state = 'ready'")
    reaches(job, "succeeded")


def test_slots_and_caps_are_never_exceeded(pg, work, sql):
    running, most = Counter(), Counter()

    @pg.task
    def count(group):
        with lock:
            running[group] += 1
            most[group] = max(most[group], running[group])
        time.sleep(0.005)
        with lock:
            running[group] -= 1

    lock = threading.Lock()
    pg.queues.limit("capped", 2)
    work(queues=["capped"], concurrency=60)
    work(queues=["capped"], concurrency=3)
    work(queues=["free"], concurrency=4)
    for queue in ("capped", "free"):
        pg.jobs.enqueue_many("count", [{"group": queue}] * 60, queue=queue)
    eventually(lambda: not sql("SELECT 1 FROM pgconsole.jobs"))
    assert most == {"capped": 2, "free": 4}


def beats(sql, count):
    """Wait for so many more heartbeats from every worker."""
    for _ in range(count):
        ((now,),) = sql("SELECT clock_timestamp()")
        eventually(lambda now=now: sql("SELECT min(heartbeat_at) FROM pgconsole.workers")[0][0] > now)


def test_slow_jobs_a_blocked_loop_and_draining_all_keep_their_lease(pg, work, sql, reaches):
    release = threading.Event()

    @pg.task
    async def blocks():
        release.wait(30)

    worker = work(lease=2)
    job = blocks.enqueue()
    reaches(job, "running")
    worker.stop()
    beats(sql, 12)
    assert sql("SELECT state FROM pgconsole.workers") == [("draining",)]
    assert pg.sweep()["lost jobs rescued"] == 0
    release.set()
    assert reaches(job, "succeeded").attempt == 1


def test_an_outage_longer_than_the_lease_costs_no_attempt(own_server, work):
    dsn, release = own_server.dsn("app", "owner"), threading.Event()
    with Client(dsn, sweep=False) as pg:
        task = pg.task(name="t")(lambda: release.wait(30))
        workers = [work(pg, lease=3, concurrency=1) for _ in range(2)]
        ids = [task.enqueue() for _ in range(2)]
        eventually(lambda: all(pg.jobs.get(job).state == "running" for job in ids))
        own_server.stop()
        time.sleep(3)
        own_server.start()
        assert pg.sweep()["lost jobs rescued"] == 0
        beats(lambda statement: execute(dsn, statement), 3)
        own_server.stop(crash=True)
        release.set()
        own_server.start()
        assert [pg.jobs.wait(job, 30).attempt for job in [*ids, task.enqueue()]] == [1, 1, 1]
        for worker in workers:
            worker.stop()
            worker.thread.join()


@pytest.fixture
def relay(server, dsn):
    with contextlib.closing(Relay(server, dsn)) as relay:
        yield relay


def test_a_claim_whose_answer_is_lost_is_given_back(relay, pg, work, reaches, sql):
    runs = []
    with Client(relay.dsn, sweep=False) as remote:
        remote.task(name="t")(lambda word: runs.append(word))
        worker = work(remote)
        relay.lose_answer_with = b"unheard"
        job = reaches(pg.jobs.enqueue("t", {"word": "unheard"}), "succeeded")
        worker.stop()
        worker.thread.join()
    assert (runs, job.attempt, job.errors) == (["unheard"], 1, [])
    assert sum(event.count for event in pg.jobs.events().events if event.kind == "started") == 2


def test_half_open_connections_are_given_up(relay, pg, work, reaches, sql):
    with Client(relay.dsn, sweep=False) as remote:
        remote.task(name="t")(lambda: None)
        worker = work(remote, lease=1, upkeep=False)
        wait_until_dozing(sql)
        relay.go_half_open()
        reaches(pg.jobs.enqueue("t"), "succeeded")
        beats(sql, 1)
        worker.stop()
        worker.thread.join()


def test_a_worker_whose_row_is_gone_registers_again(pg, work, sql, reaches):
    task = pg.task(name="t")(lambda: None)
    work(lease=2)
    sql("DELETE FROM pgconsole.workers")
    reaches(task.enqueue(), "succeeded")


def test_a_serializable_database_keeps_its_caps(pg, dsn, database, work, sql):
    pg.queues.limit("default", 3)
    pg.jobs.enqueue_many("t", [{}] * 50)
    sql(f"ALTER DATABASE {database} SET default_transaction_isolation = serializable")
    with Client(dsn, sweep=False) as strict:
        strict.task(name="t")(lambda: None)
        assert len(strict.run_jobs(concurrency=10)) == 50


def test_everything_works_through_pgbouncer(server, dsn, work, sql, reaches):
    sql("CREATE TABLE effects (job bigint)")
    with pgbouncer(server, pool_size=3) as pooled, Client(pooled(dsn), sweep=False) as pg:

        @pg.task(transactional=True, backoff=0)
        def write():
            current_job().conn.execute("INSERT INTO effects VALUES (%s)", (current_job().id,))
            assert current_job().attempt > 1

        @pg.task
        async def hang():
            await asyncio.sleep(600)

        pg.queues.limit("default", 4)
        workers = [work(pg, lease=4, concurrency=2) for _ in range(2)]
        hung = hang.enqueue()
        ids = [write.enqueue() for _ in range(30)]
        assert {reaches(job, "succeeded").attempt for job in ids} == {2}
        assert "in hang" in pg.jobs.stack(hung, timeout=30)
        pg.jobs.cancel([hung])
        reaches(hung, "cancelled")
        for worker in workers:
            worker.stop()
            worker.thread.join()
    assert sql("SELECT job FROM effects ORDER BY 1") == [(job,) for job in ids]
