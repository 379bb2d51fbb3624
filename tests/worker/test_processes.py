"""`pgconsole worker` as a real process: signals, death and replacement."""

import os
import signal

from pgconsole.jobs.worker.options import Options
from tests.support import eventually
from tests.worker.conftest import ROOT


def marks(sql, count):
    return eventually(lambda: len(rows := sql("SELECT * FROM marks ORDER BY job, attempt")) >= count and rows)


def test_a_burst_runs_what_is_ready_in_its_queues_and_logs_it(pg, cli, dsn):
    good, bad = pg.jobs.enqueue("echo", {"value": 7}, queue="a"), pg.jobs.enqueue("broken", queue="b")
    left = [
        pg.jobs.enqueue("echo"),
        pg.jobs.enqueue("echo", queue="a", delay=600),
        pg.jobs.enqueue("new", queue="a"),
    ]
    log = cli(
        "worker", "tests/worker/app.py:pg", "--burst", "-q", "a", "-q", "c,b", "--dsn", dsn, cwd=ROOT
    ).stderr
    assert (pg.jobs.get(good).result, pg.jobs.get(bad).state) == (7, "failed")
    assert [pg.jobs.get(job).attempt for job in left] == [0, 0, 0]
    assert f"job {good} a/echo succeeded" in log and f"job {bad} b/broken failed for good" in log
    assert "\x1b" not in log
    assert pg.workers.list() == []


def test_bad_input_is_one_line(cli, tmp_path):
    (tmp_path / "crashes.py").write_text("import os\nos.environ['NO_SUCH_SETTING']\n")
    for arguments, cause, folder in [
        (["crashes:pg"], "cannot import crashes: KeyError: 'NO_SUCH_SETTING' (", tmp_path),
        (["nowhere:pg"], "No module named 'nowhere'", tmp_path),
        (["tests.worker.app:client"], "try tests.worker.app:pg", ROOT),
        (["tests.worker.app:idle"], "has no tasks", ROOT),
        (["tests.worker.app:pg", "--lease", "0"], "lease must be at least", ROOT),
        (["tests.worker.app:pg", "-p", "2", "--dsn", f"host={tmp_path}"], "cannot connect", ROOT),
    ]:
        (line,) = cli("worker", *arguments, status=1, cwd=folder).stderr.splitlines()
        assert cause in line


def test_sigterm_lets_running_jobs_finish_and_takes_no_more(pg, spawn, sql):
    running, waiting = pg.jobs.enqueue("wait_at_gate"), pg.jobs.enqueue("echo")
    worker = spawn("--concurrency", 1)
    marks(sql, 1)
    worker.terminate()
    eventually(lambda: sql("SELECT 1 FROM pgconsole.workers WHERE state = 'draining'"))
    sql("INSERT INTO gate DEFAULT VALUES")
    assert worker.wait(30) == 0
    assert [pg.jobs.get(job).state for job in (running, waiting)] == ["succeeded", "ready"]


def test_a_second_signal_releases_jobs_at_no_cost_in_attempts(pg, spawn, sql):
    ids = [pg.jobs.enqueue(task) for task in ("sleep_for_ever", "hang_once")]
    worker = spawn("--grace", 600)
    marks(sql, 2)
    worker.send_signal(signal.SIGINT)
    eventually(lambda: "got SIGINT" in worker.log())
    worker.send_signal(signal.SIGINT)
    assert worker.wait(30) == 0
    jobs = list(map(pg.jobs.get, ids))
    assert [(job.state, job.attempt, job.errors) for job in jobs] == [("ready", 0, []), ("scheduled", 0, [])]
    assert pg.workers.list() == []


def test_by_default_a_dead_workers_jobs_return_within_30_seconds():
    options = Options()
    assert options.lease * 1.25 + 2 * options.beat + options.poll < 30


def test_a_frozen_workers_job_runs_elsewhere_and_takes_effect_once(pg, spawn, sql, reaches):
    job = pg.jobs.enqueue("write_then_wait")
    frozen = spawn("--lease", 1)
    marks(sql, 1)
    frozen.send_signal(signal.SIGSTOP)
    sql("INSERT INTO gate DEFAULT VALUES")
    other = spawn("--queue", "default")
    assert [error.type for error in reaches(job, "succeeded").errors] == ["WorkerLost"]
    other.terminate()
    frozen.send_signal(signal.SIGCONT)
    eventually(lambda: f"job {job} default/write_then_wait" in frozen.log())
    assert sql("SELECT * FROM effects") == [(2,)]
    other.wait(30)
    reaches(pg.jobs.enqueue("echo"), "succeeded")


