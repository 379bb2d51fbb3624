import json


def test_hit_top_and_reset(cli):
    assert cli("limits", "hit", "203.0.113.7", "2/hour", "--cost", 2).stdout == "allowed: 0 of 2 left\n"
    assert not json.loads(cli("limits", "hit", "203.0.113.7", "2/hour", "--json", status=1).stdout)["allowed"]
    [row] = json.loads(cli("limits", "top", "--json").stdout)
    assert (row["key"], row["policy"], row["hits"], row["denied"]) == ("203.0.113.7", "default", 2, 1)
    assert cli("limits", "top", "--subnets").stdout.split()[5:9] == ["203.0.113.0/24", "1", "2", "1"]
    assert "reset 1 counter" in cli("limits", "reset", "203.0.113.7").stdout
    assert cli("limits", "hit", "203.0.113.7", "2/hour", "--peek").stdout == "would be allowed: 2 of 2 left\n"
    assert "no counter" in cli("limits", "reset", "nobody", status=1).stdout
    assert "write it like 100/minute" in cli("limits", "hit", "a", "lots", status=1).stderr


def test_a_wide_rule_says_how_many_keys_it_reaches_before_it_is_saved(cli, pg, conn):
    pg.limits.hit_many(["10.0.0.1", "10.0.0.2", "\x1b[31mred"], "9/hour")
    assert "Block 10.0.0.0/24 (2 active keys)?" in cli("limits", "block", "10.0.0.5/24", status=1).stderr
    assert pg.limits.rules() == []
    assert (
        "for 1h"
        in cli("limits", "block", "10.0.0.0/24", "--for", "1h", "--reason", "scraper", "--yes").stdout
    )
    cli("limits", "allow", "10.0.0.2")
    cli("limits", "override", "*", "1/hour", "--policy", "default", "--yes")
    assert [d.allowed for d in pg.limits.hit_many(["10.0.0.1", "10.0.0.2", "x", "x"], "9/hour")] == [
        False,
        True,
        True,
        False,
    ]
    assert "scraper" in cli("limits", "rules").stdout
    listed = cli("limits", "top").stdout
    assert "1/hour" in listed
    assert "\x1b" not in listed
    cli("limits", "remove", "10.0.0.0/24")
    assert [rule.effect for rule in pg.limits.rules()] == ["1/hour", "allow"]
    recorded = conn.execute("SELECT action FROM pgconsole.audit_log ORDER BY id").fetchall()
    assert recorded == [("block key",), ("allow key",), ("override rate",), ("remove rule",)]


def test_a_rule_for_a_policy_that_nobody_uses_warns(pg, cli):
    pg.limits.hit("a", "5/minute", policy="login")
    rule = ("limits", "override", "*", "3/minute", "--yes", "--policy")
    assert "did you mean login?" in cli(*rule, "logn").stderr
    assert cli(*rule, "login").stderr == ""


def test_a_target_that_is_likely_a_slip_or_has_a_rule_is_pointed_out(cli, pg):
    for target in ("198.51.100.1-198.51.100.50", "198.18.1.7:443", "198.18.1", "user:*"):
        assert "names only the key" in cli("limits", "block", target).stderr
    assert cli("limits", "block", "198.18.1.7", "--reason", "scraper").stderr == ""
    assert "replaces its rule: block (scraper)" in cli("limits", "allow", "198.18.1.7").stderr


def test_the_key_named_star_is_told_from_every_key(cli, pg):
    pg.limits.block("*")
    pg.limits.allow(None)
    assert [line.split()[0] for line in cli("limits", "rules").stdout.splitlines()[1:]] == ["*", r"\*"]
    cli("limits", "remove", r"\*")
    assert [rule.target for rule in pg.limits.rules()] == [None]
