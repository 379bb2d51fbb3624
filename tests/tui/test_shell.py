"""What holds on every screen."""

import re
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgconsole import ReadOnly
from pgconsole.tui import canvas, text
from pgconsole.tui.tabs import TABS
from tests.jobs.support import add, add_worker
from tests.support import execute
from tests.tui.driver import open_console

HOSTILE = "[/x][b \x1b[2J\x9b\u202e"
PANES = [pane for panes in TABS.values() for pane in panes]


async def visit(console, pane):
    console.app.show_pane(pane)
    await console.until(lambda: type(console.app.pane) is pane and console.app.pane.loaded)
    await console.pilot.pause()


@pytest.mark.parametrize("size", [(80, 24), (150, 45)])
async def test_data_stays_text_in_every_view(dsn, pg, conn, size):
    add_worker(conn, tasks=[HOSTILE], queues=[HOSTILE])
    add(
        conn, "failed", queue=HOSTILE, task=HOSTILE, payload={HOSTILE: HOSTILE}, error=f"{HOSTILE}: {HOSTILE}"
    )
    pg.limits.hit(HOSTILE, "1/hour")
    pg.limits.block(HOSTILE, reason=HOSTILE)
    pg.cache.set(f"{HOSTILE}:{HOSTILE}", HOSTILE)
    pg.search.add("notes", [{"id": HOSTILE, "body": HOSTILE}], create=True)
    async with open_console(dsn, size=size) as console:
        await console.see("[/x]")
        for pane in PANES:
            await visit(console, pane)
            assert console.text.replace("\n", "").isprintable(), pane
            assert "? help" in console.text or "esc" in console.text
        await visit(console, TABS["Jobs"][0])
        for key, title in [("d", "Delete job"), ("e", "Edit and retry")]:
            await console.press(key)
            await console.see(title, "[/x][b ␛[2J")
            assert console.text.replace("\n", "").isprintable()
            await console.press("escape")
        await console.press("e")
        await console.see("Edit and retry")
        await console.press("ctrl+s")
        await console.see("1 retried")
    assert pg.jobs.list()[0].task == HOSTILE


async def test_every_printable_key_can_be_typed_into_every_box(dsn):
    async with open_console(dsn) as console:
        for view in ("Jobs", "Hot keys", "Query", "Explain SQL"):
            console.app.go(view)
            await console.until(lambda view=view: view == console.app.pane.NAME)
            await console.press("slash", *"1/q?:[] ", *string.punctuation)
            box = console.app.focused
            assert (box.text if view == "Explain SQL" else box.value) == "1/q?:[] " + string.punctuation


async def test_extreme_values(dsn, conn):
    add(conn, "scheduled", run_at="'infinity'", created_at="'0001-01-01 00:00+14'", payload={"n": 10**20 + 1})
    add(conn, run_at="'-infinity'", payload={"text": "x" * 1_000_000})
    async with open_console(dsn) as console:
        await console.see("Queues", "default")
        await console.press("2")
        await console.see("Job 2", "xxxx")
        await console.press("j")
        await console.see("100000000000000000001", "9999-12-31")


async def test_read_only_unbinds_the_keys_and_the_database_refuses_too(dsn, pg, conn):
    (job_id,) = add(conn, "failed")
    async with open_console(dsn, read_only=True) as console:
        await console.see("read-only", "1 work failed")
        assert "r retry" not in console.text
        await console.press("2")
        await console.see(f"Job {job_id}")
        await console.press("r", "R", "d", "y", "n", "s")
        assert len(console.app.screen_stack) == 1
        with pytest.raises(ReadOnly):
            await console.app.pg.jobs.retry(job_id)
    assert pg.jobs.get(job_id).state == "failed"


async def test_survives_a_restart_and_catches_up(own_server):
    dsn = own_server.dsn("app", "owner")
    async with open_console(dsn) as console:
        await console.see("LIVE", "Nothing needs you")
        own_server.stop()
        await console.see("STALE", "Retrying:")
        await console.press("s")
        await console.see("✗ cannot connect")
        own_server.start()
        execute(dsn, "SELECT pgconsole.enqueue('while_away', '{}')")  # Before the console's loop runs again.
        await console.see("LIVE", "default/while_away")
        assert "Retrying:" not in console.text


async def test_a_missing_grant_costs_one_panel(dsn, conn, superuser_dsn):
    add(conn, queue="mail")
    execute(superuser_dsn, "REVOKE EXECUTE ON FUNCTION pgconsole.limit_top FROM owner")
    async with open_console(dsn) as console:
        await console.see(
            "permission denied for function limit_top", "pgconsole grant", "mail/work", "oldest"
        )


async def test_help_palette_and_themes(dsn, conn):
    add(conn, "failed")
    async with open_console(dsn) as console:
        await console.press("2")
        await console.see("Job 1")
        await console.press("question_mark")
        await console.see("retry all that match the filter", "command palette")
        await console.press("escape")
        for command, result in [
            ("go to schedules", "No schedules"),
            ("go to overview", "Needs you"),
            ("sweep now", "swept:"),
            ("hot keys block", "press b to block"),
        ]:
            await console.press("colon")
            await console.type(command)
            await console.until(lambda: console.app.screen.query_one("CommandList").highlighted == 0)
            await console.press("enter")
            await console.see(result)
        assert console.app.screen.styles.background.brightness < 0.2
        await console.press("t")
        await console.until(lambda: console.app.screen.styles.background.brightness > 0.8)


async def test_a_table_repaints_only_the_lines_that_changed(dsn, conn, monkeypatch):
    add(conn, "failed", 20, started_at="NULL", finished_at="now() - interval '3 days'")
    async with open_console(dsn) as console:
        await console.press("2")
        await console.see("Job 20", "Jobs 20")
        await console.pilot.pause()
        paint, painted = canvas._paint, []

        def note_job_rows(row, *look):
            painted.extend(re.findall(r"^[› ] +(\d+) .*failed", text.plain(row[0])))
            return paint(row, *look)

        monkeypatch.setattr(canvas, "_paint", note_job_rows)
        await console.app.pane.load()
        await console.pilot.pause()
        assert painted == []
        await console.press("j")
        await console.until(lambda: painted)
        assert sorted(painted) == ["19", "20"]


@given(st.text(), st.integers(8, 60))
def test_any_text_fits_and_wraps(words, width):
    flat = text.spans(words)
    assert not any(ord(c) < 32 or 127 <= ord(c) < 160 for c in text.plain(flat))
    assert text.width_of(text.fit(flat, width)) <= width
    rows = list(text.wrap(words, width))
    assert "".join(text.plain(rows).split()) == "".join(text.plain(flat).split())
