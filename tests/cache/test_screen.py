from tests.tui.driver import open_console


async def test_a_fall_shows_with_its_cause_and_leads_to_the_keys(dsn, pg, conn):
    conn.execute("""
        INSERT INTO pgconsole.cache_ledger (namespace, at, hits, misses, deletes, missed_key) VALUES
            ('product', now() - interval '10 minutes', 900, 100, 0, NULL),
            ('product', now(), 400, 600, 777, 'product:[/x]'), ('user', now(), 5, 5, 0, 'user:9')""")
    pg.cache.set_many({"product:1": {"name": "Walnut desk"}, "user:1": 1})
    async with open_console(dsn, size=(80, 24)) as console:
        await console.press("5")
        await console.see("▼ 40%", "90%", "product:[/x]", "PostgreSQL's own buffers", "of 512 MB")
        assert "777" in console.line("deletes")
        await console.press("w", "j")
        await console.see("1h ago", "user:9")
        await console.press("k", "enter")
        await console.see("Walnut desk")
        assert "user:1" not in console.text


async def test_values_are_masked_until_revealed(dsn, pg):
    pg.cache.set_many({"a:1": {"password": "hunter2", "name": "\x1b[31m["}, "b:1": b"\0raw"})
    async with open_console(dsn) as console:
        await console.press("5", "5")
        await console.see("password", "••••••")
        assert "hunter2" not in console.text
        await console.press("v")
        await console.see("hunter2")
        await console.press("j")
        await console.see("nothing masked")
        await console.press("v")
        await console.see("00 72 61 77")
        await console.press("enter", "escape", "k")
        await console.see("password")
    assert not any(row.hits for row in pg.cache.stats())


async def test_keys_are_paged_set_and_deleted(dsn, pg):
    pg.cache.set_many({f"a:{number:03}": number for number in range(250)} | {"b:1": 1})
    async with open_console(dsn) as console:
        await console.press("5", "5")
        await console.see("a:000")
        await console.press("right")
        await console.see("page 2", "a:200")
        await console.press("space", "space", "d")
        await console.see("Delete 2 keys?")
        await console.press("y")
        await console.see("2 deleted")
        await console.filter("a:")
        await console.press("D")
        await console.see("Delete 248 keys?")
        await console.press("y")
        await console.see("248 deleted")
        await console.press("n")
        await console.see("Set a key")
        await console.press("end", "x", "tab")
        await console.type("[1]")
        await console.press("ctrl+s")
        await console.see("set a:x")
    assert {info.key: pg.cache.get(info.key) for info in pg.cache.browse()} == {"a:x": [1], "b:1": 1}


async def test_a_view_is_refreshed_unless_the_console_is_read_only(dsn, conn):
    conn.execute("CREATE MATERIALIZED VIEW totals AS SELECT 1 WITH NO DATA")
    async with open_console(dsn, read_only=True) as console:
        await console.press("5")
        await console.see("No cache traffic")
        await console.press("5", "5")
        await console.see("public.totals", "is needed")
        assert "r refresh" not in console.text
    async with open_console(dsn) as console:
        await console.press("5", "5", "5")
        await console.see("public.totals")
        await console.press("r")
        await console.see("Refresh this view?")
        await console.press("y")
        await console.see("refreshed public.totals", "blocks readers")
    assert conn.execute("TABLE totals").fetchall() == [(1,)]
