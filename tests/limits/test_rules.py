import pytest

from pgconsole import InvalidInput


def admitted(pg, key, times=6, rate="3/hour", **options):
    return sum(pg.limits.hit(key, rate, **options).allowed for _ in range(times))


def test_a_block_takes_effect_at_once_uses_no_quota_and_expires(pg, clock):
    assert admitted(pg, "198.51.100.9", 20, "100/day") == 20
    pg.limits.block("198.51.100.77/24", ttl=30, reason="scraper")
    decision = pg.limits.hit("198.51.100.9", "100/day")
    assert (decision.allowed, decision.remaining, decision.retry_after, decision.rule) == (
        False,
        0,
        30,
        "block",
    )
    assert not any(pg.limits.hit_many(["198.51.100.9", "::ffff:198.51.100.1"], "100/day"))
    assert pg.limits.hit("198.51.101.9", "100/day")
    [rule] = pg.limits.rules()
    assert (rule.target, rule.effect, rule.reason, rule.expires_in) == (
        "198.51.100.0/24",
        "block",
        "scraper",
        30,
    )
    clock.advance(30)
    assert pg.limits.hit("198.51.100.9", "100/day").remaining == 79
    assert pg.limits.rules() == []
    assert pg.sweep()["expired limiter rules deleted"] == 1


def test_the_narrowest_rule_wins_and_then_the_one_for_the_policy(pg):
    pg.limits.override(None, "1/hour")
    pg.limits.block("10.0.0.0/8")
    pg.limits.override("10.1.0.0/16", "5/hour")
    pg.limits.allow("10.1.0.0/16", policy="api")
    pg.limits.block("10.1.0.9")
    pg.limits.allow("user:7")
    assert [admitted(pg, key) for key in ["8.8.8.8", "x", "10.2.0.1", "10.1.0.1", "10.1.0.9", "user:7"]] == [
        1,
        1,
        0,
        5,
        0,
        6,
    ]
    assert [admitted(pg, key, policy="api") for key in ["10.1.0.1", "10.1.0.9"]] == [6, 0]
    assert [rule.target for rule in pg.limits.rules(search="10.2.3.4")] == ["10.0.0.0/8"]
    assert [rule.target for rule in pg.limits.rules(search="USER")] == ["user:7"]


@pytest.mark.parametrize("algorithm", ["token_bucket", "fixed_window", "sliding_window", "sliding_counter"])
def test_another_rate_counts_what_was_already_used(pg, clock, algorithm):
    limit = {"rate": "200/hour", "algorithm": algorithm}
    assert admitted(pg, "a", 3, **limit) == 3
    pg.limits.override("a", "5/hour")
    assert admitted(pg, "a", **limit) == 2
    assert str(pg.limits.top()[0].rate) == "5/hour"
    too_dear = pg.limits.hit("a", cost=6, **limit)
    assert (too_dear.allowed, too_dear.retry_after) == (False, 86400)
    assert pg.limits.remove_rule("a")
    assert not pg.limits.remove_rule("a")
    assert pg.limits.hit("a", **limit).remaining == 194


def test_a_rule_replaces_the_one_for_the_same_target(pg):
    assert pg.limits.block("2001:db8::5", ttl=60).target == "2001:db8::/64"
    pg.limits.allow(" 2001:DB8::6 ")
    assert [(rule.effect, rule.expires_in) for rule in pg.limits.rules()] == [("allow", None)]
    assert admitted(pg, "2001:db8::7") == 6
    assert pg.limits.block("::ffff:10.1.2.0/120").target == "10.1.2.0/24"


def test_a_rule_counts_from_its_commit_however_it_was_written(pg, conn):
    assert admitted(pg, "a", 20, "100/day") == 20
    with conn.transaction(force_rollback=True):
        conn.execute("SELECT pgconsole.limit_set_rule('a', 'block')")
        assert admitted(pg, "a", 2, "100/day") == 2
    with conn.transaction():
        conn.execute("INSERT INTO pgconsole.limit_rules (target, action) VALUES ('a', 'block')")
        assert admitted(pg, "a", 2, "100/day") == 2
        pg.sweep()
    assert admitted(pg, "a", 2, "100/day") == 0
    conn.execute("TRUNCATE pgconsole.limit_rules")
    assert admitted(pg, "a", 2, "100/day") == 2


def test_the_sweep_restores_the_shortcut_after_a_rolled_back_rule(pg, conn):
    with conn.transaction(force_rollback=True):
        conn.execute("SELECT pgconsole.limit_set_rule('a', 'block')")
    pg.sweep()
    pg.limits.hit("a", "5/hour")
    assert conn.execute("SELECT pgconsole.limit_saw_the_rules(k) FROM pgconsole.limit_keys k").fetchone() == (
        True,
    )


def test_reach_counts_active_keys_and_saves_nothing(pg, clock):
    pg.limits.hit("10.0.0.9", "9/day")
    clock.advance(300)
    pg.limits.hit_many(["10.0.0.1", "10.0.0.1", "10.0.0.2", "10.0.1.1", "bob"], "9/day")
    pg.limits.hit("10.0.0.1", "9/day", policy="login")

    def reach(target, **policy):
        found = pg.limits.reach(target, **policy)
        return found.keys, found.hits

    assert [reach(target) for target in ["10.0.0.0/24", "10.0.0.1", "bob", None, "eve"]] == [
        (2, 4),
        (1, 3),
        (1, 1),
        (4, 6),
        (0, 0),
    ]
    assert reach(None, policy="login") == (1, 1)
    assert pg.limits.rules() == []


def test_a_mistyped_rule_is_refused(pg):
    for target in ["10.0.0.0/33", "10.0.0.256", "10.0.0.*", "10.0.0/24", "2001:db8::/200", ""]:
        with pytest.raises(InvalidInput):
            pg.limits.block(target)
    for options in [{"ttl": 0}, {"ttl": -1}, {"policy": ""}, {"reason": "x" * 1001}]:
        with pytest.raises(InvalidInput):
            pg.limits.block("a", **options)
    assert pg.limits.rules() == []
