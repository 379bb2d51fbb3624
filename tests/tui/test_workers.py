import threading

from tests.jobs.support import add, add_worker
from tests.tui.driver import open_console


async def test_a_worker_shows_its_jobs_and_their_stacks_and_drains(dsn, pg, work):
    release = threading.Event()

    @pg.task(queue="slow")
    def wait_for_release():
        password = "hunter" + "2"
        release.wait(len(password) * 10)

    wait_for_release.enqueue()
    worker = work(queues=["slow"], concurrency=3, lease=4)
    async with open_console(dsn) as console:
        await console.press("3")
        await console.see("1/3", "wait_for_release", "S stack")
        await console.press("S")
        await console.see("release.wait(")
        assert "hunter2" not in console.text
        await console.press("escape", "d")
        await console.see("Drain worker")
        await console.press("y")
        await console.see("draining")
        release.set()
        await console.see("No worker is running")
    worker.thread.join()


async def test_restart(dsn, pg, conn):
    add_worker(conn)
    async with open_console(dsn) as console:
        await console.press("3")
        await console.see("box")
        await console.press("r")
        await console.see("Restart worker box:1?")
        await console.press("y")
        await console.see("restarting")


async def test_cap_a_queue_and_pause_one_task(dsn, pg, conn):
    add(conn, queue="mail")
    async with open_console(dsn) as console:
        await console.press("3", "3")
        await console.see("mail", "cap")
        await console.press("c")
        await console.see("Cap queue mail")
        await console.press("3", "enter")
        await console.see("at most 3 at once")
        await console.press("P")
        await console.see("Pause or resume a task")
        await console.type("work")
        await console.press("enter")
        await console.see("Pause task work in queue mail?")
        await console.press("y")
        await console.see("paused task work")
    (queue,) = pg.queues.list()
    assert (queue.limit, queue.paused, queue.paused_tasks) == (3, False, ["work"])


async def test_schedules_run_now_and_pause(dsn, pg):
    pg.schedules.set("nightly", "0 3 * * *", "report", timezone="Europe/Berlin")
    async with open_console(dsn) as console:
        await console.press("3", "left_square_bracket")
        await console.see("nightly", "Europe/Berlin")
        await console.press("r")
        await console.see("Run nightly now?")
        await console.press("y")
        await console.see("enqueued job")
        await console.press("p")
        await console.see("paused nightly")
    assert [job.task for job in pg.jobs.list()] == ["report"]
    assert pg.schedules.list()[0].paused
