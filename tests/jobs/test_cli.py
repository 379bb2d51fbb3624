import json
import os
import pty
import signal
import subprocess
import sys

from pgconsole import Client
from tests.jobs.support import add, add_worker, queue_named

COMMAND = (sys.executable, "-m", "pgconsole")


def parsed(done):
    return json.loads(done.stdout)


def test_a_job_is_enqueued_listed_and_shown_with_secrets_masked(cli, pg):
    payload = {"to": "\x1b[2J", "password": "hunter2"}
    job_id = int(cli("jobs", "enqueue", "send", json.dumps(payload), "-q", "mail", "--delay", "1h").stdout)
    assert (pg.jobs.get(job_id).state, pg.jobs.get(job_id).queue) == ("scheduled", "mail")
    for command in (("list", "scheduled"), ("show", job_id), ("show", job_id, "--json")):
        shown = cli("jobs", *command).stdout
        assert "password" in shown and "hunter2" not in shown and "\x1b" not in shown
    assert parsed(cli("jobs", "show", job_id, "--json", "--reveal"))["payload"] == payload


def test_lines_are_enqueued_all_or_none(cli, pg):
    assert "line 2" in cli("jobs", "enqueue", "work", "--lines", input='{"n": 1}\n[2]\n', status=1).stderr
    done = cli("jobs", "enqueue", "work", "--lines", "--json", input='\ufeff{"n": 1}\r\n\r\n{"n": 2}\r\n')
    assert [pg.jobs.get(job_id).payload for job_id in parsed(done)["ids"]] == [{"n": 1}, {"n": 2}]
    assert pg.jobs.count() == 2


def test_bad_input_gets_one_line_and_changes_nothing(cli, pg, conn):
    add(conn, "failed")
    for arguments, status, message in (
        (("enqueue", "work", "{oops"), 1, "not valid JSON"),
        (("show", 99), 1, "no job 99"),
        (("delete", "broke", "--yes"), 2, "is no id, state or filter"),
        (("retry", 1, "--set-payload", '{"token": "••••••"}'), 1, "masked value"),
        (("delete", "--yes"), 2, "or pass --all"),
        (("delete", "", "--state", "failed", "--yes"), 2, "is empty"),
        (("delete", "--state", "faild", "--yes"), 1, "did you mean failed"),
        (("delete", "--state", "failed"), 1, "Delete 1 job matching state:failed? Pass --yes"),
    ):
        (line,) = cli("jobs", *arguments, status=status).stderr.splitlines()
        assert message in line
    assert [row.state for row in pg.jobs.list()] == ["failed"]


def test_actions_report_what_really_happened(cli, pg, conn):
    failed, (running,) = add(conn, "failed", 2), add(conn, "running")
    assert cli("jobs", "retry", failed[0], running).stdout == "1 retried, 1 skipped: running\n"
    assert cli("jobs", "cancel", 99, status=1).stdout == "0 cancelled, 1 skipped: not found\n"
    assert "may carry on" in cli("jobs", "retry", running, "--running", status=1).stderr
    edit = ("failed", "--error", "broke", "--set-payload", '{"n": 1}', "--spread", "1m", "--yes", "--json")
    assert parsed(cli("jobs", "retry", *edit))["changed"] == 1
    assert pg.jobs.get(failed[1]).payload == {"n": 1}
    assert conn.execute("SELECT count FROM pgconsole.audit_log ORDER BY id").fetchall() == [(1,), (0,), (1,)]


def test_a_confirmation_covers_only_the_jobs_that_it_counted(pg, conn, dsn):
    add(conn, "failed", 2)
    keyboard, terminal = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "jobs", "delete", "failed", "-d", dsn], stdin=terminal, stdout=-1, stderr=-1
    ) as command:
        assert b"Delete 2 jobs matching state:failed?" in command.stderr.read1()
        add(conn, "failed")
        os.write(keyboard, b"y\n")
        assert command.communicate()[0].strip() == b"2 deleted"
    os.close(keyboard)
    os.close(terminal)
    assert pg.jobs.count() == 1


