"""Each finding on a real plan that shows it, and none on healthy plans."""

import psycopg
import pytest

from pgconsole import Client
from tests.support import execute


def only(plan, kind):
    (finding,) = plan.findings
    assert finding.kind == kind
    return finding


@pytest.mark.parametrize("analyze", [True, False])
@pytest.mark.parametrize(
    ("sql", "index"),
    [
        ("SELECT * FROM orders WHERE customer = 7", "(customer)"),
        ("SELECT * FROM orders o WHERE o.email = 'User7@example.com'", "(email)"),
        ("SELECT * FROM orders WHERE customer IN (7, 8) OR customer = 9", "(customer)"),
        ("SELECT * FROM orders WHERE total > 100 AND customer = 7", "(customer, total)"),
        ("SELECT * FROM orders WHERE lower(email) = 'user7@example.com'", "((lower((email)::text)))"),
        ("""SELECT * FROM orders WHERE "Odd Name" = 'x) AND (7'""", '("Odd Name")'),
        ("SELECT * FROM orders WHERE tags ->> 'n' = '7'", "((tags ->> 'n'::text))"),
        ("""SELECT * FROM orders WHERE tags @> '{"n": 7}'""", "USING gin (tags)"),
        ("SELECT * FROM orders ORDER BY placed DESC LIMIT 10", "(placed DESC)"),
        ("SELECT * FROM customers c JOIN orders o ON o.customer = c.id WHERE c.name = 'c7'", "(customer)"),
    ],
)
def test_a_sequential_scan_names_the_index_that_ends_it(explain, shop_dsn, sql, index, analyze):
    plan = explain(sql, analyze)
    finding = only(plan, "sequential_scan")
    assert plan.nodes[finding.node].label.startswith("Seq Scan on orders")
    assert finding.fix.endswith(f"CREATE INDEX CONCURRENTLY ON orders {index}")
    if analyze:
        with psycopg.connect(shop_dsn) as conn:
            conn.execute(f"CREATE INDEX advised ON orders {index}")
            assert "advised" in str(conn.execute(f"EXPLAIN {sql}").fetchall())
            conn.rollback()


def test_each_side_of_an_or_gets_the_index_that_it_lacks(explain):
    finding = only(explain("SELECT * FROM orders WHERE id = 5 OR customer = 9"), "rows_removed")
    assert finding.fix == "Each side of the OR needs an index: CREATE INDEX CONCURRENTLY ON orders (customer)"


def test_a_pattern_gets_a_trigram_index(explain):
    finding = only(explain("SELECT * FROM orders WHERE email ILIKE '%r777@%'"), "sequential_scan")
    assert finding.fix.endswith("USING gin (email gin_trgm_ops)")


def test_the_scans_of_many_small_partitions_make_one_finding(pg, conn):
    conn.execute("CREATE TABLE events (id int, k int) PARTITION BY HASH (id)")
    for n in range(20):
        conn.execute(
            f"CREATE TABLE events_{n} PARTITION OF events FOR VALUES WITH (MODULUS 20, REMAINDER {n})"
        )
    conn.execute("INSERT INTO events SELECT g, g FROM generate_series(1, 8000) g; ANALYZE events")
    for analyze in (True, False):
        finding = only(
            pg.plans.explain("SELECT * FROM events WHERE k = 7", analyze=analyze), "sequential_scan"
        )
        assert "8,000 rows of events " in finding.problem
    conn.execute(finding.fix.partition(": ")[2])
    assert not pg.plans.explain("SELECT * FROM events WHERE k = 7", analyze=True).findings


def test_an_index_that_exists_is_not_advised_again(explain):
    plan = explain("SELECT * FROM orders WHERE id = 7", enable_indexscan="off", enable_bitmapscan="off")
    assert "passed over the index orders_pkey" in only(plan, "sequential_scan").fix


def test_rows_removed_behind_an_index(explain):
    finding = only(explain("SELECT * FROM orders WHERE shop = 1 AND total = 7919"), "rows_removed")
    assert "throws away 7,999 rows to keep 1" in finding.problem
    assert finding.fix.endswith("ON orders (shop, total)")


@pytest.mark.parametrize(
    ("sql", "fix"),
    [
        ("SELECT * FROM orders WHERE total = customer", "Rewrite it"),
        ("SELECT * FROM orders WHERE placed::date = '2026-01-02'", "Rewrite it"),
        (
            "SELECT * FROM customers a JOIN customers b ON a.name || 'x' LIKE b.name WHERE a.id < 20",
            "Join on",
        ),
        ("WITH a AS MATERIALIZED (SELECT id FROM orders) SELECT * FROM a WHERE id = 7", "into a,"),
    ],
)
def test_rows_removed_where_no_index_would_help(explain, sql, fix):
    assert fix in only(explain(sql), "rows_removed").fix


def test_a_bad_estimate_is_blamed_on_statistics_only_once_the_table_changes(pg, conn):
    def findings():
        conn.execute("SELECT pg_stat_force_next_flush()")
        return pg.plans.explain("SELECT * FROM t WHERE k + 0 = k", analyze=True).findings

    conn.execute("CREATE TABLE t (k int) WITH (autovacuum_enabled = off)")
    conn.execute("INSERT INTO t SELECT generate_series(1, 3000); ANALYZE t")
    assert not findings()
    conn.execute("DELETE FROM t WHERE k < 1000")
    assert "has changed much" in findings()[0].problem


