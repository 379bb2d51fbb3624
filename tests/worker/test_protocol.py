"""The SQL functions, as a worker in another language would call them."""

import json
import uuid
from collections import Counter

import psycopg
import pytest


class Foreign:
    def __init__(self, conn, tasks=("t",), queues=None, lease="20 seconds", seat=None):
        self.conn = conn
        self.id = self.call(
            "register_worker('host', 1, %s, %s, lease => %s, seat => %s)", list(tasks), queues, lease, seat
        )

    def call(self, function, *params):
        return self.conn.execute(f"SELECT pgconsole.{function}", params).fetchone()[0]

    def claim(self, count=1):
        return self.conn.execute(
            "SELECT id, fence FROM pgconsole.claim_jobs(%s, %s)", (self.id, count)
        ).fetchall()

    def claim_ids(self, count):
        return [job for job, _ in self.claim(count)]

    def fall_silent(self, seconds=60):
        self.conn.execute(
            "UPDATE pgconsole.workers SET heartbeat_at = now() - %s * interval '1 s' WHERE id = %s",
            (seconds, self.id),
        )


def test_priority_then_age_across_the_tasks_of_a_queue(pg, conn):
    plan = [("a", 0), ("b", 0), ("a", 5), ("c", -1), ("b", 5), ("a", 0), ("c", 9)]
    ids = [pg.jobs.enqueue(task, priority=priority) for task, priority in plan]
    worker = Foreign(conn, "abc")
    assert worker.claim_ids(2) + worker.claim_ids(3) + worker.claim_ids(9) == [
        ids[n] for n in (6, 2, 4, 0, 1, 5, 3)
    ]


def test_a_long_queue_does_not_starve_another(pg, conn):
    pg.jobs.enqueue_many("t", [{}] * 100, queue="bulk", priority=9)
    pg.jobs.enqueue_many("t", [{}] * 100, queue="mail")
    pg.jobs.enqueue("t", queue="rare")
    queues = Counter(pg.jobs.get(job).queue for job in Foreign(conn).claim_ids(12))
    assert queues.total() == 12 and queues["rare"] == 1 and min(queues["bulk"], queues["mail"]) >= 4


def test_a_claim_keeps_to_its_limit_under_stale_statistics(pg, conn):
    pg.jobs.enqueue("t")
    conn.execute("VACUUM ANALYZE pgconsole.jobs")
    worker = Foreign(conn)
    assert len(worker.claim(3)) == 1
    pg.jobs.enqueue_many("t", [{}] * 500)
    assert [len(worker.claim(3)) for _ in range(10)] == [3] * 10
    assert conn.execute("SELECT count(*) FROM pgconsole.jobs WHERE state = 'running'").fetchone() == (31,)


def test_claims_skip_each_other(pg, conn, dsn):
    ids = pg.jobs.enqueue_many("t", [{}] * 4)
    with psycopg.connect(dsn) as uncommitted:
        assert Foreign(uncommitted).claim_ids(2) == ids[:2]
        assert Foreign(conn).claim_ids(9) == ids[2:]


def test_unknown_tasks_other_queues_and_paused_work_are_left(pg, conn):
    new, elsewhere, in_paused, paused, served = (
        pg.jobs.enqueue(task, queue=queue)
        for task, queue in [("new", "a"), ("t", "c"), ("t", "b"), ("u", "a"), ("t", "a")]
    )
    pg.queues.pause("b")
    pg.queues.pause(task="u")
    worker = Foreign(conn, "tu", ["a", "b"])
    assert worker.claim_ids(9) == [served]
    pg.queues.resume("b")
    pg.queues.resume(task="u")
    assert worker.claim_ids(9) == [in_paused, paused]
    assert [pg.jobs.get(job).attempt for job in (new, elsewhere)] == [0, 0]


def blocks_read(conn, statement, *params):
    plan = conn.execute(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {statement}", params).fetchone()[0][0][
        "Plan"
    ]
    return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]


