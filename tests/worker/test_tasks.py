"""What becomes of a job, by what its task does."""

import asyncio
import contextlib
import logging
import sys
import threading
import time
from decimal import Decimal

import psycopg
import pytest

import pgconsole
from pgconsole import Fail, Snooze, current_job
from pgconsole.db.install import install
from tests.support import eventually, execute


def test_both_kinds_of_task_see_their_job_and_store_a_result(pg):
    def describe():
        job = current_job()
        return [job.id, job.task, job.queue, job.attempt, job.max_attempts, job.payload]

    @pg.task(queue="q")
    def plain(n):
        return describe()

    @pg.task(max_attempts=2)
    async def awaited():
        await asyncio.sleep(0)
        return describe()

    first, second = plain.enqueue(n=1), awaited.enqueue()
    assert sorted(pg.run_jobs(concurrency=2)) == [first, second]
    assert pg.jobs.get(first).result == [first, "plain", "q", 1, 5, {"n": 1}]
    assert pg.jobs.get(second).result == [second, "awaited", "default", 1, 2, {}]
    with pytest.raises(pgconsole.Error, match="only inside a task"):
        current_job()


async def test_run_jobs_uses_the_callers_loop_and_follows_jobs_that_jobs_add(apg):
    loops = []

    @apg.task
    async def countdown(n):
        loops.append(asyncio.get_running_loop())
        if n:
            await countdown.enqueue(n=n - 1)

    await countdown.enqueue(n=2)
    await countdown.options(delay=60).enqueue(n=9)
    assert len(await apg.run_jobs()) == 3
    assert set(loops) == {asyncio.get_running_loop()}
    assert await apg.workers.list() == []


def test_every_attempt_keeps_its_error_and_traceback(pg):
    @pg.task(max_attempts=3, backoff=0)
    def flaky():
        raise ConnectionError(f"smtp 45{current_job().attempt}")

    job_id = flaky.enqueue()
    pg.run_jobs()
    job = pg.jobs.get(job_id)
    assert (job.state, job.attempt) == ("failed", 3)
    assert [(e.attempt, e.type, e.message) for e in job.errors] == [
        (n, "ConnectionError", f"smtp 45{n}") for n in (1, 2, 3)
    ]
    assert "in flaky" in job.errors[0].traceback and "execution.py" not in job.errors[0].traceback


def test_a_retry_waits_for_its_backoff(pg):
    job_id = pg.task(name="t", backoff=100)(lambda: 1 / 0).enqueue()
    pg.run_jobs()
    job = pg.jobs.get(job_id)
    assert job.state == "scheduled" and 75 <= (job.run_at - job.errors[0].at).total_seconds() <= 125


def test_fail_is_final_and_snooze_is_free(pg):
    @pg.task
    def hopeless():
        raise Fail("no such user")

    @pg.task(max_attempts=1)
    async def early():
        raise Snooze(600)

    ids = hopeless.enqueue(), early.enqueue()
    pg.run_jobs()
    failed, snoozed = map(pg.jobs.get, ids)
    assert (failed.state, failed.attempt, failed.errors[0].message) == ("failed", 1, "no such user")
    assert (snoozed.state, snoozed.attempt, snoozed.errors) == ("scheduled", 0, [])
    assert (snoozed.run_at - snoozed.started_at).total_seconds() >= 600


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def test_nothing_that_a_task_raises_or_returns_harms_its_batch_or_the_worker(pg, sql, monkeypatch):
    # pytest cannot send a captured log with a lone surrogate from one process to another.
    monkeypatch.setattr(logging.getLogger("pgconsole.worker"), "propagate", False)
    errors = [SystemExit(3), KeyboardInterrupt(), asyncio.CancelledError(), GeneratorExit(), Unprintable()]
    errors += [ValueError("a\0b\ud800"), ValueError("x" * 10**6)]
    results = [object(), float("nan"), "\0", "\ud800", "x" * 5_000_000]

    @pg.task(max_attempts=1)
    def raises(n):
        raise errors[n]

    @pg.task(max_attempts=1)
    async def raises_async(n):
        raise errors[n]

    @pg.task(max_attempts=1)
    async def exits_in_a_subtask():
        async def leave():
            sys.exit(1)

        await asyncio.create_task(leave())

    returns = pg.task(name="returns")(lambda n: results[n])
    forgets_to_await = pg.task(name="wrapper")(lambda: asyncio.sleep(0))
    bad = [task.enqueue(n=n) for task in (raises, raises_async) for n in range(len(errors))]
    bad += [exits_in_a_subtask.enqueue(), forgets_to_await.enqueue(), pg.jobs.enqueue("raises", {"wrong": 1})]
    bad += [returns.enqueue(n=n) for n in range(len(results))]
    bad += sql("""SELECT pgconsole.enqueue('raises', '{"n": 1e5000}', max_attempts => 1)""")[0]
    good = pg.task(name="good")(lambda: "ok").enqueue()
    assert len(pg.run_jobs(concurrency=30)) == len(bad) + 1
    assert sql("SELECT id FROM pgconsole.all_jobs WHERE state <> 'failed'") == [(good,)]
    assert [pg.jobs.get(job).errors[0].type for job in bad[:14]] == [
        type(error).__name__ for error in errors
    ] * 2
    assert pg.jobs.get(bad[5]).errors[0].message == "a\\x00b\\ud800"


