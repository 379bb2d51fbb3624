import json

from tests.tui.driver import open_console


async def explain_view(console):
    console.app.go("Explain SQL")
    await console.see("to type or paste")
    await console.press("slash")


async def test_typed_sql_is_planned_then_analyzed_and_copied(shop_dsn):
    sql = "SELECT * FROM orders WHERE customer = 7 AND email <> '[/x]'"
    async with open_console(shop_dsn, size=(80, 24), read_only=True) as console:
        await explain_view(console)
        await console.type(sql)
        await console.press("enter")
        await console.see("planned, not run", "ON orders (customer)", "own cost", "[/x]")
        await console.press("a")
        await console.see("ran in", "own time", "buffers", "Rows Removed by Filter")
        await console.press("c")
        assert console.app.clipboard == sql
        await console.press("C")
        assert json.loads(console.app.clipboard)[0]["Plan"]["Actual Rows"] == 20
        await console.press("v")
        await console.see_no("Rows Removed by Filter")


async def test_errors_writes_and_stopping(dsn, conn):
    def sleeping():
        return conn.execute("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'").rowcount

    async with open_console(dsn) as console:
        await explain_view(console)
        await console.type("DELETE FROM t")
        await console.press("enter")
        await console.see('"t" does not exist')
        conn.execute("CREATE TABLE t AS SELECT 1")
        await console.press("ctrl+r")
        await console.see("Not run, because it writes")
        await console.press("slash", "ctrl+u")
        await console.type("SELECT pg_sleep(600)")
        await console.press("ctrl+r")
        await console.until(sleeping)
        await console.press("escape")
        await console.see("Stopped")
        await console.until(lambda: not sleeping())
    assert conn.execute("TABLE t").rowcount == 1
