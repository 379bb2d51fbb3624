import random
import subprocess
import threading
from itertools import pairwise

import psycopg
import pytest

from pgconsole import Client, InvalidInput
from pgconsole.db.server import find_binaries
from pgconsole.jobs.filter import STATES
from tests.jobs.support import add, fold, queue_named, shown_counts, true_counts

HAND_TYPED = (
    "UPDATE pgconsole.jobs SET state = 'scheduled' WHERE id % 3 = {n}",
    "UPDATE pgconsole.jobs SET state = 'running', worker_id = 1 WHERE id % 4 = {n}",
    "UPDATE pgconsole.jobs SET queue = 'q{n}', task = 't{n}' WHERE id % 5 = {n}",
    "UPDATE pgconsole.jobs SET state = CASE state WHEN 'ready' THEN 'scheduled' ELSE 'ready' END",
    "UPDATE pgconsole.jobs SET priority = {n}, error_type = 'E', error_at = now()",
    "UPDATE pgconsole.finished_jobs SET state = 'failed', queue = 'q{n}' WHERE id % 3 = {n}",
    "DELETE FROM pgconsole.jobs WHERE id % 7 = {n}",
    "DELETE FROM pgconsole.finished_jobs WHERE id % 7 = {n}",
    "DELETE FROM pgconsole.jobs WHERE false",
    """INSERT INTO pgconsole.jobs (id, task) SELECT id, task FROM pgconsole.jobs WHERE id % 3 = {n}
        UNION ALL SELECT nextval('pgconsole.jobs_id_seq'), 'new' ON CONFLICT (id) DO UPDATE SET queue = 'upserted'""",
    """MERGE INTO pgconsole.jobs j USING (SELECT id FROM pgconsole.jobs WHERE id % 3 = {n}) s ON s.id = j.id
        WHEN MATCHED AND j.id % 2 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET queue = 'merged'""",
    "BEGIN; DELETE FROM pgconsole.jobs; ROLLBACK",
    "BEGIN; SAVEPOINT s; TRUNCATE pgconsole.jobs; ROLLBACK TO s; DELETE FROM pgconsole.jobs WHERE id % 9 = {n}; COMMIT",
    "TRUNCATE pgconsole.jobs",
    "TRUNCATE pgconsole.finished_jobs",
    "SELECT pgconsole.sweep('ledger')",
    "SELECT pgconsole.sweep('job_history')",
    "BEGIN; SELECT pgconsole.sweep('ledger'); INSERT INTO pgconsole.jobs (task) VALUES ('late'); COMMIT",
)


def test_counts_stay_exact_under_any_hand_typed_statement(pg, conn):
    chance = random.Random(1)
    for statement in chance.sample(HAND_TYPED * 8, len(HAND_TYPED) * 8):
        add(conn, chance.choice(STATES), chance.randint(1, 9), queue=f"q{chance.randrange(3)}")
        conn.execute(statement.format(n=chance.randrange(3)))
        assert shown_counts(pg) == true_counts(conn), statement


def test_copy_is_counted_and_odd_times_do_not_stop_the_fold(pg, conn):
    with conn.cursor().copy("COPY pgconsole.jobs (task, run_at) FROM STDIN") as copy:
        copy.write_row(("work", "-infinity"))
        copy.write_row(("work", "0001-01-01"))
    add(conn, "succeeded", started_at="'-infinity'", finished_at="'infinity'")
    add(conn, "succeeded", started_at="'0001-01-01'")
    add(conn, "succeeded", started_at="now() + interval '1 day'")
    fold(conn)
    assert (queue_named(pg).ready, queue_named(pg).succeeded) == (2, 3)
    assert len(pg.jobs.list()) == 5
    assert pg.jobs.stuck()[0].count == 2


def test_a_transaction_that_outlasts_folds_is_counted_when_it_commits(pg, conn, dsn):
    with psycopg.connect(dsn) as slow:
        add(slow, count=3)
        for _ in range(2):
            add(conn)
            fold(conn)
        assert queue_named(pg).ready == 2
    assert queue_named(pg).ready == 5
    fold(conn)
    assert queue_named(pg).ready == 5
    assert conn.execute("SELECT count(*) FROM pgconsole.job_ledger").fetchone() == (0,)


