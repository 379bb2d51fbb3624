"""The cache as another language sees it."""

import psycopg
import pytest


@pytest.fixture
def ask(conn):
    conn.execute("SET search_path = ''; SET timezone = 'Pacific/Chatham'")
    return lambda sql: conn.execute(f"SELECT {sql}").fetchone()


def test_sql_and_python_share_the_cache(pg, ask):
    both = """pgconsole.cache_set('user:42', '{"name": "A"}', interval '1 minute'), pgconsole.cache_get('user:42')"""
    assert ask(both)[1] == pg.cache.get("user:42") == {"name": "A"}
    pg.cache.set_many({"none": None, "blob": b"\0\xff"})
    assert ask("pgconsole.cache_get('none') IS NULL, pgconsole.cache_get('absent') IS NULL") == (False, True)
    assert ask("pgconsole.cache_get_bytes('blob')") == (b"\0\xff",)
    ask(r"pgconsole.cache_set_bytes('blob', '\x01')")
    assert pg.cache.get("blob") == b"\1"


def test_every_operation(ask):
    assert ask("pgconsole.cache_add('a', '1'), pgconsole.cache_add('a', '2')") == (True, False)
    assert ask("pgconsole.cache_incr('a'), pgconsole.cache_incr('n', 5, '1 day')") == (2, 5)
    assert ask("""pgconsole.cache_set_many('{"b:1": null, "b:2": [2]}')""") == (["b:1", "b:2"],)
    many = "jsonb_object_agg(key, value) FROM pgconsole.cache_get_many('{a,b:1,b:2,c}')"
    assert ask(many) == ({"a": 2, "b:1": None, "b:2": [2]},)
    assert ask("pgconsole.cache_touch('a', '0'), pgconsole.cache_touch('a', '1 hour')") == (True, False)
    assert ask("pgconsole.cache_delete('n'), pgconsole.cache_delete('n')") == (True, False)
    assert ask("deleted FROM pgconsole.cache_delete_prefix('b:')") == (2,)
    filled = "pgconsole.cache_fill('c', lease, '3', NULL, NULL) FROM pgconsole.cache_claim('c')"
    assert ask(filled) == (True,)
    assert ask("outcome, document FROM pgconsole.cache_claim('c')") == ("hit", 3)


def test_a_read_of_many_counts_each_key(pg, ask):
    pg.cache.set_many({"a:1": 1, "a:2": b"2"})
    assert ask("count(*) FROM pgconsole.cache_get_many('{a:3,b:1}')") == (0,)
    assert ask("count(*) FROM pgconsole.cache_get_many('{a:1,a:2,a:3}')") == (2,)
    assert [(row.namespace, row.hits, row.misses) for row in pg.cache.stats()] == [("a", 2, 2), ("b", 0, 1)]


def test_bad_input_names_its_cause(pg, ask):
    pg.cache.set("blob", b"")
    for call, cause in {
        "cache_get(NULL)": "not NULL",
        "cache_set(repeat('k', 3000), '1')": "not 3000",
        "cache_set('k', NULL)": "is NULL",
        "cache_set('k', '1', '-1 second')": "ttl",
        "cache_set_bytes('k', convert_to(repeat('x', 17000000), 'UTF8'))": "16 MB",
        "cache_get('blob')": "cache_get_bytes",
        "cache_incr('blob')": "integer",
        "cache_incr('k', NULL)": "amount",
    }.items():
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=cause):
            ask(f"pgconsole.{call}")


def test_plans_made_on_an_empty_cache_still_use_the_index(pg, conn):
    def use_everything():
        pg.cache.get("k:1", conn=conn)
        pg.cache.get_many(["k:1"], conn=conn)
        pg.cache.touch("k:1", 60, conn=conn)
        pg.cache.delete("k:1", conn=conn)
        conn.execute("SELECT pgconsole.cache_get('k:1'), pgconsole.cache_claim('k:1')")
        conn.execute("SELECT pgconsole.cache_get_many('{k:1}'), pgconsole.cache_read_one('k:1')")
        conn.execute("SELECT * FROM pgconsole.cache_read_prepared('k:1')")

    conn.execute("VACUUM ANALYZE pgconsole.cache_entries")
    with conn.transaction():
        scans = "SELECT pg_stat_get_xact_numscans('pgconsole.cache_entries'::regclass)"
        before = conn.execute(scans).fetchone()
        for _ in range(8):
            use_everything()
        assert conn.execute(scans).fetchone() == before


def test_a_prepared_read_goes_straight_to_the_index_unless_the_cache_is_tiny(pg, conn):
    def plan():
        return str(conn.execute("EXPLAIN SELECT * FROM pgconsole.cache_read_prepared('k:1')").fetchall())

    assert "Index Scan using cache_entries_pkey" in plan() and "cache_read_one" not in plan()
    pg.cache.set("k:1", None)
    conn.execute("ANALYZE pgconsole.cache_entries")
    assert "cache_read_one" in plan()
    assert (pg.cache.get("k:1", 1), pg.cache.get("k:2", 2)) == (None, 2)
    pg.cache.set_many({f"k:{number}": number for number in range(1000)})
    assert "Index Scan using cache_entries_pkey" in plan() and "cache_read_one" not in plan()
