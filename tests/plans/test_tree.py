"""Own times and counts. Sleeps put a known amount of time in a known node, and only lower bounds are checked."""

import pytest

from pgconsole.plans.tree import Shares, grow

PARALLEL = {"parallel_setup_cost": 0, "parallel_tuple_cost": 0, "min_parallel_table_scan_size": 0}


def node(plan, text):
    return next(node for node in plan.nodes if text in f"{node.role} {node.label}")


def assert_adds_up(plan):
    top = plan.raw[0]["Plan"]
    assert sum(node.own_ms for node in plan.nodes) == pytest.approx(
        top["Actual Total Time"], rel=0.02, abs=0.05
    )
    assert sum(node.buffers_hit for node in plan.nodes) == top["Shared Hit Blocks"]


def test_loops_multiply(explain):
    plan = explain("SELECT (SELECT pg_sleep(0.01)::text || c.id) FROM customers c WHERE id <= 5")
    inner = node(plan, "SubPlan 1")
    assert (inner.loops, inner.rows, inner.estimated_rows) == (5, 5, 5)
    assert inner.own_ms >= 50
    assert_adds_up(plan)


@pytest.mark.parametrize(
    ("sql", "sleeper"),
    [
        (
            "WITH a AS MATERIALIZED (SELECT id, pg_sleep(0.01)::text FROM customers WHERE id <= 5)"
            " SELECT count(*) FROM a JOIN a b USING (id)",
            "CTE a",
        ),
        ("SELECT count(*) FROM customers WHERE name > (SELECT pg_sleep(0.05)::text)", "InitPlan"),
        (
            "WITH a AS MATERIALIZED (SELECT pg_sleep(0.05)::text AS t), b AS MATERIALIZED (SELECT * FROM a)"
            " SELECT count(*) FROM customers WHERE name > (SELECT t FROM b)",
            "CTE a",
        ),
        (
            "WITH RECURSIVE r AS (SELECT 1 AS n, pg_sleep(0.05)::text AS t"
            " UNION ALL SELECT n + 1, t FROM r WHERE n < 9) SELECT count(*) FROM r",
            "Result",
        ),
    ],
)
def test_a_subplan_is_not_counted_again_in_the_node_that_used_it(explain, sql, sleeper):
    plan = explain(sql)
    assert node(plan, sleeper).own_ms >= 49
    assert_adds_up(plan)


def test_parallel_workers_share_the_elapsed_time(explain):
    plan = explain("SELECT count(*) FROM orders WHERE md5(email) > (SELECT pg_sleep(0.05)::text)", **PARALLEL)
    scan = node(plan, "Parallel Seq Scan")
    assert scan.loops > 1
    assert scan.rows == pytest.approx(40000, abs=3)
    assert node(plan, "InitPlan").own_ms >= 49
    assert_adds_up(plan)


def test_a_bitmap_under_a_gather_is_built_once(explain):
    settings = PARALLEL | {
        "enable_seqscan": "off",
        "enable_indexscan": "off",
        "min_parallel_index_scan_size": 0,
    }
    plan = explain("SELECT count(md5(email)) FROM orders WHERE shop < 4", **settings)
    processes = {branch.type: branch.processes for branch in grow(plan.raw[0]["Plan"]).walk()}
    assert processes["Bitmap Index Scan"] == 1 < processes["Bitmap Heap Scan"]
    assert node(plan, "Bitmap Index Scan").rows == 32000
    assert_adds_up(plan)


def test_rounding_over_many_loops_adds_no_time(explain):
    plan = explain(
        "SELECT count(*) FROM orders o JOIN customers c ON c.id = o.customer",
        enable_hashjoin="off",
        enable_mergejoin="off",
    )
    assert max(node.loops for node in plan.nodes) == 40000
    assert_adds_up(plan)


def test_a_node_that_never_ran(explain):
    plan = explain("SELECT id FROM customers UNION ALL SELECT total FROM orders LIMIT 1")
    unused = node(plan, "on orders")
    assert (unused.loops, unused.rows, unused.own_ms, unused.misjudged) == (0, 0, 0, None)
    assert node(plan, "on customers").misjudged is None


def test_a_plan_that_was_not_run_has_costs_only(explain):
    plan = explain("SELECT count(*) FROM orders o LEFT JOIN customers c ON c.name = o.email", analyze=False)
    assert [(node.depth, node.label) for node in plan.nodes] == [
        (0, "Aggregate"),
        (1, "Hash Left Join"),
        (2, "Seq Scan on orders o"),
        (2, "Hash"),
        (3, "Seq Scan on customers c"),
    ]
    assert {(node.rows, node.own_ms, node.loops) for node in plan.nodes} == {(None, None, None)}
    assert sum(node.own_cost for node in plan.nodes) == pytest.approx(plan.raw[0]["Plan"]["Total Cost"])


def test_postgresql_18_writes_fractional_rows_and_names_init_plans():
    def step(kind, ms, loops=1, rows=1.0, **fields):
        timing = {"Actual Total Time": ms, "Actual Loops": loops, "Actual Rows": rows}
        return {"Node Type": kind, **timing, **fields}

    init_plan = step("Result", 30, **{"Parent Relationship": "InitPlan", "Subplan Name": "InitPlan 1"})
    scans = [step("Seq Scan", 35, Filter="(a > (InitPlan 1).col1)"), step("Index Scan", 0.1, 400, rows=0.25)]
    top = grow(step("Nested Loop", 120, Plans=[init_plan, *scans]))
    assert list(Shares(top).time().values()) == pytest.approx([45, 30, 5, 40])
    assert top.children[2].total("Actual Rows") == 100
