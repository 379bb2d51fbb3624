import pytest

from pgconsole import Client
from pgconsole.tui.panes import health_problems
from pgconsole.tui.tabs import TABS
from tests.tui.driver import open_console


@pytest.fixture
def pile_up(pg, conn, sessions):
    """The pids of a forgotten transaction and of an update that waits for it."""
    conn.execute("CREATE TABLE orders AS SELECT 0 AS total")
    head = sessions.open("BEGIN", "UPDATE orders SET total = 1 /* [/x] \x1b[2J */").info.backend_pid
    pg.configure("health_lock_wait", "0")
    return head, sessions.start("UPDATE orders SET total = 2")


async def test_a_blocker_is_terminated_from_its_problem_and_the_audit_log_says_so(dsn, pile_up):
    head, _ = pile_up
    async with open_console(dsn, size=(80, 24)) as console:
        await console.press("7")
        await console.see(
            f"backend {head} (idle in transaction) blocks 1 session", "Have its client commit", "[/x] ␛[2J"
        )
        await console.press("x")
        await console.see(f"Terminate backend {head}?")
        await console.press("y")
        await console.see(f"terminated backend {head}", "Nothing is wrong")
        console.app.go("Audit")
        await console.see("terminate backend", "tester (console)")
        await console.press("enter")
        await console.see("logged in as", str(head))


async def test_activity_shows_the_chain_and_cancels_from_the_row(dsn, pile_up, sessions):
    head, waiter = pile_up
    async with open_console(dsn) as console:
        await console.press("7")
        await console.see("blocks 1 session")
        await console.press("enter")
        await console.see(f"└ {waiter}", "waits for a row", "1 blocked")
        await console.press("j")
        await console.until(lambda: str(head) in console.line("blocked by"))
        await console.press("c")
        await console.see(f"Cancel the statement of backend {waiter}?")
        await console.press("y")
        await console.until(lambda: waiter in sessions.errors)


async def test_a_confirmation_left_open_spares_the_next_transaction(dsn, pile_up, sessions):
    head = sessions.opened[0]
    async with open_console(dsn) as console:
        await console.press("7")
        await console.see("blocks 1 session")
        await console.press("x")
        await console.see("Terminate backend")
        head.execute("COMMIT")
        head.execute("BEGIN")
        await console.press("y")
        await console.see("has finished that transaction; nothing changed")
    assert head.execute("SELECT 1").fetchone() == (1,)


async def test_charts_show_what_happened_before_the_console_opened(dsn, pg, conn):
    pg.jobs.enqueue_many("send", [{}] * 750, queue="mail")
    pg.sweep()
    conn.execute("UPDATE pgconsole.job_history SET at = at - interval '30 minutes'")
    async with open_console(dsn, size=(80, 24)) as console:
        await console.press("7", "7")
        await console.see("Ready jobs 750", "1h ago", "Cache hit ratio")
        bars = console.line("750 │").partition("│")[2][:28]
        assert bars[:12].isspace() and set(bars[18:]) == {"█"}
        await console.press("w")
        await console.see("1d ago")
        await console.filter("other")
        await console.see("Ready jobs 0")


async def test_headroom_says_how_to_turn_on_pg_stat_statements(dsn):
    async with open_console(dsn, size=(80, 24)) as console:
        console.app.go("Headroom")
        await console.see(
            "limiter", "everything else", "No primitive shows a sign", "shared_preload_libraries"
        )


async def test_the_audit_log_goes_on_past_its_first_page_and_filters(dsn):
    with Client(dsn, sweep=False, actor="ada") as ada:
        for number in range(210):
            ada.queues.pause(f"q{number:03}")
    async with open_console(dsn) as console:
        console.app.go("Audit")
        await console.see("queue=q209")
        await console.press("G")
        await console.see("200/210")
        await console.filter("q007")
        await console.see("queue=q007")
        assert "queue=q008" not in console.text


async def test_enter_leads_from_a_problem_to_its_jobs(dsn, pg, conn):
    pg.jobs.enqueue("render_invoice", queue="mail")
    conn.execute("UPDATE pgconsole.jobs SET run_at = run_at - interval '3 minutes'")
    async with open_console(dsn) as console:
        await console.press("7")
        await console.see("no worker", "enter open Jobs")
        await console.press("enter")
        await console.see("render_invoice", "queue:mail")


def test_every_view_that_a_problem_leads_to_exists():
    assert set(health_problems._VIEWS.values()) <= {view.NAME for views in TABS.values() for view in views}
