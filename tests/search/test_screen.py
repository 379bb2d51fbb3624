"""The Search tab, by its keys."""

import json

import psycopg
import pytest

from pgconsole import Client
from tests.tui.driver import open_console

DOCUMENTS = [
    {"id": "queue", "title": "Job queue", "body": "Workers claim jobs from the queue", "kind": "guide"},
    {"id": "[/x]", "title": "[bold]Cache\x1b[2J", "body": "Keys expire, unlike a queue", "kind": "note"},
    *({"id": f"n{n}", "title": f"Note {n}", "body": "filler " * (n + 1)} for n in range(45)),
]


@pytest.fixture
def docs(pg):
    pg.search.add("docs", DOCUMENTS, create=True)


async def search(console, text):
    await console.press("6")
    await console.see("docs ›")
    await console.press("slash")
    await console.type(text)


async def test_results_parse_score_and_plan_as_you_type(dsn, docs, pg):
    async with open_console(dsn) as console:
        await search(console, "the queeu")
        await console.see("2 matches in", "the (stop word)", "queeu → queue (corrected", "[bold]Cache␛[2J")
        await console.see("frequency 3, in 2 documents", "own time", "buffers")
        await console.type(" -keys")
        await console.see("1 match in", "own time")
        await console.press("enter", "c")
        assert "SELECT" in console.app.clipboard
        await console.press("C")
        assert "Actual Rows" in json.loads(console.app.clipboard)[0]["Plan"]
        await console.press("enter")
        await console.see('"kind": "guide"')
    assert pg.search.samples() == []


async def test_a_stale_search_is_cancelled_on_the_server(dsn, docs, pg, conn):
    def waiting():
        sql = "SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query ~ 'search_page'"
        return set(conn.execute(sql))

    pg.configure("search_timeout", "0")
    async with open_console(dsn) as console:
        await search(console, "cache")
        await console.see("1 match in", "own time")
        with psycopg.connect(dsn) as blocker:
            blocker.execute("LOCK pgconsole.search_tokens_1")
            await console.type(" job")
            stale = await console.until(waiting)
            await console.type(" filler")
            await console.until(lambda: not stale & waiting())
        await console.see("47 matches")


async def test_why_options_paging_and_history_on_a_small_screen(dsn, docs):
    async with open_console(dsn, size=(80, 24), read_only=True) as console:
        await search(console, "filler")
        await console.see("45 matches", "1/20")
        await console.press("enter", "G")
        await console.see("20/40")
        await console.press("p")
        await console.see("own time")
        await console.press("escape", "w", "ctrl+u")
        await console.type("queue")
        await console.press("enter")
        await console.see("no match: ")
        await console.press("escape", "slash", "ctrl+u")
        await console.type("queue")
        await console.see("2 matches")
        await console.press("enter", "o", "tab")
        await console.type('{"kind": "note"}')
        await console.press("enter")
        await console.see("1 match in")
        await console.press("slash", "up", "up")
        await console.see("45 matches")
        await console.press("escape", "escape")
        await console.see("Your searches", 'queue  {"kind": "note"}')


async def test_one_key_replays_the_applications_search_with_its_filter(dsn, docs, pg):
    pg.search.add("other", DOCUMENTS, create=True)
    pg.search.query("other", "cache", filter={"kind": "guide"})
    async with open_console(dsn) as console:
        await console.press("6")
        await console.see('cache  {"kind": "guide"}')
        await console.press("r")
        await console.see('other  {"kind": "guide"} › cache', "0 matches")
        await console.press("w")
        await console.type("[/x]")
        await console.press("enter")
        await console.see("filtered out")


async def test_indexes_are_rebuilt_searched_and_dropped(dsn, docs, pg):
    async with open_console(dsn, size=(80, 24)) as console:
        await console.press("6", "6")
        await console.see("title×2, all other text", " 47 ")
        await console.press("r")
        await console.see("Rebuild docs?")
        await console.press("y")
        await console.see("rebuilt docs: 47 documents")
        await console.press("enter")
        await console.see("docs ›")
        await console.type("cache")
        await console.see("1 match in")
        await console.press("enter", "6")
        await console.see("all other text")
        await console.press("d")
        await console.see("47 documents will be deleted")
        await console.press("y")
        await console.see("No index yet")
    assert pg.search.indexes() == []


async def test_a_search_during_an_outage_says_so_and_can_be_repeated(own_server):
    dsn = own_server.dsn("app", "owner")
    with Client(dsn, sweep=False) as pg:
        pg.search.add("docs", DOCUMENTS, create=True)
    async with open_console(dsn) as console:
        await search(console, "")
        own_server.stop()
        await console.type("cache")
        await console.see("cannot connect", "STALE")
        own_server.start()
        await console.see_no("STALE")
        await console.press("enter", "r")
        await console.see("1 match in")
