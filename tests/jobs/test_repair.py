from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from pgconsole import Client, InvalidInput
from pgconsole.jobs import repair
from pgconsole.jobs.filter import STATES, JobFilter
from tests.jobs.support import add, add_worker, shown_counts, true_counts


@pytest.fixture
def one_of_each(conn):
    return {state: add(conn, state)[0] for state in STATES}


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(repair, "BATCH_SIZE", 10)
    monkeypatch.setattr(repair, "IDS_HELD_AT_ONCE", 30)


def states(pg):
    return [row.state for row in reversed(pg.jobs.list())]


def test_retry_takes_what_it_safely_can_and_explains_the_rest(pg, conn, one_of_each):
    outcome = pg.jobs.retry([*one_of_each.values(), 99])
    assert (outcome.changed, outcome.skipped) == (
        3,
        {"ready": 1, "running": 1, "succeeded": 1, "not found": 1},
    )
    assert states(pg) == ["ready", "ready", "running", "succeeded", "ready", "ready"]
    assert shown_counts(pg) == true_counts(conn)
    assert str(pg.jobs.retry(one_of_each["running"])) == "0 retried, 1 skipped: running"


def test_a_succeeded_job_runs_again_only_when_its_state_is_named(pg, conn):
    add(conn, "succeeded", result="'1'")
    assert pg.jobs.retry(JobFilter(queue="default")).changed == 0
    assert pg.jobs.retry(JobFilter(state="succeeded")).changed == 1


def test_a_filter_without_a_state_spares_jobs_delayed_or_cancelled_on_purpose(pg, conn, one_of_each):
    add(conn, "scheduled", error="OSError: reset")
    assert str(pg.jobs.retry(JobFilter(queue="default"))) == "2 retried"
    assert states(pg) == ["scheduled", "ready", "running", "succeeded", "ready", "cancelled", "ready"]
    assert str(pg.jobs.retry(JobFilter(task="work"), task="renamed")) == "3 retried"
    assert str(pg.jobs.cancel(JobFilter())) == "4 cancelled, 1 asked to stop"


def test_retry_keeps_the_id_errors_and_fence_and_grants_the_same_attempts_each_time(pg, conn):
    (job_id,) = add(conn, "failed", attempt=2, max_attempts=2, fence=7)
    pg.jobs.retry(job_id)
    job = pg.jobs.get(job_id)
    assert (job.attempt, job.max_attempts, job.finished_at, len(job.errors)) == (2, 4, None, 1)
    assert conn.execute("SELECT fence FROM pgconsole.jobs").fetchone() == (7,)
    conn.execute("UPDATE pgconsole.jobs SET attempt = 4")
    pg.jobs.cancel(job_id)
    pg.jobs.retry(job_id)
    assert pg.jobs.get(job_id).max_attempts == 6


def test_edit_and_retry_reaches_failed_and_waiting_jobs(pg, conn):
    ids = add(conn, "failed") + add(conn, "ready", task="wrok")
    assert pg.jobs.retry(ids, payload={"to": "b"}, task="send", queue="mail").changed == 2
    assert [row.preview for row in pg.jobs.list("ready task:send queue:mail")] == ['{"to": "b"}'] * 2
    assert shown_counts(pg) == true_counts(conn)


@pytest.mark.parametrize(
    "edit", [{"payload": [1]}, {"task": ""}, {"queue": "q" * 5000}, {"spread": -1}], ids=list
)
def test_a_bad_edit_changes_nothing(pg, conn, edit):
    ids = add(conn, "failed")
    with pytest.raises(InvalidInput):
        pg.jobs.retry(ids, **edit)
    assert states(pg) == ["failed"]


@pytest.mark.parametrize("jobs", [None, "12", ["12"], [1.5], True])
def test_only_ids_and_filters_name_jobs(pg, jobs):
    with pytest.raises(InvalidInput):
        pg.jobs.delete(jobs)


def test_no_ids_means_no_jobs(pg, conn):
    add(conn)
    assert pg.jobs.delete([]).changed == pg.jobs.delete(JobFilter(ids=())).changed == 0


def test_a_twin_is_reported_and_the_rest_go_on(pg, conn):
    add(conn, unique_key="'live'")
    ids = (
        add(conn, "failed", unique_key="'live'")
        + add(conn, "failed", 2, unique_key="'same'")
        + add(conn, "failed")
    )
    assert str(pg.jobs.retry(ids)) == "2 retried, 2 skipped: duplicate of a live job"
    assert states(pg) == ["ready", "failed", "ready", "failed", "ready"]
    misnamed = add(conn, task="wrok", unique_key="'live'") + add(conn, task="wrok", unique_key="'free'")
    assert str(pg.jobs.retry(misnamed, task="work")) == "1 retried, 1 skipped: duplicate of a live job"


