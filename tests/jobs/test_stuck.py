import pytest

from pgconsole import InvalidInput, NotFound, Timeout
from tests.jobs.support import add, add_worker, fold, queue_named


def ago(seconds):
    return f"now() - interval '{seconds} s'"


def test_a_healthy_queue_has_nothing_stuck(pg, conn):
    add(conn, "running", 2, worker_id=add_worker(conn), started_at=ago(600))
    add(conn, "ready", run_at=ago(600))
    add(conn, "scheduled", task="unknown")
    assert pg.jobs.stuck() == []
    assert (queue_named(pg).stuck, queue_named(pg).slots) == (0, 10)


def test_a_silent_workers_jobs_are_stuck_and_say_when_they_return(pg, conn):
    worker_id = add_worker(conn, silent=150)
    (job_id,) = add(conn, "running", worker_id=worker_id)
    (orphan,) = add(conn, "running", worker_id=999)
    lost, gone = pg.jobs.stuck()
    assert (lost.kind, lost.job_id, lost.worker_id, gone.kind, gone.job_id) == (
        "lost",
        job_id,
        worker_id,
        "lost",
        orphan,
    )
    assert "box:1 has been silent for 2m" in lost.reason
    assert "returns to the queue in about 4m" in lost.remedy
    (worker,) = pg.workers.list()
    assert (worker.lost, worker.state, worker.busy) == (True, "lost", 1)
    assert 200 < worker.returns_in_seconds <= 250
    assert [row.id for row in pg.jobs.list(worker.filter)] == [job_id]
    assert (queue_named(pg).stuck, queue_named(pg).slots) == (2, 0)


def test_a_job_past_its_timeout_or_far_past_its_usual_time_is_stuck(pg, conn):
    worker_id = add_worker(conn)
    add(conn, "succeeded", 10, task="quick", started_at=ago(3))
    add(conn, "succeeded", 10, task="lengthy", started_at=ago(500))
    fold(conn)
    for task, seconds, timeout in (
        ("new", 7200, "NULL"),
        ("quick", 840, "NULL"),
        ("new", 70, "'60 s'"),
        ("lengthy", 840, "NULL"),
        ("new", 7200, "'3 h'"),
        ("quick", 5, "NULL"),
    ):
        add(conn, "running", task=task, worker_id=worker_id, started_at=ago(seconds), timeout=timeout)
    endless, slow, late = pg.jobs.stuck()
    assert (endless.kind, slow.kind, late.kind) == ("slow", "slow", "timeout")
    assert slow.expected_seconds == pytest.approx(3, rel=0.26)
    assert "usually takes" in slow.reason
    assert "past its timeout of 1m" in late.reason


def test_ready_jobs_that_no_worker_will_take_are_one_row_a_lane(pg, conn):
    add_worker(conn, queues=["mail"], tasks=["send_email"])
    add_worker(conn, queues=["images"], state="draining")
    add(conn, queue="mail", task="send_email")
    add(conn, count=2, queue="images", priority=5)
    (oldest,) = add(conn, queue="images", priority=1, run_at=ago(90))
    add(conn, queue="images", priority=-3)
    add(conn, count=3, queue="mail", task="send_emial")
    unserved, unknown = pg.jobs.stuck()
    assert (unserved.kind, unserved.count, unserved.job_id) == ("unserved_queue", 4, oldest)
    assert (unknown.kind, unknown.suggestion, pg.jobs.count(unknown.filter)) == (
        "unknown_task",
        "send_email",
        3,
    )
    assert [queue.stuck for queue in pg.queues.list()] == [4, 3]
    assert queue_named(pg, "images").oldest_ready_seconds >= 90


def test_the_oldest_job_is_found_among_any_number_of_priorities(pg, conn):
    add(conn, priority=-1, run_at=ago(90))
    add(conn, count=500, priority="n")
    assert queue_named(pg).oldest_ready_seconds >= 90


@pytest.mark.parametrize(
    "what", [{"queue": "default"}, {"task": "work"}, {"queue": "default", "task": "work"}]
)
def test_a_pause_shows_and_is_not_stuck(pg, conn, what):
    add(conn)
    assert [pg.queues.pause(**what), pg.queues.pause(**what)] == [True, False]
    queue = queue_named(pg)
    assert (queue.paused, queue.paused_tasks) == ((False, ["work"]) if "task" in what else (True, []))
    assert pg.jobs.stuck() == []
    assert [pg.queues.resume(**what), pg.queues.resume(**what)] == [True, False]
    assert len(pg.jobs.stuck()) == 1


def test_bad_pauses_and_limits_are_refused(pg):
    pg.queues.pause(task="work")
    for call, message in (
        (pg.queues.pause, "name a queue"),
        (lambda: pg.queues.resume("mail", "work"), "paused in every queue"),
        (lambda: pg.queues.limit("mail", 0), "from 1 up"),
        (lambda: pg.queues.pause(""), "queue"),
    ):
        with pytest.raises(InvalidInput, match=message):
            call()


def test_a_limit_is_set_and_lifted(pg):
    assert [pg.queues.limit("mail", 3), pg.queues.limit("mail", 3)] == [True, False]
    assert queue_named(pg, "mail").limit == 3
    assert pg.queues.limit("mail", None)
    assert pg.queues.list() == []


def test_commands_reach_only_a_worker_that_can_hear(pg, conn):
    live, lost = add_worker(conn), add_worker(conn, pid=2, state="lost")
    assert [pg.workers.restart(live), pg.workers.restart(live)] == [True, False]
    assert [worker.state for worker in pg.workers.list()] == ["restarting", "lost"]
    with pytest.raises(InvalidInput, match="is lost"):
        pg.workers.drain(lost)
    with pytest.raises(NotFound, match="no worker 99"):
        pg.workers.drain(99)


def test_a_stack_that_cannot_come_says_why(pg, conn):
    for job_id, error, message in (
        (99, NotFound, "no job 99"),
        (*add(conn), InvalidInput, "is ready"),
        (*add(conn, "running", worker_id=999), InvalidInput, "is lost"),
        (*add(conn, "running", worker_id=add_worker(conn)), Timeout, "box:1 sent no stack"),
    ):
        with pytest.raises(error, match=message):
            pg.jobs.stack(job_id, timeout=0.01)
