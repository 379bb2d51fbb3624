"""Statistics and the sweep."""

import multiprocessing
import subprocess
import sys

import psycopg
import pytest

from pgconsole import Client, InvalidInput
from tests.support import eventually, execute


def by_name(pg, span=900):
    return {row.namespace: row for row in pg.cache.stats(span)}


def true_sizes(conn):
    sizes = "SELECT namespace, count(size), sum(size) FROM pgconsole.cache_entries GROUP BY 1 HAVING count(size) > 0"
    return sorted(conn.execute(sizes))


def counted_sizes(pg):
    return sorted(
        (row.namespace, row.entries, row.bytes) for row in pg.cache.stats() if row.entries or row.bytes
    )


async def test_reads_are_counted_for_sync_async_and_sql_callers(pg, apg, conn):
    pg.cache.set("user:1", None)
    pg.cache.get("user:1")
    pg.cache.get_many(["user:1", "user:2", "plain", "a:b:c"])
    await apg.cache.get("user:1")
    await apg.cache.get("user:3")
    await apg.close()
    conn.execute("SELECT pgconsole.cache_get('user:1'), pgconsole.cache_get('user:4')")
    for _ in ("in the ledger", "folded"):
        rows = pg.cache.stats()
        assert [(row.namespace, row.hits, row.misses) for row in rows] == [
            ("user", 4, 3),
            ("(none)", 0, 1),
            ("a", 0, 1),
        ]
        assert rows[0].hit_ratio == rows[0].ratio_now == 4 / 7
        assert {sample.key for sample in pg.cache.missed("user")} == {"user:2", "user:3", "user:4"}
        pg.sweep()


def test_counts_arrive_in_the_background_and_at_exit(pg, dsn):
    with Client(dsn, sweep=False) as other:
        other.cache.get("background:1")
        eventually(lambda: "background" in by_name(pg))
    script = f"import pgconsole; pg = pgconsole.Client({dsn!r}); pg.cache.get('exit:1')"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert by_name(pg)["exit"].misses == 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_reports_only_its_own_reads(pg):
    pg.cache.get("k:1")
    child = multiprocessing.get_context("fork").Process(target=lambda: (pg.cache.get("k:2"), pg.close()))
    child.start()
    child.join()
    assert by_name(pg)["k"].misses == 2


def test_a_read_only_transaction_reads(pg, conn):
    pg.cache.set("k:1", 1)
    conn.execute("UPDATE pgconsole.cache_entries SET used_at = used_at - interval '1 hour'")
    conn.execute("SET default_transaction_read_only = on")
    assert conn.execute("SELECT pgconsole.cache_get('k:1'), pgconsole.cache_get('k:2')").fetchone() == (
        1,
        None,
    )
    assert pg.cache.get("k:1", conn=conn) == 1


def test_a_role_that_may_only_look_reads_uncounted(pg, server, database, superuser_dsn):
    pg.cache.set("k:1", 1)
    execute(
        superuser_dsn,
        f"""
        CREATE ROLE {database}_reader LOGIN IN ROLE pg_read_all_data;
        GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA pgconsole TO {database}_reader""",
    )
    with Client(server.dsn(database, f"{database}_reader"), sweep=False) as reader:
        assert reader.cache.get("k:1") == 1
        assert execute(reader.database.dsn, "SELECT pgconsole.cache_get('k:1')") == [(1,)]
        assert by_name(reader)["k"].hits == 0


def test_nobody_waits_for_a_transaction_that_has_read(pg, dsn, conn):
    pg.cache.set("old:1", 1)
    conn.execute("UPDATE pgconsole.cache_entries SET used_at = used_at - interval '1 hour'")
    reads = "SELECT pgconsole.cache_get('old:1'), pgconsole.cache_get('new:1') FROM generate_series(1, 1500)"
    with psycopg.connect(dsn) as slow:
        slow.execute(reads)
        conn.execute("SET lock_timeout = 1")
        conn.execute(reads)
        conn.execute("SELECT pgconsole.cache_set('old:1', '2'), pgconsole.sweep('cache')")
    assert conn.execute("SELECT count(*) < 1500 FROM pgconsole.cache_ledger").fetchone() == (True,)
    pg.sweep()
    assert (by_name(pg)["old"].hits, by_name(pg)["new"].misses) == (3000, 3000)


def test_every_cause_of_a_miss_is_counted_apart(pg, conn):
    pg.cache.set_many({f"k:{number}": number for number in range(10)})
    pg.cache.set("k:0", "again")
    pg.cache.incr("k:1")
    pg.cache.touch_many(["k:2", "k:3", "k:4"], 0)
    pg.cache.set("k:2", "over an expired one")
    pg.cache.get_or_set("k:3", int)
    pg.cache.delete_many(["k:5", "k:absent"])
    conn.execute("DELETE FROM pgconsole.cache_entries WHERE key = 'k:6'")
    assert pg.sweep()["expired cache entries deleted"] == 1
    assert counted_sizes(pg) == true_sizes(conn)
    pg.configure("cache_budget", "0")
    assert pg.sweep()["cache entries evicted"] == 7
    [row] = pg.cache.stats()
    assert (row.sets, row.deletes, row.expiries, row.evictions, row.entries, row.bytes) == (14, 2, 3, 7, 0, 0)
    assert sum(period.evictions for period in pg.cache.history(86400, "k")) == 7


