import asyncio
import itertools
import multiprocessing
import random
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgconsole import Client, InvalidInput, ReadOnly, Unavailable
from pgconsole.limits.rates import Rate, to_rate

ALGORITHMS = ["token_bucket", "fixed_window", "sliding_window", "sliding_counter"]
every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)


def admitted(pg, times, *arguments, **options):
    return sum(pg.limits.hit(*arguments, **options).allowed for _ in range(times))


def test_rates_as_people_write_them():
    for text, quota, period in [
        ("100/minute", 100, 60),
        ("5 per 10s", 5, 10),
        (" 1,000 requests an Hour ", 1000, 3600),
        ("10k/day", 10_000, 86400),
        ("10r/s", 10, 1),
        ("3 / 2 minutes", 3, 120),
        ("1 every 500ms", 1, 0.5),
        ("7/1h 30m", 7, 5400),
        ("9/month", 9, 30 * 86400),
    ]:
        assert to_rate(text) == Rate(quota, period) == to_rate(str(to_rate(text)))
    for text in [
        "",
        "100",
        "100/60",
        "0/s",
        "-1/s",
        "1.5/s",
        "1,5/s",
        "5/0s",
        "5/fortnight",
        "1/s;2/m",
        "1/9 years",
        5,
    ]:
        with pytest.raises(InvalidInput, match="rate"):
            to_rate(text)


def test_a_bucket_refills_evenly_up_to_its_burst(pg, clock):
    hit = lambda: pg.limits.hit("a", "60/minute", burst=3)  # noqa: E731
    assert [(d.allowed, d.remaining, d.retry_after, d.reset_after) for d in (hit() for _ in range(4))] == [
        (True, 2, 0, 1),
        (True, 1, 0, 2),
        (True, 0, 0, 3),
        (False, 0, 1, 3),
    ]
    clock.advance(1)
    assert hit()
    assert not hit()
    clock.advance(30)
    assert admitted(pg, 10, "a", "60/minute", burst=3) == 3


def test_a_fixed_window_opens_with_its_first_hit_and_ends_at_once(pg, clock):
    clock.advance(7)
    assert admitted(pg, 2, "a", "3 per 10s", algorithm="fixed_window") == 2
    clock.advance(9)
    assert admitted(pg, 2, "a", "3 per 10s", algorithm="fixed_window") == 1
    clock.advance(1)
    assert admitted(pg, 5, "a", "3 per 10s", algorithm="fixed_window") == 3


def test_a_sliding_window_gives_each_hit_back_a_period_later(pg, clock):
    assert admitted(pg, 2, "a", "3 per 10s", algorithm="sliding_window") == 2
    clock.advance(9)
    assert admitted(pg, 2, "a", "3 per 10s", algorithm="sliding_window") == 1
    clock.advance(1)
    assert admitted(pg, 5, "a", "3 per 10s", algorithm="sliding_window") == 2
    assert pg.limits.hit("a", "3 per 10s", algorithm="sliding_window").retry_after == 9


def test_a_sliding_counter_weighs_the_window_before(pg, clock):
    assert admitted(pg, 12, "a", "10 per 10s", algorithm="sliding_counter") == 10
    clock.advance(13)
    assert admitted(pg, 12, "a", "10 per 10s", algorithm="sliding_counter") == 3
    clock.advance(12)
    assert admitted(pg, 12, "a", "10 per 10s", algorithm="sliding_counter") == 9


