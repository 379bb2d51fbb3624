from tests.tui.driver import open_console

HOSTILE = "[/x][\x1b[31m"


def traffic(pg):
    pg.limits.hit_many(["198.51.100.9"] * 40 + ["198.51.100.10"] * 3, "10/day", policy="login")
    pg.limits.hit_many(["203.0.113.7"] * 2 + [HOSTILE], "100/day")


async def test_hot_keys_are_filtered_reset_and_blocked_from_the_row(pg, dsn):
    async with open_console(dsn, size=(80, 24)) as console:
        await console.press("4")
        await console.see("No hits in the last 5 minutes")
        traffic(pg)
        await console.see("198.51.100.9", "[/x][␛[31m")
        assert {"login", "40", "30", "0"} <= set(console.line("198.51.100.9").split())

        await console.press("r")
        await console.see("198.51.100.9 under login")
        pg.limits.hit_many(["203.0.113.7"] * 50, "100/day")  # The ranking changes behind the question.
        await console.press("y")
        await console.see("reset 1 counter")
        assert [row.remaining for row in pg.limits.top(2)] == [48, 10]

        await console.filter("policy:login 100.10")
        await console.until(lambda: "198.51.100.10" in console.text and "198.51.100.9" not in console.text)
        await console.press("b")
        await console.see("Reaches 1 active key, with 3 hits")
        assert pg.limits.rules() == []
        await console.press("enter")
        await console.until(lambda: "blocked" in console.line("198.51.100.10  "))
        assert "203.0.113.7" not in console.text
    [rule] = pg.limits.rules()
    assert (rule.target, rule.action, round(rule.expires_in / 3600)) == ("198.51.100.10", "block", 1)


async def test_a_subnet_is_allowed_opened_and_its_rule_edited_and_removed(pg, dsn):
    traffic(pg)
    async with open_console(dsn) as console:
        await console.press("4", "right_square_bracket")
        await console.see("198.51.100.0/24")
        assert {"2", "43", "30"} <= set(console.line("198.51.100.0/24").split())
        await console.press("a")
        await console.see("Reaches 2 active keys", "Covers the whole of 198.51.100.0/24")
        await console.press("enter")
        await console.see("✓ allowed")
        await console.press("enter")
        await console.see("198.51.100.10")
        assert "203.0.113.7" not in console.text

        console.app.go("Rules")
        await console.see("the narrowest target wins", "✓ allowed")
        await console.press("e", "tab", "ctrl+e", "ctrl+u", "enter")
        await console.see("never")
        await console.press("d")
        await console.see("Remove 1 rule?")
        await console.press("y")
        await console.see("No rules.")

        await console.press("n")
        await console.type("*")
        await console.press("tab")
        await console.type("lots")
        await console.press("enter")
        await console.see("is not a rate")
        await console.press("ctrl+u")
        await console.type("1/hour")
        await console.press("enter")
        await console.see("saved the rule: 1/hour for every key")
    assert [bool(decision) for decision in pg.limits.hit_many(["new", "new"], "9/hour")] == [True, False]


async def test_marked_keys_are_blocked_together_and_one_named_star_is_only_itself(pg, dsn):
    pg.limits.hit_many(["*", "*", "*", "b", "b", "innocent"], "9/hour")
    async with open_console(dsn) as console:
        await console.press("4")
        await console.see("innocent")
        await console.press("b")
        await console.see("Reaches 1 active key")
        await console.press("escape", "space", "g", "j", "space", "b")
        await console.see("Block: 2 targets", "Reaches 2 active keys")
        await console.press("enter")
        await console.see("saved the rule")
    assert {rule.target for rule in pg.limits.rules()} == {"*", "b"}
    assert pg.limits.hit("innocent", "9/hour")


async def test_a_read_only_console_offers_no_change(pg, dsn):
    traffic(pg)
    async with open_console(dsn, read_only=True) as console:
        await console.press("4")
        await console.see("198.51.100.9")
        await console.press("b", "r")
        assert "block" not in console.text.lower()
        assert "quota back" not in console.text