def test_counts_equal_the_tables_in_every_snapshot_while_others_write_and_fold(conn, dsn):
    def churn(step):
        with psycopg.connect(dsn, autocommit=True) as own:
            for _ in range(100):
                step(own)

    steps = (add, add, fold, fold, lambda own: own.execute("DELETE FROM pgconsole.jobs WHERE id % 3 = 0"))
    threads = [threading.Thread(target=churn, args=(step,)) for step in steps]
    for thread in threads:
        thread.start()
    differences = set()
    while any(thread.is_alive() for thread in threads):
        differences.add(
            conn.execute("SELECT pgconsole.count_jobs() - count(*) FROM pgconsole.jobs").fetchone()[0]
        )
    assert differences == {0}


def test_a_long_ledger_is_folded_in_batches(pg, conn):
    conn.execute("""INSERT INTO pgconsole.job_ledger (queue, task, state, kind, delta)
        SELECT 'default', 'work', 'ready', 'enqueued', 1 FROM generate_series(1, 50001)""")
    assert conn.execute("SELECT more FROM pgconsole.sweep('ledger')").fetchall() == [(True,)]
    assert pg.jobs.count() == 50_001
    fold(conn)
    assert pg.jobs.count() == 50_001
    assert conn.execute("SELECT count(*) FROM pgconsole.job_ledger").fetchone() == (0,)


def test_an_update_that_changes_no_state_leaves_no_trace(conn):
    add(conn, "running", 3)
    fold(conn)
    conn.execute("""UPDATE pgconsole.jobs SET progress = '{"done": 1}'""")
    assert conn.execute("SELECT count(*) FROM pgconsole.job_ledger").fetchone() == (0,)


def test_truncate_is_refused_where_it_would_remove_unseen_jobs(conn):
    with pytest.raises(psycopg.errors.InvalidTransactionState, match="would miscount"):
        conn.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; TRUNCATE pgconsole.jobs")


def test_recount_repairs_what_was_written_with_triggers_off(pg, conn, superuser_dsn):
    add(conn, count=5)
    with psycopg.connect(superuser_dsn, autocommit=True) as replica:
        replica.execute("SET session_replication_role = replica")
        add(replica, "failed", 2)
        replica.execute("DELETE FROM pgconsole.jobs WHERE id = 1")
    assert pg.jobs.recount() == 3
    assert shown_counts(pg) == true_counts(conn)
    assert pg.jobs.recount() == 0


def test_counts_and_the_feed_survive_a_restore_into_a_younger_cluster(pg, conn, dsn, own_server):
    conn.execute("DO $$ BEGIN FOR i IN 1..3000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$")
    add(conn, "failed", 4)
    fold(conn)
    add(conn, "ready", 2)
    old_cursor = pg.jobs.events().cursor
    dump = subprocess.run(
        [find_binaries() / "pg_dump", "--clean", "--if-exists", dsn], capture_output=True, check=True
    )
    target = own_server.dsn("app", "owner")
    subprocess.run(
        [find_binaries() / "psql", "-v", "ON_ERROR_STOP=1", target],
        input=dump.stdout,
        capture_output=True,
        check=True,
    )

    with Client(target, sweep=False) as restored, psycopg.connect(target, autocommit=True) as there:
        assert shown_counts(restored) == true_counts(conn)
        cursor = restored.jobs.events(old_cursor).cursor
        for _ in range(2):
            add(there, "succeeded")
            assert shown_counts(restored) == true_counts(there)
            page = restored.jobs.events(cursor)
            assert [event.count for event in page.events if event.kind == "succeeded"] == [1]
            cursor = page.cursor
            fold(there)
            assert shown_counts(restored) == true_counts(there)
        assert restored.jobs.events(restored.jobs.events(cursor).cursor).events == []


def test_ids_and_counts_pass_32_bits(pg, conn):
    conn.execute("SELECT setval('pgconsole.jobs_id_seq', %s)", (2**40,))
    conn.execute(
        "INSERT INTO pgconsole.job_ledger (queue, task, state, delta) VALUES ('default', 'work', 'succeeded', 1e10)"
    )
    (job_id,) = add(conn, "failed")
    fold(conn)
    assert queue_named(pg).succeeded == 10**10
    assert pg.jobs.failures()[0].example_id == pg.jobs.events().events[-1].job_id == job_id > 2**40
    assert pg.jobs.delete([job_id]).changed == 1


def age_ledger(conn, interval):
    conn.execute("UPDATE pgconsole.job_ledger SET at = at - %s::interval", (interval,))
    fold(conn)