def test_a_spread_retry_comes_due_evenly_and_in_order(pg, conn, small_batches):
    ids = add(conn, "failed", 50)
    pg.jobs.retry(JobFilter(state="failed"), spread=50_000)
    first, *rest = reversed(pg.jobs.list())
    assert (first.id, first.state) == (ids[0], "ready")
    assert [round(row.seconds, -3) for row in rest] == list(range(1000, 50_000, 1000))


def test_cancel_ends_waiting_jobs_and_asks_running_ones(pg, one_of_each):
    outcome = pg.jobs.cancel(one_of_each.values())
    assert str(outcome).startswith("2 cancelled, 1 asked to stop, 1 skipped")
    assert states(pg) == ["cancelled", "cancelled", "running", "succeeded", "failed", "cancelled"]
    assert pg.jobs.get(one_of_each["running"]).cancel_requested
    assert pg.jobs.retry(one_of_each["running"], running=True).changed == 1
    assert not pg.jobs.get(one_of_each["running"]).cancel_requested


def test_delete_spares_running_jobs_unless_told(pg, one_of_each):
    assert str(pg.jobs.delete(JobFilter())) == "5 deleted, 1 skipped: running"
    assert str(pg.jobs.delete(JobFilter(), running=True)) == "1 deleted"


def test_a_bulk_action_leaves_jobs_that_arrive_or_change_meanwhile(pg, conn, small_batches):
    ids = add(conn, "failed", 65)
    reports = []

    def progress(done, total):
        reports.append((done, total))
        add(conn, "failed")
        conn.execute("UPDATE pgconsole.finished_jobs SET queue = 'moved' WHERE id = %s", (ids[15],))
        return True

    outcome = pg.jobs.delete(JobFilter(queue="default"), progress=progress)
    assert str(outcome) == "64 deleted, 1 skipped: not matching"
    assert reports == [(done, 65) for done in (10, 20, 30, 40, 50, 60, 65)]
    assert pg.jobs.count() == 8


def test_a_bulk_action_can_be_stopped(pg, conn, small_batches):
    add(conn, "failed", 45)
    assert (
        str(pg.jobs.retry(JobFilter(), progress=lambda done, total: done < 20)) == "20 retried; stopped early"
    )
    assert pg.jobs.count("failed") == 25


def test_what_was_confirmed_is_all_that_is_touched(pg, conn):
    add(conn, "failed", 2)
    pinned, count = pg.jobs.pin("failed")
    add(conn, "failed")
    assert pg.jobs.delete(pinned).changed == count == 2


def test_a_locked_job_is_never_waited_for(pg, conn, dsn):
    ids = add(conn, count=3)
    with psycopg.connect(dsn) as claimer:
        claimer.execute("SELECT FROM pgconsole.jobs WHERE id = %s FOR UPDATE", (ids[0],))
        assert str(pg.jobs.cancel(ids)) == "2 cancelled, 1 skipped: busy"


def test_actions_that_race_workers_lose_and_double_no_job(pg, conn, dsn, small_batches):
    add(conn, count=200, max_attempts=1)
    racing = True

    def fail_whatever_is_ready():
        with psycopg.connect(dsn, autocommit=True) as own:
            worker_id = add_worker(own)
            while racing:
                for run in own.execute(
                    "SELECT id, fence FROM pgconsole.claim_jobs(%s, 5)", (worker_id,)
                ).fetchall():
                    own.execute("SELECT pgconsole.fail_job(%s, %s, 'Boom', 'again')", run)

    with ThreadPoolExecutor() as threads:
        workers = [threads.submit(fail_whatever_is_ready) for _ in range(2)]
        try:
            for _ in range(3):
                pg.jobs.retry(JobFilter(), running=True)
                pg.jobs.cancel(JobFilter())
                pg.jobs.retry(JobFilter(state="cancelled"))
        finally:
            racing = False
    assert [worker.result() for worker in workers] == [None, None]
    assert conn.execute("SELECT count(*), count(DISTINCT id) FROM pgconsole.all_jobs").fetchone() == (
        200,
        200,
    )
    assert shown_counts(pg) == true_counts(conn)


async def test_actions_are_awaited_and_recorded(apg, conn, dsn):
    ids = add(conn, "failed", 3)
    assert (await apg.jobs.retry(ids[:1])).changed == 1
    with Client(dsn, sweep=False, actor="ann") as recorded:
        recorded.jobs.delete(JobFilter(state="failed"))
    assert conn.execute("SELECT actor, action, arguments, count FROM pgconsole.audit_log").fetchall() == [
        ("ann", "delete jobs", {"jobs": "state:failed"}, 2)
    ]
