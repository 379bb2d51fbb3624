import csv
import json

import pytest

from pgconsole.jobs.repair import BATCH_SIZE
from tests.jobs.support import add, add_worker
from tests.tui.driver import open_console


def listed(console):
    return [job.id for job in console.app.pane.table.records]


async def open_jobs(console, filter=None):
    await console.press("2")
    if filter:
        await console.filter(filter)
    await console.until(lambda: listed(console))


async def test_filters(dsn, conn):
    (mail,) = add(conn, "failed", queue="mail", error="OSError: smtp said no")
    (paid,) = add(conn, "succeeded", task="charge", payload={"order": {"id": 7}})
    (ready,) = add(conn)
    async with open_console(dsn) as console:
        await open_jobs(console)
        assert listed(console) == [ready, paid, mail]
        for text, found in [
            ("queue:mail", mail),
            ("task:charge", paid),
            ("error:SMTP", mail),
            ('{"order": {"id": 7}}', paid),
            ("ready", ready),
        ]:
            await console.filter(text)
            await console.until(lambda found=found: listed(console) == [found])
        await console.filter("state:faild")
        await console.see("did you mean failed?")
        await console.press("escape", "f")
        await console.see("state:failed", "OSError: smtp said no", "ATTEMPT 1")


async def test_pages(dsn, conn):
    ids = add(conn, count=230)[::-1]
    async with open_console(dsn) as console:
        await open_jobs(console)
        for key, page in [("right", ids[100:200]), ("right", ids[200:]), ("left", ids[100:200])]:
            await console.press(key)
            await console.until(lambda page=page: listed(console) == page)


async def test_a_refresh_never_moves_the_cursor_to_another_job(dsn, pg, conn):
    _, meant, _ = add(conn, "failed", 3)
    async with open_console(dsn) as console:
        await open_jobs(console, "failed")
        await console.press("j")
        add(conn, "failed", 250)
        await console.see("253 match")
        await console.press("r")
        await console.see("1 retried")
        assert "/ failed" in console.text
    assert [job.id for job in pg.jobs.list("ready")] == [meant]


async def test_a_key_that_may_have_been_meant_for_a_vanished_row_asks_first(dsn, pg, conn, monkeypatch):
    monkeypatch.setattr("pgconsole.tui.table._REACTION_SECONDS", 600)
    neighbour, gone = add(conn, "failed", 2)
    async with open_console(dsn) as console:
        await open_jobs(console)
        pg.jobs.delete(gone)
        await console.until(lambda: listed(console) == [neighbour])
        await console.press("r")
        await console.see(f"Retry job {neighbour}?")


async def test_marks_on_jobs_that_left_the_list_are_dropped(dsn, pg, conn):
    kept, second, third = add(conn, "failed", 3)
    async with open_console(dsn) as console:
        await open_jobs(console, "failed")
        await console.press("space", "space")
        await console.see("2 marked")
        pg.jobs.retry(third)
        await console.see("1 marked")
        await console.press("d")
        await console.see(f"Delete job {second}?")
        await console.press("y")
        await console.see("1 deleted")
    assert [job.id for job in pg.jobs.list()] == [third, kept]


async def test_a_confirmation_starts_on_cancel_and_freezes_its_jobs(dsn, pg, conn):
    add(conn, "ready", 4)
    add(conn, "succeeded")
    async with open_console(dsn) as console:
        await open_jobs(console)
        await console.press("D")
        await console.see("Delete 5 jobs?")
        await console.press("enter")
        await console.see_no("Delete 5 jobs?")
        await console.press("C")
        await console.see("Cancel 4 jobs?")
        (late,) = add(conn)
        await console.press("y")
        await console.see("4 cancelled")
    assert pg.jobs.get(late).state == "ready"
    assert [(entry.action, entry.count, entry.actor) for entry in pg.health.audit()] == [
        ("cancel jobs", 4, "tester (console)")
    ]


async def test_a_large_retry_goes_in_batches_and_can_be_spread(dsn, pg, conn):
    add(conn, "failed", BATCH_SIZE + 1)
    async with open_console(dsn) as console:
        await open_jobs(console, "failed")
        await console.press("R")
        await console.see("Retry 2,001 jobs?")
        await console.press("shift+tab")
        await console.type("1h")
        await console.press("enter")
        await console.see("2,001 retried")
    assert pg.jobs.count("scheduled") > 1900