@pytest.mark.parametrize("quota", [7, 250])
def test_a_sliding_window_never_passes_its_quota_and_refuses_only_near_it(pg, conn, clock, quota):
    chance, passed = random.Random(1), []
    slack = 0.1 if quota > 100 else 0
    for _ in range(400):
        clock.advance(chance.choice([0, 1 / 64, 1 / 16, 1 / 4, 1 / 2]))
        cost = chance.randint(1, quota // 20 + 2)
        if pg.limits.hit("a", Rate(quota, 10), cost, algorithm="sliding_window"):
            passed.append((clock.now, cost))
            assert sum(cost for at, cost in passed if at > clock.now - 10) <= quota
        else:
            assert cost + sum(cost for at, cost in passed if at > clock.now - 10 - slack) > quota
    assert 20 < len(passed) < 400


def test_a_sliding_windows_log_stays_short(pg, conn, clock):
    for _ in range(400):
        clock.advance(1 / 32)
        pg.limits.hit("a", "100000 per 10s", algorithm="sliding_window")
    assert conn.execute("SELECT cardinality(log_ends) FROM pgconsole.limit_keys").fetchone()[0] <= 101


@every_algorithm
def test_waits_are_true_and_refusals_neither_extend_them_nor_use_quota(pg, clock, algorithm):
    names = itertools.count()

    @given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 5)), min_size=3, max_size=6))
    def check(steps):
        limit = {"key": f"k{next(names)}", "rate": "5 per 8s", "algorithm": algorithm}
        for tenths, cost in steps:
            clock.advance(tenths / 10)
            foreseen, decision = pg.limits.peek(**limit, cost=cost), pg.limits.hit(**limit, cost=cost)
            assert foreseen.allowed == decision.allowed
            assert foreseen.remaining == decision.remaining + cost * decision.allowed
            if decision.retry_after > 0.01:
                clock.advance(decision.retry_after - 0.005)
                assert not pg.limits.hit(**limit, cost=cost)
                clock.advance(0.01)
                decision = pg.limits.hit(**limit, cost=cost)
                assert decision
        clock.advance(decision.reset_after + 0.001)
        assert pg.limits.peek(**limit).remaining == 5

    check()


@every_algorithm
def test_one_call_for_many_keys_decides_as_single_calls_do(pg, clock, algorithm):
    chance = random.Random(2)
    for _ in range(12):
        clock.advance(chance.choice([0, 0.5, 8, 32]))
        keys = chance.choices(["a", 'b",{\\', "NULL", "::ffff:1.2.3.4", "1.2.3.4"], k=chance.randint(0, 12))
        limit = {"rate": "128 per 32s", "cost": 16, "algorithm": algorithm}
        together = pg.limits.hit_many(keys, policy="many", **limit)
        assert together == [pg.limits.hit(key, policy="single", **limit) for key in keys]


def test_a_clock_set_back_costs_nothing(pg, clock):
    assert admitted(pg, 1, "a", "2/second") == 1
    clock.advance(-3600)
    assert admitted(pg, 3, "a", "2/second") == 1
    clock.advance(1)
    assert admitted(pg, 3, "a", "2/second") == 2


def test_policies_and_rates_count_apart(pg):
    assert admitted(pg, 3, "a", "2/hour", policy="login") == 2
    assert admitted(pg, 3, "a", "2/hour", policy="api") == 2
    assert admitted(pg, 9, "a", "5/day", policy="api") == 5
    assert admitted(pg, 3, "a", "2 per 60 minutes", policy="api") == 0


def test_peek_counts_nothing_and_works_read_only(pg, dsn):
    pg.limits.hit("a", "5/hour", 2)
    with Client(dsn, read_only=True) as viewer:
        assert [viewer.limits.peek(key, "5/hour").remaining for key in "aab"] == [3, 3, 5]
        assert not viewer.limits.peek("a", "5/hour", 4)
        assert [(row.key, row.hits) for row in viewer.limits.top()] == [("a", 1)]
        with pytest.raises(ReadOnly):
            viewer.limits.hit("a", "5/hour")


@every_algorithm
def test_reset_gives_one_key_its_quota_back(pg, algorithm):
    for key, policy in [("10.0.0.1", "login"), ("10.0.0.1", "api"), ("10.0.0.2", "login")]:
        pg.limits.hit(key, "2/hour", 2, policy=policy, algorithm=algorithm)
    assert pg.limits.reset("0.0.0.0/0") == 0
    assert pg.limits.reset("::ffff:10.0.0.1", policy="login") == 1
    assert [row.remaining for row in pg.limits.top()] == [0, 2, 0]
    assert admitted(pg, 3, "10.0.0.1", "2/hour", policy="login", algorithm=algorithm) == 2
    assert pg.limits.reset_all("10.0.0.0/24") == 3
    assert [row.remaining for row in pg.limits.top()] == [2, 2, 2]


