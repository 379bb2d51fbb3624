import random
from collections import Counter

from pgconsole import Client
from tests.support import eventually


def ranking(pg, limit=20, **filters):
    return [(row.key, row.hits) for row in pg.limits.top(limit, **filters)]


def test_a_replay_ranks_as_counting_its_lines_does(pg, clock):
    chance = random.Random(4)
    requests = [
        f"198.18.{n // 250}.{n % 250}" for n in (int(chance.paretovariate(0.4)) % 3000 for _ in range(3000))
    ]
    for start in range(0, 3000, 100):
        clock.advance(9)
        pg.limits.hit_many(requests[start : start + 100], "50/hour")
    assert ranking(pg, 1000) == sorted(Counter(requests).items(), key=lambda item: (-item[1], item[0]))


def test_top_covers_five_minutes(pg, clock):
    for hits in [9, 0, 2, 3, 4]:
        pg.limits.hit_many(["a"] * hits, "10/year")
        clock.advance(60)
    clock.advance(-1)
    [row] = pg.limits.top()
    assert (row.policy, row.hits, row.denied, row.remaining, row.trend) == (
        "default",
        18,
        8,
        0,
        [9, 0, 2, 3, 4],
    )
    for hits, denied in [(9, 8), (9, 8), (7, 7), (4, 4)]:
        clock.advance(60)
        assert [(row.hits, row.denied, sum(row.trend)) for row in pg.limits.top()] == [(hits, denied, hits)]
    clock.advance(60)
    assert pg.limits.top() == []


def test_top_finds_the_busy_among_many_without_reading_them_all(pg, conn, clock):
    pg.limits.hit_many(["busy"] * 3, "9/hour")
    pg.limits.hit_many([f"k{number}" for number in range(4000)] + ["less"] * 2, "9/hour")
    assert ranking(pg, 2) == [("busy", 3), ("less", 2)]
    with conn.transaction():
        conn.execute("SELECT FROM pgconsole.limit_top(2)")
        read = (
            "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'limit_keys'"
        )
        assert conn.execute(read).fetchone()[0] < 1100


def test_filters_and_subnets(pg):
    pg.limits.hit_many(
        ["10.0.0.1"] * 3 + ["10.0.0.2", "10.0.1.1", "2001:db8:0:1::1", "2001:db8:0:2::1"], "2/hour"
    )
    pg.limits.hit("Bob_100%", "2/hour", policy="login")
    pg.limits.block("10.0.0.0/24")
    assert ranking(pg, search="10.0.0.0/24") == [("10.0.0.1", 3), ("10.0.0.2", 1)]
    for filters in [{"search": "bob"}, {"search": "%"}, {"search": "LOG"}, {"policy": "login"}]:
        assert ranking(pg, **filters) == [("Bob_100%", 1)]
    assert [(row.subnet, row.keys, row.hits, row.denied, row.rule) for row in pg.limits.top_subnets()] == [
        ("10.0.0.0/24", 2, 4, 1, "block"),
        ("2001:db8::/48", 2, 2, 0, None),
        ("10.0.1.0/24", 1, 1, 0, None),
    ]


def test_the_sweep_rolls_up_each_finished_minute_once_and_keeps_a_day(pg, conn, clock):
    clock.advance(5)
    for keys, sweep in [("aaab", True), ("", False), ("aac", False), ("b", True), ("cccc", False)]:
        pg.limits.hit_many(list(keys), "2/year")
        clock.advance(60)
        if sweep:
            pg.sweep()
    clock.advance(600)  # Nobody swept until the keys had gone idle.
    pg.sweep()
    pg.sweep()
    assert [(m.hits, m.denied) for m in pg.limits.history(15)] == [(4, 1), (0, 0), (3, 2), (1, 0), (4, 3)] + [
        (0, 0)
    ] * 10
    clock.advance(86400)
    pg.sweep()
    assert conn.execute("SELECT count(*) FROM pgconsole.limit_history").fetchone() == (1,)


def test_the_sweep_deletes_idle_keys_but_gives_no_quota_back_early(pg, clock):
    pg.limits.hit_many([f"k{number}" for number in range(5100)], "1/second")
    algorithms = ["token_bucket", "fixed_window", "sliding_window", "sliding_counter"]
    for algorithm in algorithms:
        pg.limits.hit_many(["slow", "gone"], "1/day", algorithm=algorithm)
    assert pg.sweep()["idle limiter keys deleted"] == 0
    clock.advance(3600)
    assert pg.sweep()["idle limiter keys deleted"] == 5100
    assert not any(pg.limits.hit("slow", "1/day", algorithm=algorithm) for algorithm in algorithms)
    assert ranking(pg) == [("slow", 1)] * 4
    clock.advance(2 * 86400)
    assert pg.sweep()["idle limiter keys deleted"] == 8


def test_an_application_without_a_worker_sweeps(dsn, conn, clock, monkeypatch):
    monkeypatch.setattr("pgconsole.client._SWEEP_CHECK_SECONDS", 0)
    with Client(dsn) as pg:
        pg.limits.hit("a", "1/second")
        clock.advance(600)
        conn.execute("UPDATE pgconsole.sweep_parts SET swept_at = '-infinity' WHERE name = 'limits'")
        eventually(lambda: not conn.execute("SELECT FROM pgconsole.limit_keys").rowcount)


def test_a_policy_that_sees_only_its_proxy_is_named(pg):
    pg.limits.hit_many(["10.0.0.1", "10.0.0.2"] * 60, "50/hour", policy="proxied")
    pg.limits.hit_many(["10.0.0.1"] * 120 + ["203.0.113.7"], "50/hour", policy="mixed")
    pg.limits.hit_many([f"10.0.0.{number}" for number in range(9)] * 20, "50/hour", policy="intranet")
    pg.limits.hit_many(["user:1"] * 120, "50/hour", policy="users")
    pg.limits.hit("127.0.0.1", "50/hour", policy="quiet")
    assert [(s.policy, s.addresses, s.hits, s.denied) for s in pg.limits.proxy_suspects()] == [
        ("proxied", ["10.0.0.1", "10.0.0.2"], 120, 20)
    ]