@pytest.mark.parametrize(("seconds", "period"), [(300, 6), (3600, 60), (86400, 1800)])
def test_history_shows_when_a_backlog_began(pg, conn, seconds, period):
    add(conn, count=7, queue="mail")
    add(conn, "failed", 2, queue="other")
    age_ledger(conn, f"{seconds // 2} s")
    add(conn, count=3, queue="mail")

    points = pg.queues.history(seconds, 60)
    assert len(points) == seconds // period
    assert {(later.at - earlier.at).total_seconds() for earlier, later in pairwise(points)} == {period}
    assert [points[0].depth, points[-10].depth, points[-1].depth] == [0, 7, 10]
    assert [point.enqueued for point in points if point.enqueued] == [7, 3]
    assert sum(point.failed for point in points) == 2
    assert sum(point.failed for point in pg.queues.history(seconds, 60, "mail")) == 0


def test_history_gives_percentiles_of_wait_and_run_time(pg, conn):
    for seconds, count in ((0.1, 20), (8, 3), (0.1, 20)):
        started = f"now() - interval '{seconds} s'"
        add(
            conn,
            "succeeded",
            count,
            started_at=started,
            finished_at="now()",
            run_at=f"{started} - interval '30 s'",
        )
        conn.execute(
            "UPDATE pgconsole.job_ledger SET at = date_trunc('minute', %s::timestamptz)",
            (pg.jobs.get(1).created_at,),
        )
        fold(conn)
    (point,) = [point for point in pg.queues.history(3600, 60) if point.succeeded]
    assert (point.run_p50, point.run_p95, point.wait_p50) == pytest.approx((0.1, 8, 30), rel=0.26)


@pytest.mark.parametrize(("seconds", "points"), [(0, 60), (60, 0), (60, 1001), (7 * 86400, 60)])
def test_history_refuses_what_it_cannot_give(pg, seconds, points):
    with pytest.raises(InvalidInput, match="history"):
        pg.queues.history(seconds, points)


def test_rates_and_the_trend_are_the_same_before_and_after_a_fold(pg, conn):
    add(conn, count=100)
    add(conn, "succeeded", 50)
    for _ in range(2):
        queue = queue_named(pg)
        assert 3 < queue.in_per_second <= 10
        assert queue.out_per_second == pytest.approx(queue.in_per_second / 2, rel=0.3)
        assert (len(queue.depth_trend), queue.depth_trend[0], queue.depth_trend[-1]) == (30, 0, 100)
        fold(conn)
    conn.execute("UPDATE pgconsole.queue_trends SET at = at - interval '100 s'")
    add(conn, "scheduled")
    conn.execute("DELETE FROM pgconsole.jobs WHERE id <= 40")
    queue = queue_named(pg)
    assert queue.out_per_second == 0
    assert [queue.depth_trend[index] for index in (0, -8, -2, -1)] == [0, 100, 100, 60]


def test_recent_failures_outlast_their_window_only_while_failed_jobs_remain(pg, conn):
    add(conn, "failed", 2, task="old", error="KeyError: 'a'")
    (healed,) = add(conn, "failed", task="healed")
    pg.jobs.delete(healed)
    age_ledger(conn, "1 hour")
    add(conn, "running", task="flaky")
    conn.execute("""UPDATE pgconsole.jobs
        SET state = 'scheduled', error_type = 'OSError', error_message = 'reset', error_at = clock_timestamp()""")
    for _ in range(2):
        flaky, old = pg.jobs.recent_failures()
        assert (flaky.task, flaky.failed, flaky.recent_attempts, flaky.message) == ("flaky", 0, 1, "reset")
        assert (old.task, old.failed, old.recent_attempts, old.error_type) == ("old", 2, 0, "KeyError")
        assert old.seconds_ago > 3599
        assert [pg.jobs.count(failure.filter) for failure in (flaky, old)] == [1, 2]
        fold(conn)
        conn.execute("SELECT pgconsole.sweep('job_history')")


def test_an_empty_queue_and_old_roll_ups_are_forgotten(pg, conn):
    pg.jobs.delete(add(conn, queue="gone"))
    add(conn, "succeeded", queue="kept")
    fold(conn)
    conn.execute("UPDATE pgconsole.queue_trends SET at = at - interval '2 hours'")
    conn.execute("UPDATE pgconsole.job_history SET at = at - interval '3 days'")
    conn.execute("SELECT pgconsole.sweep('job_history')")
    assert [queue.name for queue in pg.queues.list()] == ["kept"]
    assert conn.execute("SELECT count(*) FROM pgconsole.job_history").fetchone() == (0,)