def test_one_customers_addresses_share_a_quota(pg):
    for spellings in [
        ["2001:db8:0:1::1", "2001:DB8:0:1:ffff:0:0:2", "2001:db8:0:1::3%eth0", "2001:db8:0:1::/64"],
        ["1.2.3.4", "::ffff:102:304", "::FFFF:1.2.3.4"],
    ]:
        assert [pg.limits.hit(key, "1/hour").allowed for key in spellings[::-1]].count(True) == 1
    for other in ["2001:db8:0:2::1", "1.2.3.5", "user:1:2", "a:b:c", "12:30:45", "999.1.1.1"]:
        assert pg.limits.hit(other, "1/hour")
    assert [(row.key, row.hits) for row in pg.limits.top(2)] == [("2001:db8:0:1::/64", 4), ("1.2.3.4", 3)]


def test_bad_input_is_refused_with_its_cause(pg, conn):
    pg.limits.hit("a", "5/hour")
    for options, cause in [
        ({"cost": 6}, "can never pass"),
        ({"cost": 3, "burst": 2}, "can never pass"),
        ({"cost": 0}, "cost"),
        ({"cost": -1}, "cost"),
        ({"key": ""}, "1 to 1000 bytes"),
        ({"key": "é" * 501}, "1 to 1000 bytes"),
        ({"key": None}, "key"),
        ({"policy": "p" * 201}, "1 to 200 bytes"),
        ({"algorithm": "leaky"}, "token_bucket"),
        ({"burst": 0}, "burst"),
        ({"burst": 9, "algorithm": "fixed_window"}, "burst"),
    ]:
        call = {"key": "a"} | options
        with pytest.raises(InvalidInput, match=cause):
            pg.limits.hit(rate="5/hour", **call)
        named = ", ".join(f"{name} => %({name})s" for name in call)
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=cause):
            conn.execute(f"SELECT pgconsole.limit_hit(quota => 5, period => '1 hour', {named})", call)
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="a rate allows"):
        conn.execute("SELECT pgconsole.limit_hit('a', 5, '0')")
    longest = random.Random(3).randbytes(600).hex()
    assert pg.limits.hit(longest[:1000], "5/hour", policy=longest[1000:])
    assert pg.limits.peek("a", "5/hour").remaining == 4


def test_sql_shares_the_quota_and_its_clock_runs_inside_a_transaction(pg, conn):
    conn.execute("SET search_path = ''; SET timezone = 'Asia/Kathmandu'")
    hit = "SELECT allowed, remaining, retry_after FROM pgconsole.limit_hit('203.0.113.7', %s, %s::interval)"
    pg.limits.hit("203.0.113.7", "100/day")
    assert conn.execute(hit, [100, "1 day"]).fetchone() == (True, 98, 0)
    with conn.transaction():
        assert conn.execute(hit, [1, "20 ms"]).fetchone()[0]
        conn.execute("SELECT pg_sleep(0.03)")
        assert conn.execute(hit, [1, "20 ms"]).fetchone()[0]


def test_a_hit_stays_out_of_the_callers_transaction(pg, conn):
    with conn.transaction(force_rollback=True):
        conn.execute("SELECT pg_current_xact_id()")
        pg.limits.hit("a", "2/hour")
        conn.execute("SELECT FROM pgconsole.limit_keys FOR UPDATE NOWAIT")
    assert pg.limits.peek("a", "2/hour").remaining == 1


def _hammer(dsn, algorithm, seed):
    with Client(dsn, sweep=False) as pg:
        if seed % 2:
            return admitted(pg, 100, "one", "150/year", algorithm=algorithm)
        return sum(
            map(
                bool,
                itertools.chain(
                    *(pg.limits.hit_many(["one"] * 4, "150/year", algorithm=algorithm) for _ in range(25))
                ),
            )
        )


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_processes_on_one_key_admit_precisely_the_limit(pg, dsn):
    with multiprocessing.get_context("fork").Pool(6) as processes:
        for algorithm in ALGORITHMS:
            assert sum(processes.starmap(_hammer, [(dsn, algorithm, seed) for seed in range(6)], 1)) == 150
    assert [(row.hits, row.denied) for row in pg.limits.top()] == [(600, 450)] * 4


