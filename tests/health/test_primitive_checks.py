"""Time is moved by ageing the stored rows; everything else is real traffic."""

import pytest

from pgconsole import Fail


def found(pg, check):
    return [problem for problem in pg.health.check() if problem.check == check]


@pytest.fixture
def pg(pg):
    @pg.task(queue="mail")
    def send(fail: bool = False):
        if fail:
            raise Fail("smtp 451")

    return pg


def work_off(pg, succeeding, failing=0):
    pg.jobs.enqueue_many("send", [{}] * succeeding + [{"fail": True}] * failing, queue="mail")
    pg.run_jobs(concurrency=10)
    pg.sweep()


def staff(conn):
    conn.execute(
        "INSERT INTO pgconsole.workers (host, pid, tasks, concurrency, lease) VALUES ('w', 1, '{send}', 4, '1h')"
    )


def test_a_busy_healthy_system_shows_nothing(pg):
    pg.schedules.set("nightly", "0 3 * * *", "send")
    pg.search.create("notes")
    pg.search.add("notes", [{"id": 1, "body": "all is well"}])
    for number in range(300):
        pg.limits.hit(f"203.0.113.{number % 20}", "10/minute")
        pg.cache.get_or_set(f"user:{number % 20}", lambda: 1, ttl=60)
    work_off(pg, 500)
    diagnosis = pg.health.diagnose()
    assert (diagnosis.problems, diagnosis.skipped) == ([], [])


def test_a_backlog_that_grows(pg, conn):
    staff(conn)
    pg.jobs.enqueue_many("send", [{}] * 40, queue="mail")
    assert pg.health.check() == []
    conn.execute("UPDATE pgconsole.jobs SET run_at = run_at - interval '3 minutes'")
    (problem,) = pg.health.check()
    assert (problem.severity, problem.subject) == ("problem", "mail")
    assert problem.summary.startswith("40 ready, the oldest for 3m") and problem.summary.endswith("growing")
    assert pg.jobs.count(problem.jobs) == 40

    pg.queues.limit("mail", 1)
    conn.execute(
        """UPDATE pgconsole.jobs
        SET state = 'running', worker_id = (SELECT id FROM pgconsole.workers), started_at = now() WHERE id = 1"""
    )
    assert "pgconsole queues limit mail" in found(pg, "backlog")[0].fix
    pg.queues.pause("mail")
    assert [problem.check for problem in pg.health.check()] == ["paused"]


def test_a_backlog_that_drains_says_when(pg, conn):
    staff(conn)
    pg.jobs.enqueue_many("send", [{}] * 100, queue="mail", delay=3600)
    pg.jobs.enqueue_many("send", [{}] * 50, queue="mail")
    pg.sweep()
    conn.execute("UPDATE pgconsole.queue_trends SET at = at - interval '3 minutes'")
    pg.run_jobs(concurrency=10)
    conn.execute("UPDATE pgconsole.jobs SET state = 'ready', run_at = now() - interval '3 minutes'")
    (problem,) = found(pg, "backlog")
    assert problem.severity == "warning" and "drains in" in problem.summary


def test_failures_that_jump_and_failures_that_stay_level(pg, conn):
    def ten_minutes_pass():
        conn.execute(
            "UPDATE pgconsole.job_history SET at = at - interval '10 minutes' "
            "WHERE step = '30 seconds' AND at > now() - interval '5 minutes'"
        )

    work_off(pg, 80, failing=20)
    ten_minutes_pass()
    work_off(pg, 75, failing=25)
    assert found(pg, "failure rate") == []
    work_off(pg, 0, failing=150)
    (problem,) = found(pg, "failure rate")
    assert (problem.severity, problem.summary) == (
        "problem",
        "70% of attempts failed in the last 5m, up from 20%",
    )


def test_a_schedule_that_did_not_fire(pg, conn):
    pg.schedules.set("nightly", "0 3 * * *", "send")
    conn.execute("UPDATE pgconsole.schedules SET next_at = now() - interval '10 minutes'")
    (problem,) = pg.health.check()
    assert problem.subject == "nightly" and problem.summary.startswith("the schedule was due 10m")
    pg.schedules.tick()
    assert found(pg, "schedules") == []


def test_an_overdue_sweep_matters_once_there_is_something_to_sweep(pg, conn):
    conn.execute("UPDATE pgconsole.sweep_parts SET swept_at = now() - interval '1 hour'")
    assert pg.health.check() == []
    pg.cache.set("user:1", 1, ttl=1)
    assert [problem.summary for problem in pg.health.check()] == ["overdue: it last ran 1h ago"]
    pg.sweep()
    assert pg.health.check() == []


def test_a_hit_ratio_that_fell_names_the_likely_cause(pg, conn):
    keys = [f"product:{number}" for number in range(200)]
    pg.cache.set_many(dict.fromkeys(keys, 1))
    pg.cache.get_many(keys)
    pg.cache.stats()
    conn.execute("UPDATE pgconsole.cache_ledger SET at = at - interval '10 minutes'")
    pg.cache.delete_many(keys[50:])
    pg.cache.get_many(keys)
    pg.cache.stats()
    (problem,) = pg.health.check()
    assert (problem.subject, problem.summary) == ("product", "the hit ratio fell from 100% to 25%")
    assert problem.fix.startswith("Find what deletes")


def test_a_limiter_that_sees_only_its_proxy(pg):
    for _ in range(120):
        pg.limits.hit("10.0.0.5", "100/day", policy="api")
    (problem,) = pg.health.check()
    assert problem.subject == "api" and "sees only 10.0.0.5" in problem.summary


def test_a_search_index_that_lost_a_column(pg, conn):
    conn.execute("CREATE TABLE articles (id int PRIMARY KEY, title text, body text)")
    pg.search.attach("articles", "articles", ["title", "body"])
    assert pg.health.check() == []
    conn.execute("ALTER TABLE articles DROP body")
    assert "has no column body" in pg.health.check()[0].summary


def test_the_blocker_is_named_even_when_it_locks_the_job_table(pg, sessions):
    pg.jobs.enqueue("send", delay=60)
    head = sessions.open("BEGIN", "LOCK pgconsole.jobs").info.backend_pid
    sessions.start("SELECT pgconsole.enqueue('send')")
    pg.configure("health_lock_wait", "0")
    diagnosis = pg.health.diagnose()
    assert [problem.backend for problem in diagnosis.problems] == [head]
    assert "backlog" in [skipped.check for skipped in diagnosis.skipped]


def test_doctor_fails_on_a_queue_without_a_worker(pg, conn, cli):
    pg.jobs.enqueue("send", queue="mail")
    conn.execute("UPDATE pgconsole.jobs SET run_at = run_at - interval '3 minutes'")
    assert [problem.check for problem in pg.health.check()] == ["no worker"]
    assert "PROBLEM  mail: no worker" in cli("doctor", status=1).stdout
