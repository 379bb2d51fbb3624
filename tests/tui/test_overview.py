import asyncio

import psycopg
import pytest

import pgconsole
from tests.jobs.support import add, add_worker
from tests.tui.driver import open_console


@pytest.mark.parametrize("size", [(80, 24), (140, 44)])
async def test_everything_at_a_glance(dsn, pg, conn, size):
    add_worker(conn)
    add(conn, "ready", 38, queue="export")
    add(conn, "failed", 61, queue="mail", error="ConnectionError: smtp 451")
    pg.limits.hit_many(["198.51.100.9"] * 4, "1/hour")
    pg.cache.get("product:1")
    pg.cache.stats()
    async with open_console(dsn, size=size) as console:
        await console.see(
            "61 work failed, last: ConnectionError smtp 451", "198.51.100.9", "product", "LIVE", "@local"
        )
        assert "r retry" in console.line("61 work failed")
        assert console.line("  export  ").split()[:2] == ["export", "38"]
        assert "75%" in console.line("198.51.100.9")
        assert "enqueued" in console.text


async def test_the_holder_of_a_lock_on_the_jobs_is_named_and_can_be_terminated(dsn, pg, conn):
    pg.configure("health_lock_wait", "0")
    with psycopg.connect(dsn) as holder:
        holder.execute("LOCK pgconsole.jobs")
        async with open_console(dsn) as console:
            await console.see(f"backend {holder.info.backend_pid} (idle in transaction) blocks")
            await console.press("x")
            await console.see("Terminate backend")
            await console.press("y")
            await console.see("Nothing needs you", "LIVE")
        holder.close()


async def test_a_task_that_is_paused_in_every_queue_is_resumed_from_its_row(dsn, pg, conn):
    add(conn, "ready", 1, queue="mail")
    pg.queues.pause(task="work")
    assert "`pgconsole queues resume --task work`" in pg.health.check()[-1].fix
    async with open_console(dsn) as console:
        await console.see("task work is paused")
        await console.press("p")
        await console.see("Resume task work in every queue?")
        await console.press("y")
        await console.see("resumed task work in every queue")


async def test_an_empty_database_says_what_to_do_next(dsn):
    async with open_console(dsn) as console:
        await console.see("Nothing needs you", "Press n to enqueue", "pgconsole worker myapp:pg")


async def test_spot_a_hung_job_see_why_retry_it_and_watch_it_succeed(dsn, pg, conn, work):
    @pg.task
    async def export():
        if pgconsole.current_job().attempt == 1:
            await asyncio.Event().wait()

    job_id = export.enqueue()
    work(lease=4)
    async with open_console(dsn) as console:
        await console.until(lambda: pg.jobs.get(job_id).state == "running")
        conn.execute("UPDATE pgconsole.jobs SET started_at = now() - interval '2 hours'")
        await console.see("1 export hung for 2h")
        await console.press("S")
        await console.see("await asyncio.Event().wait()")
        await console.press("escape", "r")
        await console.see("may still be running")
        await console.press("y")
        await console.see(f"job {job_id} (export) succeeded", "Nothing needs you")


async def test_a_misspelt_task_is_put_right(dsn, pg, conn):
    add_worker(conn, tasks=["send_email"])
    ids = add(conn, count=3, task="send_emial", run_at="now() - interval '1 minute'")
    async with open_console(dsn) as console:
        await console.see("unknown task send_emial (send_email?): 3 jobs")
        await console.press("e")
        await console.see("Edit and retry 3 jobs")
        await console.press("ctrl+s")
        await console.see("3 retried")
    assert [pg.jobs.get(job_id).task for job_id in ids] == ["send_email"] * 3


async def test_a_lost_workers_jobs_are_swept_back(dsn, pg, conn):
    (job_id,) = add(conn, "running", worker_id=add_worker(conn, silent=300))
    async with open_console(dsn) as console:
        await console.see("worker box:1 lost 5m", "1 job back in")
        conn.execute("UPDATE pgconsole.workers SET heartbeat_at = now() - interval '1 hour'")
        await console.press("s")
        await console.see("swept:")
        assert pg.jobs.get(job_id).state != "running"


async def test_pause_and_resume_from_the_row(dsn, pg, conn):
    add_worker(conn)
    add(conn, queue="mail")
    async with open_console(dsn) as console:
        await console.see("mail/work")
        await console.until(lambda: console.app.pane.queues.records)
        await console.press("tab", "p")
        await console.see("Pause queue mail?")
        await console.press("y")
        await console.see("paused; the queue has 1 job waiting")
        await console.press("shift+tab", "p")
        await console.see("resumed queue mail")
    assert not pg.queues.list()[0].paused


async def test_the_feed_filters_pauses_and_jumps(dsn, pg):
    async with open_console(dsn) as console:
        await console.see("LIVE")
        wanted = pg.jobs.enqueue("wanted", {"colour": "teal"})
        pg.jobs.enqueue("other")
        await console.see("default/wanted", "default/other")
        await console.filter("wanted")
        await console.see_no("default/other")
        await console.press("f")
        pg.jobs.enqueue("wanted_later")
        await console.until(lambda: console.app.feed.entries[0].task == "wanted_later")
        assert "default/wanted_later" not in console.text
        await console.press("f")
        await console.see("default/wanted_later")
        console.app.pane.events.focus()
        await console.press("j", "enter")
        await console.see(f"Job {wanted}", "teal")
        await console.press("escape")
        await console.see("Needs you")


async def test_the_feed_stays_bounded_and_keeps_what_matters(dsn, pg, conn):
    async with open_console(dsn) as console:
        add(conn, "failed", task="important")
        await console.see("default/important")
        for wave in range(4):
            conn.execute(
                f"SELECT count(pgconsole.enqueue('t{wave}_' || n, '{{}}')) FROM generate_series(1, 250) n"
            )
            await console.see(f"default/t{wave}_")
        assert len(console.app.feed.entries) <= 600
        assert console.app.feed.entries[-1].task == "important"


async def test_the_cursor_stays_on_the_worst_row_until_it_is_moved(dsn, conn):
    add(conn, "failed", task="first")
    async with open_console(dsn) as console:
        await console.see("1 first failed")
        add(conn, "failed", 2, task="second")
        await console.until(lambda: "›" in console.line("2 second failed"))
        await console.press("j", "k")
        add(conn, "failed", 3, task="third")
        await console.see("3 third failed")
        assert "›" in console.line("2 second failed")