def test_the_work_of_a_claim_follows_the_batch_and_not_the_backlog(pg, conn):
    conn.execute("VACUUM ANALYZE pgconsole.jobs")
    worker = Foreign(conn, "tup")

    def cycle():
        blocks = blocks_read(conn, "SELECT * FROM pgconsole.claim_jobs(%s, 5)", worker.id)
        running = "SELECT array_agg(id), array_agg(fence) FROM pgconsole.jobs WHERE state = 'running'"
        return blocks + blocks_read(
            conn, "SELECT pgconsole.complete_jobs(%s, %s)", *conn.execute(running).fetchone()
        )

    for task in "tu":
        pg.jobs.enqueue_many(task, [{}] * 40)
    small = [cycle() for _ in range(7)][-1]
    pg.queues.pause(task="p")
    for task, options in [
        ("p", {"priority": 9}),
        ("unknown", {"priority": 9}),
        ("t", {}),
        ("u", {"delay": 600}),
    ]:
        pg.jobs.enqueue_many(task, [{}] * 10_000, **options)
    assert cycle() < 2 * small


def test_a_bookmark_steps_over_what_an_old_snapshot_keeps_alive(pg, conn, dsn):
    ids = pg.jobs.enqueue_many("t", [{}] * 10_020)
    worker = Foreign(conn)
    with psycopg.connect(dsn) as old:
        old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        last_row = "SELECT payload::jsonb FROM pgconsole.claim_batch(%s, 10000, NULL) WHERE id IS NULL"
        bookmark = conn.execute(last_row, (worker.id,)).fetchone()[0] | {"look_cost": 60}
        claim = "SELECT * FROM pgconsole.claim_batch(%s, 1, %s)"
        blocks_read(conn, claim, worker.id, json.dumps(bookmark))
        assert 3 * blocks_read(conn, claim, worker.id, json.dumps(bookmark)) < blocks_read(
            conn, claim, worker.id, None
        )
    assert worker.claim_ids(99) == ids[10_003:]


def test_only_the_current_run_may_finish_a_job(pg, conn):
    job = pg.jobs.enqueue("t")
    frozen, healthy = Foreign(conn), Foreign(conn)
    (stale,) = frozen.claim()
    frozen.fall_silent()
    assert pg.sweep()["lost jobs rescued"] == 1
    assert not frozen.call("complete_job(%s, %s)", *stale)
    (current,) = healthy.claim()
    assert not frozen.call("complete_job(%s, %s, '1')", *stale)
    assert not frozen.call("fail_job(%s, %s, 'Late', '')", *stale)
    assert not frozen.call("snooze_job(%s, %s, '1 hour')", *stale)
    orders = conn.execute("SELECT stop FROM pgconsole.heartbeat(%s, %s, %s)", (frozen.id, [job], [stale[1]]))
    assert orders.fetchone()[0] == [{"id": job, "fence": stale[1], "reason": "superseded"}]
    assert healthy.call("complete_job(%s, %s, '2')", *current)
    assert not healthy.call("fail_job(%s, %s, 'Twice', '')", *current)
    done = pg.jobs.get(job)
    assert (done.state, done.result, done.attempt) == ("succeeded", 2, 2)
    assert [error.type for error in done.errors] == ["WorkerLost"]


def test_a_resent_snooze_does_not_touch_the_next_run(pg, conn):
    pg.jobs.enqueue("t")
    worker = Foreign(conn)
    (first,) = worker.claim()
    assert worker.call("snooze_job(%s, %s, '0')", *first)
    worker.claim()
    assert not worker.call("snooze_job(%s, %s, '0')", *first)


def test_backoff_doubles_with_jitter_and_never_overflows(conn):
    def spread(attempt):
        return conn.execute(
            """SELECT min(s), max(s) FROM (SELECT date_part('epoch', pgconsole.retry_delay(%s, '2 s')) AS s
            FROM generate_series(1, 200)) delays""",
            (attempt,),
        ).fetchone()

    for attempt, usual in [(1, 2), (2, 4), (5, 32), (2**31 - 1, 3600)]:
        shortest, longest = spread(attempt)
        assert 0.75 * usual <= shortest < usual < longest <= 1.25 * usual