def test_text_that_the_databases_encoding_lacks_sinks_only_its_own_job(server):
    execute(server.dsn(), "CREATE DATABASE latin OWNER owner ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    with pgconsole.Client(server.dsn("latin", "owner"), sweep=False) as pg:
        with pg.database.connect() as connection:
            install(connection)

        @pg.task(max_attempts=1)
        async def speak(how):
            if how == "raise":
                raise ValueError("雪")
            return "雪" if how == "return" else "é"

        ids = [speak.enqueue(how) for how in ("raise", "return", "fine")]
        pg.run_jobs(concurrency=3)
        raised, returned, fine = map(pg.jobs.get, ids)
    assert (raised.errors[0].message, returned.errors[0].type, fine.result) == (
        "\\u96ea",
        "UnstorableResult",
        "é",
    )


def test_a_timeout_cancels_an_async_task_and_says_where_it_was(pg):
    @pg.task(timeout=0.05, max_attempts=2, backoff=0)
    async def slow():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(600)

    job_id = slow.enqueue()
    pg.run_jobs()
    job = pg.jobs.get(job_id)
    assert (job.state, [error.type for error in job.errors]) == ("failed", ["TimeoutError"] * 2)
    assert "await asyncio.sleep(600)" in job.errors[0].traceback


def test_an_overrunning_thread_is_stuck_and_is_not_run_twice_at_once(pg, work, reaches):
    release, attempts = threading.Event(), []

    @pg.task(timeout=0.05, backoff=0)
    def slow():
        attempts.append(current_job())
        release.wait(30)

    work(overrun=600)
    job = slow.enqueue()
    eventually(lambda: attempts and attempts[0].cancelled)
    assert eventually(pg.jobs.stuck)[0].kind == "timeout"
    assert (pg.jobs.get(job).state, len(attempts)) == ("running", 1)
    release.set()
    assert [error.type for error in reaches(job, "succeeded").errors] == ["TimeoutError"]


def test_cancelling_running_jobs(pg, work, reaches):
    started, release, cleaned_up = [], threading.Event(), threading.Event()

    @pg.task
    async def awaits():
        started.append(current_job())
        try:
            await asyncio.sleep(600)
        finally:
            cleaned_up.set()

    @pg.task
    def asks():
        started.append(current_job())
        while not current_job().cancelled:
            time.sleep(0.01)

    @pg.task
    def never_asks():
        started.append(current_job())
        release.wait(30)

    work()
    ids = [awaits.enqueue(), asks.enqueue(), never_asks.enqueue()]
    eventually(lambda: len(started) == 3)
    pg.jobs.cancel(ids)
    assert [reaches(job, "cancelled").errors for job in ids[:2]] == [[], []]
    assert cleaned_up.is_set() and pg.jobs.get(ids[2]).state == "running"
    release.set()
    reaches(ids[2], "succeeded")


def test_a_retry_of_a_running_job_stops_the_old_run(pg, work, reaches):
    stopped = threading.Event()

    @pg.task
    async def hangs_once():
        if current_job().attempt == 1:
            try:
                await asyncio.sleep(600)
            finally:
                stopped.set()
        return current_job().attempt

    work()
    job = hangs_once.enqueue()
    reaches(job, "running")
    pg.jobs.retry([job], running=True)
    assert reaches(job, "succeeded").result == 2
    assert stopped.wait(30)


def test_progress_shows_while_running_and_at_the_end(pg, work, reaches):
    release = threading.Event()

    @pg.task
    def export():
        current_job().progress(1, 2, "half\0way")
        release.wait(30)
        current_job().progress(2, 2)

    work(lease=2)
    job = export.enqueue()
    assert eventually(lambda: pg.jobs.get(job).progress) == {"done": 1, "total": 2, "message": "half\\x00way"}
    release.set()
    assert reaches(job, "succeeded").progress["done"] == 2


def test_live_stacks_show_lines_but_no_variables_even_from_a_blocked_loop(pg, work):
    release, started = threading.Event(), []

    def deep_in_a_library(password):
        started.append(password)
        release.wait(30)

    @pg.task
    def threaded(password):
        deep_in_a_library(password)

    @pg.task
    async def suspended(password):
        started.append(password)
        await asyncio.sleep(600)

    @pg.task
    async def blocking(password):
        deep_in_a_library(password)

    work(lease=2)
    ids = [task.enqueue(password="hunter2") for task in (threaded, suspended, blocking)]
    eventually(lambda: len(started) == 3)
    stacks = [pg.jobs.stack(job, timeout=30) for job in ids]
    release.set()
    assert "in threaded" in stacks[0] and "release.wait(30)" in stacks[0]
    assert "await asyncio.sleep(600)" in stacks[1]
    assert "in blocking" in stacks[2] and "in deep_in_a_library" in stacks[2]
    assert not any("hunter2" in stack or "execution.py" in stack for stack in stacks)


def test_a_transactional_tasks_writes_commit_only_with_its_success(pg, sql):
    sql("CREATE TABLE effects (task text, attempt int)")
    insert = "INSERT INTO effects VALUES (%s, %s)"

    @pg.task(transactional=True, backoff=0)
    def plain():
        job = current_job()
        job.conn.execute(insert, (job.task, job.attempt))
        if job.attempt == 1:
            raise psycopg.Rollback
        if job.attempt == 2:
            job.conn.commit()
        return "ok"

    @pg.task(transactional=True, backoff=0)
    async def awaited():
        job = current_job()
        await job.conn.execute(insert, (job.task, job.attempt))
        if job.attempt == 1:
            await job.conn.execute("SELECT pg_terminate_backend(pg_backend_pid())")
        if job.attempt == 2:
            with contextlib.suppress(psycopg.Error):
                await job.conn.execute("SELECT 1 / 0")
        return "ok"

    ids = plain.enqueue(), awaited.enqueue()
    pg.run_jobs()
    assert sql("SELECT * FROM effects ORDER BY 1") == [("awaited", 3), ("plain", 3)]
    assert [pg.jobs.get(job).result for job in ids] == ["ok", "ok"]


def test_a_transactional_job_inherits_nothing_from_the_one_before(pg):
    @pg.task(transactional=True, max_attempts=1)
    def untidy():
        conn = current_job().conn
        found = conn.execute("SELECT pg_backend_pid(), current_setting('search_path')").fetchone()
        conn.execute("CREATE TEMPORARY TABLE scratch (); SET search_path = tenant")
        conn.row_factory = psycopg.rows.dict_row
        return found

    ids = untidy.enqueue(), untidy.enqueue()
    pg.run_jobs(concurrency=1)
    first, second = (pg.jobs.get(job).result for job in ids)
    assert first == second and "public" in second[1]


def test_a_lock_on_the_jobs_table_costs_no_worker_its_lease(pg, conn, sql, work, reaches):
    finish = threading.Event()

    @pg.task
    def slow():
        while not finish.wait(0.05):
            current_job().progress(time.monotonic())

    job = slow.enqueue()
    work(lease=4)
    reaches(job, "running")
    with conn.transaction():
        (since,) = conn.execute("SELECT clock_timestamp()").fetchone()
        conn.execute("LOCK pgconsole.jobs")
        eventually(
            lambda: sql("SELECT 1 FROM pgconsole.workers WHERE heartbeat_at > %s + lease * 1.3", since)
        )
    finish.set()
    assert reaches(job, "succeeded").attempt == 1


def test_a_decimal_parameter_gets_every_digit(pg, sql):
    @pg.task
    def charge(amount: Decimal, fee: Decimal):
        return [str(amount), str(fee)]

    ((job,),) = sql(
        """SELECT pgconsole.enqueue('charge', '{"amount": 1234567890.123456789012, "fee": 10.50}')"""
    )
    pg.run_jobs()
    assert pg.jobs.get(job).result == ["1234567890.123456789012", "10.50"]


def test_a_transaction_that_fails_at_commit_is_a_failed_attempt(pg, sql):
    sql("CREATE TABLE once (n int UNIQUE INITIALLY DEFERRED)")

    @pg.task(transactional=True, max_attempts=1)
    def twice():
        current_job().conn.execute("INSERT INTO once VALUES (1), (1)")

    job = twice.enqueue()
    pg.run_jobs()
    assert [error.type for error in pg.jobs.get(job).errors] == ["UniqueViolation"]


def test_a_transactional_job_that_gets_no_connection_keeps_its_attempt(pg, superuser_dsn, database, caplog):
    @pg.task(priority=1)
    def take_every_connection():
        execute(superuser_dsn, f"ALTER DATABASE {database} CONNECTION LIMIT 0")

    @pg.task(priority=-1)
    def give_them_back():
        execute(superuser_dsn, f"ALTER DATABASE {database} CONNECTION LIMIT -1")

    job = pg.task(name="t", transactional=True, max_attempts=1)(lambda: None).enqueue()
    take_every_connection.enqueue()
    give_them_back.enqueue()
    pg.run_jobs()
    assert pg.jobs.get(job).errors == []
    assert "too many connections" in caplog.text


def test_the_log_has_a_line_a_job_until_there_are_too_many(pg, caplog):
    pg.task(name="t")(lambda: None)
    failing = pg.task(name="u")(lambda: 1 / 0).enqueue()
    pg.jobs.enqueue_many("t", [{}] * 2000)
    with caplog.at_level(logging.INFO, "pgconsole.worker"):
        pg.run_jobs(concurrency=100)
    assert f"job {failing} default/u failed and will be retried" in caplog.text
    assert "(attempt 1 of 5): ZeroDivisionError: division by zero" in caplog.text
    assert "default/t succeeded in" in caplog.text and "more: succeeded" in caplog.text
    assert len(caplog.records) < 1000