async def test_enqueue_offers_known_tasks_and_checks_the_json(dsn, pg):
    @pg.task(queue="mail")
    def send_email(to: str):
        pass

    pg.run_jobs()
    async with open_console(dsn, size=(80, 24)) as console:
        await console.press("n")
        await console.see("New job")
        await console.press("down")
        await console.see("send_email", '"to"', "mail")
        await console.press("tab", "tab")
        console.app.focused.text = '{"to": '
        await console.press("ctrl+s")
        await console.see("✗ the payload is not valid JSON")
        assert pg.jobs.count() == 0
        console.app.focused.text = '{"to": "a@example.com"}'
        await console.press("ctrl+s")
        await console.see("enqueued job 1")
    job = pg.jobs.get(1)
    assert (job.task, job.queue, job.payload) == ("send_email", "mail", {"to": "a@example.com"})


async def test_secrets_stay_masked_until_revealed_and_survive_an_edit(dsn, pg, conn):
    (job_id,) = add(conn, "failed", payload={"password": "hunter2", "big": 10**20 + 1, "to": "wrong"})
    async with open_console(dsn) as console:
        await open_jobs(console)
        await console.see("v reveals")
        assert "hunter2" not in console.text
        await console.press("v")
        await console.see("hunter2")
        await console.press("v", "e")
        await console.see("Edit and retry")
        await console.press("tab", "tab")
        assert "hunter2" not in console.app.focused.text
        console.app.focused.text = console.app.focused.text.replace("wrong", "right")
        await console.press("ctrl+s")
        await console.see("1 retried")
    assert pg.jobs.get(job_id).payload == {"password": "hunter2", "big": 10**20 + 1, "to": "right"}


async def test_failures_are_grouped_and_retried_by_group(dsn, pg, conn):
    add(conn, "failed", 3, error="OSError: disk")
    add(conn, "scheduled", 2, error="OSError: disk")
    add(conn, "failed", error="KeyError: x")
    async with open_console(dsn) as console:
        await console.press("2", "left_square_bracket")
        await console.see("KeyError", "first", "last")
        assert console.line("OSError: disk").split()[:3] == ["›", "3", "2"]
        await console.press("r")
        await console.see("Retry 5 jobs?")
        await console.press("y")
        await console.see("5 retried")
    assert [job.error for job in pg.jobs.list("failed")] == ["KeyError: x"]


async def test_stuck_jobs_show_reason_and_remedy(dsn, conn):
    worker = add_worker(conn, queues=["default"])
    add(conn, "running", worker_id=worker, timeout="interval '1 s'", started_at="now() - interval '1 min'")
    add(conn, "running", worker_id=add_worker(conn, pid=2, silent=200))
    add(conn, queue="orphan")
    async with open_console(dsn) as console:
        await console.press("2", "2")
        await console.see("worker lost", "past timeout", "no worker", "has been silent for")
        await console.press("G")
        await console.see("No live worker serves queue orphan.", "Start a worker for queue orphan.")


async def test_a_filter_that_cannot_finish_leaves_the_screen_alive_and_can_be_given_up(
    dsn, pg, conn, superuser_dsn
):
    add(conn)
    waiting = (
        "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'pgconsole.finished_jobs'::regclass"
    )
    async with open_console(dsn) as console:
        await open_jobs(console)
        with conn.transaction():
            conn.execute("LOCK pgconsole.finished_jobs")
            await console.filter("error:needle")
            await console.see("esc gives up", "WAITING")
            await console.press("question_mark")
            await console.see("EVERYWHERE")
            await console.press("escape", "4")
            await console.until(lambda: conn.execute(waiting).fetchone() == (0,))


@pytest.mark.parametrize("ending", ["csv", "json"])
async def test_a_list_is_copied_and_exported(dsn, conn, tmp_path, ending):
    add(conn, task="=cmd()", payload={"api_key": "hunter2"})
    path = tmp_path / f"jobs.{ending}"
    async with open_console(dsn) as console:
        await open_jobs(console)
        await console.press("Y")
        assert "\t=cmd()\t" in console.app.clipboard
        for expected in ("wrote 1 row", "File exists"):
            await console.press("ctrl+s")
            await console.see("Export 1 row")
            console.app.focused.value = str(path)
            await console.press("enter")
            await console.see(expected)
    text = path.read_text()
    rows = json.loads(text) if ending == "json" else list(csv.DictReader(text.splitlines()))
    assert [row["task"] for row in rows] == ["=cmd()" if ending == "json" else "'=cmd()"]
    assert "hunter2" not in text


async def test_a_secret_in_an_error_is_masked_until_revealed(dsn, conn):
    add(conn, "failed", error="OSError: cannot reach redis://app:hunter2@cache")
    async with open_console(dsn) as console:
        await console.see("cannot reach")
        assert "hunter2" not in console.text
        await open_jobs(console)
        await console.see("ATTEMPT", "v reveals")
        assert "hunter2" not in console.text
        await console.press("v")
        await console.see("hunter2")