def test_trouble_is_listed_with_its_cause(cli, conn):
    (failed,) = add(conn, "failed", error="OSError: smtp 451")
    add(conn, count=2, queue="images")
    assert "No live worker serves queue images" in cli("jobs", "stuck").stdout
    assert "OSError: smtp 451" in cli("jobs", "failures").stdout
    assert "OSError: smtp 451" in cli("jobs", "wait", failed, status=1).stdout
    assert cli("jobs", "count", "--queue", "images").stdout == "2\n"


def test_queues_are_paused_capped_and_listed(cli, pg, conn):
    add(conn, queue="mail")
    assert cli("queues", "pause", "mail").stdout == "paused queue mail\n"
    cli("queues", "limit", "mail", 3)
    assert "paused, limit 3" in cli("queues", "list").stdout
    assert "was not paused" in cli("queues", "resume", "--task", "work", status=1).stdout
    assert "check the spelling" in cli("queues", "limit", "mial", "none", status=1).stderr
    assert (queue_named(pg, "mail").paused, queue_named(pg, "mail").limit) == (True, 3)
    assert cli("queues", "history", "mail").stdout.splitlines()[-1].split()[2] == "1"


def test_workers_are_named_by_id_label_or_host(cli, pg, conn):
    add_worker(conn, pid=1)
    add_worker(conn, pid=2)
    assert "Drain 2 workers?" in cli("workers", "drain", "box", status=1).stderr
    assert cli("workers", "restart", "box:2").stdout == "asked box:2 to restart\n"
    assert [line.split()[2] for line in cli("workers", "list").stdout.splitlines()[1:]] == [
        "live",
        "restarting",
    ]


def test_a_schedule_is_set_run_and_listed(cli, pg):
    cli("schedules", "set", "nightly", "30 3 * * *", "work", '{"token": "hunter2"}', "--tz", "Europe/Berlin")
    assert pg.jobs.get(int(cli("schedules", "run", "nightly").stdout)).payload == {"token": "hunter2"}
    assert "hunter2" not in cli("schedules", "list", "--json").stdout
    cli("schedules", "pause", "nightly")
    assert "paused" in cli("schedules", "list").stdout


def test_events_follow_through_a_restart_of_the_database(own_server):
    dsn = own_server.dsn("app", "owner")
    with Client(dsn, sweep=False) as pg:
        pg.jobs.enqueue("before")
        arguments = [*COMMAND, "events", "--json", "--kind", "enqueued", "-d", dsn]
        with subprocess.Popen(arguments, stdout=-1, stderr=-1, text=True) as follower:
            try:
                assert json.loads(follower.stdout.readline())["task"] == "before"
                own_server.stop()
                assert "trying again" in follower.stderr.readline()
                own_server.start()
                pg.jobs.enqueue("after")
                assert json.loads(follower.stdout.readline())["task"] == "after"
            finally:
                follower.send_signal(signal.SIGINT)
            assert follower.wait() == 0


def test_numbers_keep_their_digits(cli, pg, conn):
    payload = '{"amount": 1234567890.123456789012, "fee": 10.50, "note": null}'
    job = int(cli("jobs", "enqueue", "work", payload).stdout)
    assert "1234567890.123456789012" in cli("jobs", "show", job).stdout
    assert cli("jobs", "count", 'payload:{"amount":1234567890.123456789012}').stdout == "1\n"
    pg.jobs.retry(job, payload=pg.jobs.get(job).payload | {"note": "edited"})
    stored = conn.execute(
        "SELECT payload ->> 'amount', payload ->> 'fee', payload ->> 'note' FROM pgconsole.jobs"
    )
    assert stored.fetchall() == [("1234567890.123456789012", "10.50", "edited")]


def test_slips_that_would_change_the_wrong_jobs_are_refused(cli):
    assert "--queue once" in cli("jobs", "delete", "-q", "a", "-q", "b", "--yes", status=2).stderr
    assert "such as 7 days" in cli("config", "job_retention", "30", status=1).stderr