def test_the_supervisor_replaces_the_dead_and_a_deadly_job_runs_out_of_attempts(pg, spawn, sql, reaches):
    deadly = pg.jobs.enqueue("kill_the_worker")
    supervisor = spawn("--processes", 2, "--lease", 600)
    assert [error.type for error in reaches(deadly, "failed").errors] == ["WorkerLost"] * 2
    eventually(lambda: sql("SELECT count(*) FROM pgconsole.workers WHERE state = 'running'") == [(2,)])
    supervisor.terminate()
    assert supervisor.wait(30) == 0
    assert sql("SELECT DISTINCT state FROM pgconsole.workers") == [("lost",)]
    assert supervisor.log().count("was killed by signal 9") == 2


def test_workers_do_not_outlive_their_supervisor(spawn, sql):
    supervisor = spawn("--processes", 1)
    eventually(lambda: sql("SELECT 1 FROM pgconsole.workers"))
    supervisor.kill()
    eventually(lambda: not sql("SELECT 1 FROM pgconsole.workers"))


def test_a_hung_thread_costs_its_process_once_the_other_jobs_have_drained(pg, spawn, sql, reaches):
    hung, healthy = pg.jobs.enqueue("hang_once", timeout=0.5), pg.jobs.enqueue("wait_at_gate")
    worker = spawn("--processes", 1, "--overrun", 0.1, "--grace", 0)
    eventually(lambda: "has to be replaced" in worker.log())
    ((first_worker,),) = sql("SELECT id FROM pgconsole.workers")
    assert pg.jobs.get(hung).state == "running"
    sql("INSERT INTO gate DEFAULT VALUES")
    assert reaches(healthy, "succeeded").attempt == 1
    (error,) = reaches(hung, "succeeded").errors
    assert error.type == "TimeoutError" and "time.sleep(600)" in error.traceback
    assert sql("SELECT worker_id FROM pgconsole.all_jobs WHERE id = %s", hung) != [(first_worker,)]


def test_a_task_that_blocks_the_loop_past_its_timeout_costs_its_process(pg, spawn, reaches):
    job = pg.jobs.enqueue("block_the_loop_once", timeout=0.5)
    spawn("--overrun", 0.1)
    assert [error.type for error in reaches(job, "succeeded").errors] == ["TimeoutError"]


def test_restart_and_drain_on_request(pg, spawn, sql, reaches):
    job = pg.jobs.enqueue("hang_once")
    process = spawn("--grace", 0)
    marks(sql, 1)
    sql("INSERT INTO gate DEFAULT VALUES")
    (before,) = pg.workers.list()
    pg.workers.restart(before.id)
    done = reaches(job, "succeeded")
    (after,) = pg.workers.list()
    assert (done.attempt, done.result, after.id != before.id) == (1, process.pid, True)
    pg.workers.drain(after.id)
    assert process.wait(30) == 0


def test_two_workers_fire_a_schedule_once(pg, spawn, sql):
    spawn("--processes", 2)
    eventually(lambda: len(pg.workers.list()) == 2 and pg.schedules.list())
    sql("UPDATE pgconsole.schedules SET next_at = now() + interval '2 s'")
    eventually(lambda: sql("SELECT 1 FROM pgconsole.finished_jobs"))
    assert sql("SELECT task, queue FROM pgconsole.all_jobs") == [("report", "yearly")]


def test_ctrl_c_reaches_a_supervised_worker_twice_and_still_drains(pg, spawn, sql):
    job = pg.jobs.enqueue("wait_at_gate")
    supervisor = spawn("--processes", 1, "--lease", 2)
    marks(sql, 1)
    os.killpg(supervisor.pid, signal.SIGINT)
    eventually(lambda: sql("SELECT 1 FROM pgconsole.workers WHERE state = 'draining'"))
    sql("INSERT INTO gate DEFAULT VALUES")
    assert supervisor.wait(30) == 0
    assert pg.jobs.get(job).state == "succeeded"