def test_sizes_survive_a_truncate(pg, conn):
    pg.cache.set_many({"a:1": 1, "b:1": 2})
    pg.sweep()
    pg.cache.set("a:2", 3)
    conn.execute("TRUNCATE pgconsole.cache_entries")
    pg.cache.set("a:3", b"bytes")
    assert counted_sizes(pg) == true_sizes(conn) == [("a", 1, 168)]


def test_eviction_spares_what_was_read_and_stops_at_the_budget(pg, conn):
    for number in range(20):
        pg.cache.set(f"k:{number:02}", b"x" * 836)
    conn.execute("UPDATE pgconsole.cache_entries SET used_at = used_at - interval '1 hour'")
    pg.cache.get("k:00")
    pg.close()
    conn.execute("SELECT pgconsole.cache_get_bytes(%s)", ["k:01"])
    pg.cache.set("expired:1", b"x" * 5000, ttl=0)
    pg.configure("cache_budget", "5000 bytes")
    assert pg.sweep()["cache entries evicted"] == 15
    assert [info.key for info in pg.cache.browse()] == ["k:00", "k:01", "k:17", "k:18", "k:19"]
    assert pg.cache.usage().bytes == pg.cache.usage().budget == 5000


def test_the_sweep_works_in_batches_and_skips_held_rows(pg, conn):
    pg.cache.set_many({f"k:{number}": 0 for number in range(20_010)}, ttl=0)
    with conn.transaction():
        pg.cache.set("k:1", 1, conn=conn)
        first = execute(pg.database.dsn, "SELECT count, more FROM pgconsole.sweep('cache')")
        assert first[0] == (20_000, True)
        assert pg.sweep()["expired cache entries deleted"] == 9
    assert counted_sizes(pg) == true_sizes(conn) == [("k", 1, 164)]


def test_an_app_with_no_worker_cleans_up(dsn, conn, monkeypatch):
    monkeypatch.setattr("pgconsole.client._SWEEP_CHECK_SECONDS", 0.1)
    conn.execute("UPDATE pgconsole.sweep_parts SET swept_at = now() - interval '1 hour'")
    with Client(dsn) as pg:
        pg.cache.set("k", 1, ttl=0)
        eventually(lambda: conn.execute("SELECT count(*) FROM pgconsole.cache_entries").fetchone() == (0,))


def test_many_prefixes_make_few_namespaces_and_a_busy_newcomer_gets_a_name(pg, conn):
    pg.cache.set_many({f"{number}:profile": 1 for number in range(3000)})
    pg.cache.get_many(f"{number}:profile" for number in range(25_000))
    conn.execute("SELECT count(pgconsole.cache_get('s' || n || ':x')) FROM generate_series(1, 1000) n")
    assert len(pg.cache.stats()) <= 102
    for _ in range(3):
        pg.sweep()
        pg.cache.set_many({f"busy:{number}": 1 for number in range(20)})
        pg.cache.get_many([f"busy:{number}" for number in range(20)])
        rows = pg.cache.stats()
    assert len(rows) <= 102
    assert by_name(pg)["busy"].hits == 60
    assert sum(row.hits + row.misses for row in rows) == 26_060
    assert sum(row.sets for row in rows) == 3060
    assert counted_sizes(pg) == true_sizes(conn)


def test_a_fall_shows_against_the_hour_before_and_old_figures_go(pg, conn):
    conn.execute("""
        INSERT INTO pgconsole.cache_ledger (namespace, at, hits, misses) VALUES
            ('p', now() - interval '30 hours', 1, 1), ('p', now() - interval '5 hours', 50, 50),
            ('p', now() - interval '10 minutes', 900, 100), ('p', now(), 40, 60)""")
    for _ in ("in the ledger", "folded"):
        [row] = pg.cache.stats()
        assert (row.ratio_now, row.ratio_earlier, row.fell) == (0.4, 0.9, True)
        assert [ratio for ratio in row.trend if ratio is not None] == [0.9, 0.4]
        assert by_name(pg, 86400)["p"].hits == 990
        hour, day = pg.cache.history(3600), pg.cache.history(86400)
        assert (len(hour), hour[0].seconds, len(day), day[0].seconds) == (60, 60, 144, 600)
        assert sum(period.misses for period in day) == 210
        pg.sweep()
    oldest = "SELECT min(at) > now() - interval '1 day' FROM pgconsole.cache_rollups"
    assert conn.execute(oldest).fetchone() == (True,)
    with pytest.raises(InvalidInput, match="24 hours"):
        pg.cache.stats(90_000)


def test_browsing_pages_and_counts_as_no_read(pg):
    pg.cache.set_many(dict.fromkeys(["a:1", "a:2", "a:3", "ab:1", "plain"], b"12"))
    assert [info.key for info in pg.cache.browse(namespace="a", after="a:1", limit=1)] == ["a:2"]
    assert [info.key for info in pg.cache.browse(namespace="(none)")] == ["plain"]
    assert (pg.cache.inspect("a:1").value, pg.cache.inspect("a:1").kind) == (b"12", "bytes")
    assert not any(row.hits or row.misses for row in pg.cache.stats())