def test_stale_statistics_until_the_fix_is_applied(pg, conn):
    conn.execute(
        "CREATE TABLE t WITH (autovacuum_enabled = off) AS SELECT g AS k FROM generate_series(1, 6000) g"
    )
    assert "never been analyzed" in only(pg.plans.explain("SELECT * FROM t"), "stale_statistics").problem
    conn.execute("ANALYZE t")
    conn.execute("INSERT INTO t SELECT 0 FROM generate_series(1, 3000)")
    finding = only(pg.plans.explain("SELECT * FROM t WHERE k = 0", analyze=True), "stale_statistics")
    assert "expected 1 rows and got 3,000" in finding.problem
    conn.execute(finding.fix.partition(": ")[2])
    assert not pg.plans.explain("SELECT * FROM t WHERE k = 0", analyze=True).findings


@pytest.mark.parametrize(
    ("sql", "node", "settings"),
    [
        ("SELECT * FROM orders ORDER BY email", "Sort", {}),
        ("SELECT email, count(*) FROM orders GROUP BY 1", "HashAggregate", {"enable_sort": "off"}),
        ("SELECT * FROM orders a JOIN orders b USING (email)", "Hash Join", {"enable_mergejoin": "off"}),
        ("WITH a AS MATERIALIZED (SELECT * FROM orders) SELECT * FROM a", "CTE Scan on a", {}),
    ],
)
def test_a_spill_names_enough_memory(explain, sql, node, settings):
    finding = only(explain(sql, work_mem="256kB", **settings), "spill")
    assert finding.problem.startswith(f"{node} ran out of memory")
    assert not explain(sql, work_mem=finding.fix.split("'")[1], **settings).findings


def test_a_lossy_bitmap_unless_the_index_is_lossy_by_design(conn, dsn):
    conn.execute("CREATE TABLE t (k int, j int, pad text DEFAULT repeat('x', 500)) WITH (fillfactor = 10)")
    conn.execute("INSERT INTO t SELECT g, g FROM generate_series(1, 2000) g")
    conn.execute("CREATE INDEX ON t (k); CREATE INDEX ON t USING brin (j); ANALYZE t")
    with Client(f"{dsn}&options=-cwork_mem%3D64kB%20-cenable_seqscan%3Doff%20-cenable_indexscan%3Doff") as pg:
        finding = only(pg.plans.explain("SELECT * FROM t WHERE k > 0", analyze=True), "lossy_bitmap")
        by_design = pg.plans.explain("SELECT * FROM t WHERE j > 0", analyze=True)
    assert "of 2,000 pages of t" in finding.problem
    assert "work_mem = '4MB'" in finding.fix
    assert by_design.raw[0]["Plan"]["Lossy Heap Blocks"] and not by_design.findings


def test_cold_reads_the_first_time_only(pg, dsn):
    execute(
        dsn, "CREATE TABLE t WITH (fillfactor = 10) AS SELECT repeat('x', 500) FROM generate_series(1, 900)"
    )
    execute(dsn, "ANALYZE t")
    execute(dsn, "VACUUM FULL t")  # Writes the table anew, past shared buffers.
    assert "7 MB" in only(pg.plans.explain("TABLE t", analyze=True), "cold_reads").problem
    assert not pg.plans.explain("TABLE t", analyze=True).findings


@pytest.mark.parametrize("analyze", [True, False])
def test_a_deep_offset(explain, analyze):
    finding = only(explain("SELECT * FROM orders ORDER BY id OFFSET 30000 LIMIT 20", analyze), "deep_offset")
    assert "30k rows to return 20" in finding.problem


@pytest.mark.parametrize("analyze", [True, False])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 1",
        "SELECT * FROM orders WHERE id = 7",
        "SELECT * FROM orders WHERE id BETWEEN 100 AND 900",
        "SELECT * FROM orders WHERE total > 3000",
        "SELECT * FROM orders WHERE total > 3000 LIMIT 5",
        "SELECT * FROM orders ORDER BY id DESC OFFSET 40 LIMIT 20",
        "SELECT * FROM orders WHERE id > (SELECT avg(id)::int FROM orders) ORDER BY id LIMIT 20",
        "SELECT * FROM customers WHERE name = 'c7'",
        "SELECT shop, sum(total) FROM orders GROUP BY 1 ORDER BY 2 LIMIT 3",
        "SELECT total FROM orders GROUP BY 1 HAVING count(*) > 4",
        "SELECT name, count(*) FROM orders o JOIN customers c ON c.id = o.customer GROUP BY 1",
        "SELECT * FROM orders o JOIN customers c ON c.id = o.customer WHERE o.id < 10",
        "SELECT EXISTS (SELECT FROM orders WHERE total > 5)",
        "SELECT * FROM generate_series(1, 20000) g WHERE g = 7",
        "SELECT max(id) FROM orders",
        "SELECT * FROM pg_stat_activity",
    ],
)
def test_healthy_plans_get_no_finding(explain, sql, analyze):
    assert explain(sql, analyze).findings == ()