def test_the_list_of_errors_is_bounded(pg, conn):
    conn.execute("""SELECT pgconsole.declare_tasks('[{"name": "t", "backoff": 0, "max_attempts": 105}]')""")
    job, worker = pg.jobs.enqueue("t"), Foreign(conn)
    while claimed := worker.claim():
        worker.call("fail_job(%s, %s, 'Oops', %s)", *claimed[0], "m" * 3000)
    errors = pg.jobs.get(job).errors
    assert [error.attempt for error in errors] == [1, *range(7, 106)]
    assert len(errors[0].message) == 2000


def test_the_cap_holds_across_workers_and_follows_changes(pg, conn, dsn):
    pg.jobs.enqueue_many("t", [{}] * 9)
    pg.queues.limit("default", 3)
    worker = Foreign(conn)
    with psycopg.connect(dsn) as uncommitted:
        assert len(Foreign(uncommitted).claim(2)) == 2
        assert worker.claim(9) == []
    (third,) = worker.claim(9)
    worker.call("complete_job(%s, %s)", *third)
    pg.queues.limit("default", 5)
    assert len(worker.claim(9)) == 3
    pg.queues.limit("default", None)
    assert len(worker.claim(9)) == 3


def test_a_dead_job_does_not_keep_the_only_slot(pg, conn):
    job = pg.jobs.enqueue("t")
    pg.jobs.enqueue("t")
    pg.queues.limit("default", 1)
    dead, alive = Foreign(conn), Foreign(conn)
    dead.claim()
    assert alive.claim() == []
    dead.fall_silent()
    pg.sweep()
    assert alive.claim_ids(9) == [job]


def test_a_rescue_waits_out_the_lease_and_a_last_chance(pg, conn):
    pg.jobs.enqueue("t")
    worker = Foreign(conn)
    worker.claim()
    worker.fall_silent(15)
    assert worker.call("rescue_jobs(patient => false)") == 0
    worker.call("heartbeat(%s)", worker.id)
    worker.fall_silent(600)
    assert [worker.call("rescue_jobs()") for _ in range(2)] == [0, 0]
    conn.execute("UPDATE pgconsole.sweep_parts SET swept_at = '2000-01-01'")
    conn.execute("SELECT pgconsole.sweep('jobs', if_due => true)")
    conn.execute("UPDATE pgconsole.workers SET missed_at = missed_at - lease / 4")
    assert worker.call("rescue_jobs()") == 1


def test_a_successor_in_the_same_seat_rescues_at_once(pg, conn):
    job, seat = pg.jobs.enqueue("t"), uuid.uuid4()
    Foreign(conn, seat=seat).claim()
    assert Foreign(conn, seat=uuid.uuid4()).claim() == []
    assert Foreign(conn, seat=seat).claim_ids(1) == [job]


def test_jobs_of_a_deleted_worker_are_rescued(pg, conn):
    job, worker = pg.jobs.enqueue("t"), Foreign(conn)
    worker.claim()
    conn.execute("DELETE FROM pgconsole.workers")
    pg.sweep()
    assert pg.jobs.get(job).state == "ready"
    with pytest.raises(psycopg.errors.NoDataFound, match="no worker"):
        worker.call("heartbeat(%s)", worker.id)


def test_the_sweep_prunes_old_jobs_but_keeps_failures(pg, conn):
    _, failed, recent, cancelled = pg.jobs.enqueue_many("t", [{}] * 4)
    worker = Foreign(conn)
    first, second, third = worker.claim(3)
    worker.call("complete_job(%s, %s)", *first)
    worker.call("fail_job(%s, %s, 'Oops', '', retry => false)", *second)
    worker.call("complete_job(%s, %s)", *third)
    pg.jobs.cancel([cancelled])
    conn.execute(
        "UPDATE pgconsole.finished_jobs SET finished_at = now() - interval '8 days' WHERE id <> %s", (recent,)
    )
    assert pg.sweep()["old jobs deleted"] == 2
    assert sorted(job.id for job in pg.jobs.list()) == [failed, recent]
    pg.configure("job_retention", "0")
    pg.sweep()
    assert [job.id for job in pg.jobs.list()] == [failed]