def test_batches_in_any_order_never_deadlock(pg):
    def batches(seed):
        chance, passed = random.Random(seed), 0
        for turn in range(15):
            keys = [f"{turn // 3}-{number}" for number in range(20)] * 2
            chance.shuffle(keys)
            passed += sum(map(bool, pg.limits.hit_many(keys, "10/year")))
        return passed

    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(batches, range(4))) == 5 * 20 * 10


async def test_merged_calls_are_decided_in_arrival_order_and_a_bad_one_fails_alone(apg, conn):
    keys = ["a", "b", "a\0", "a", "\ud800", "x" * 5000, "a", "b"]
    results = await asyncio.gather(*(apg.limits.hit(key, "2/hour") for key in keys), return_exceptions=True)
    outcomes = ["bad" if isinstance(r, InvalidInput) else (r.allowed, r.remaining) for r in results]
    assert outcomes == [(True, 1), (True, 1), "bad", (True, 0), "bad", "bad", (False, 0), (True, 0)]
    assert conn.execute("SELECT count(DISTINCT xmin::text) FROM pgconsole.limit_keys").fetchone() == (1,)


def test_hits_leave_the_indexes_alone_and_never_scan_the_table(pg, conn, clock):
    counters = "SELECT seq_scan, n_tup_upd - n_tup_hot_upd FROM pg_stat_xact_user_tables WHERE relname = 'limit_keys'"
    pg.limits.hit_many(["a"] * 1000, "9999/hour")
    conn.execute("VACUUM ANALYZE pgconsole.limit_keys")
    with conn.transaction():
        conn.execute("SELECT pgconsole.limit_hit('a', 9999, '1 hour') FROM generate_series(1, 20)")
        conn.execute("SELECT pgconsole.limit_hit(n::text, 9999, '1 hour') FROM generate_series(1, 5) n")
        conn.execute("SELECT pgconsole.limit_hit_many('{a,a}', 9999, '1 hour')")
        assert conn.execute(counters).fetchone() == (0, 0)


def test_after_a_crash_counts_start_empty_and_rules_remain(own_server):
    with Client(own_server.dsn("app", "owner"), sweep=False) as pg:
        pg.limits.block("198.51.100.0/24")
        pg.limits.allow("friend")
        assert admitted(pg, 3, "a", "2/hour") == 2
        own_server.stop(crash=True)
        with pytest.raises(Unavailable):
            pg.limits.hit("a", "2/hour")
        own_server.start()
        assert pg.limits.top() == []
        assert admitted(pg, 3, "a", "2/hour") == 2
        assert admitted(pg, 3, "198.51.100.9", "2/hour") == 0
        assert admitted(pg, 3, "friend", "2/hour") == 3


async def test_a_key_held_by_a_transaction_delays_no_other_merged_call(apg, conn):
    with conn.transaction():
        conn.execute("SELECT pgconsole.limit_hit('held', 5, '1 hour')")
        alone = asyncio.create_task(apg.limits.hit("held", "5/hour"))
        await asyncio.sleep(0.01)
        calls = [asyncio.create_task(apg.limits.hit(key, "5/hour")) for key in ("held", "a", "z")]
        assert [decision.remaining for decision in await asyncio.gather(*calls[1:])] == [4, 4]
    assert {(await alone).remaining, (await calls[0]).remaining} == {3, 2}


@pytest.mark.parametrize("direct", [True, False])
def test_hits_take_turns_where_the_default_isolation_is_serializable(
    dsn, conn, database, monkeypatch, direct
):
    conn.execute(f"ALTER DATABASE {database} SET default_transaction_isolation = serializable")
    if not direct:  # A pooler announces a process id of its own.
        monkeypatch.setattr(psycopg.ConnectionInfo, "backend_pid", 0)
    with Client(dsn, sweep=False) as pg, ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(lambda _: admitted(pg, 50, "one", "120/year"), range(4))) == 120


def test_resetting_many_keys_reaches_them_all(pg):
    keys = [f"10.0.{number // 250}.{number % 250}" for number in range(2100)]
    pg.limits.hit_many([*keys, "11.0.0.1"], "1/day")
    assert pg.limits.reset_all("10.0.0.0/8") == 2100
    assert [decision.allowed for decision in pg.limits.hit_many([*keys, "11.0.0.1"], "1/day")] == [
        True
    ] * 2100 + [False]
