"""Typed SQL changes nothing, whatever it says."""

import asyncio

import pytest

from pgconsole import InvalidInput, Timeout
from tests.support import eventually_async

WRITES = [
    "DELETE FROM t",
    "INSERT INTO t VALUES (2)",
    "UPDATE t SET n = 2",
    "MERGE INTO t USING (SELECT 1 AS n) s ON s.n = t.n WHEN MATCHED THEN DELETE",
    "WITH gone AS (DELETE FROM t RETURNING n) SELECT * FROM gone",
    "CREATE TABLE made AS SELECT 1",
    "/* select */ CREATE MATERIALIZED VIEW made AS SELECT 1",
    "SELECT 1 AS n INTO made",
    "EXPLAIN ANALYZE DELETE FROM t",
    "explain (analyze, buffers) delete from t;",
]
HIDING_PLACES = """
CREATE VIEW inner_view AS VALUES (pg_terminate_backend({pid})), (true);
CREATE VIEW outer_view AS TABLE inner_view;
CREATE FUNCTION wrapper(int) RETURNS boolean LANGUAGE sql AS 'SELECT pg_terminate_backend($1)';
CREATE FUNCTION "odd ""name"(int) RETURNS boolean LANGUAGE sql AS 'SELECT pg_terminate_backend($1)';
CREATE FUNCTION step(boolean, int) RETURNS boolean LANGUAGE sql AS 'SELECT pg_terminate_backend($2)';
CREATE FUNCTION defaulted(a boolean DEFAULT pg_terminate_backend({pid})) RETURNS boolean IMMUTABLE RETURN a;
CREATE FUNCTION mislabelled() RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT wrapper({pid})';
CREATE SCHEMA aside;
CREATE FUNCTION aside.ends(int) RETURNS boolean LANGUAGE sql AS 'SELECT pg_terminate_backend($1)';
CREATE FUNCTION with_path() RETURNS boolean STABLE SET search_path = aside LANGUAGE sql AS 'SELECT ends({pid})';
CREATE OPERATOR ### (RIGHTARG = int, FUNCTION = wrapper);
CREATE AGGREGATE folded(int) (SFUNC = step, STYPE = boolean);
CREATE DOMAIN checked AS int CHECK (wrapper(VALUE));
CREATE TABLE guarded AS SELECT 1 AS n;
ALTER TABLE guarded ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY p ON guarded USING (wrapper({pid}));
"""
SIDE_EFFECTS = [
    "SELECT pg_terminate_backend({pid})",
    "SELECT PG_CATALOG.PG_TERMINATE_BACKEND /* ( */ ({pid})",
    """SELECT '"', "pg_terminate_backend"({pid}), '"' """,
    'SELECT U&"pg_terminate_b\\0061ckend"({pid})',
    "SELECT 1 LIMIT pg_terminate_backend({pid})::int",
    "SELECT ({pid}).wrapper",
    "SELECT ({pid}). /* */ wrapper",
    'SELECT "odd ""name"({pid})',
    "SELECT query_to_xml('SELECT pg_termi' || 'nate_backend({pid})', true, true, '')",
    "SELECT * FROM outer_view",
    "SELECT table_to_xml('outer_view', true, true, '')",
    "SELECT defaulted()",
    "SELECT aside.ends({pid})",
    "SELECT ### {pid}",
    "SELECT folded({pid})",
    "SELECT {pid}::checked",
    "SELECT * FROM guarded",
    "SELECT pg_advisory_lock(1)",
    "SELECT pg_notify('a', 'b')",
]


def test_a_write_is_planned_and_never_run(pg, conn):
    conn.execute("CREATE TABLE t AS SELECT 1 AS n")
    for sql in WRITES:
        plan = pg.plans.explain(sql, analyze=True)
        assert (plan.analyzed, plan.not_run_because) == (False, "it writes"), sql
        assert pg.plans.explain(sql).not_run_because is None
    assert pg.plans.explain("SELECT * FROM t FOR UPDATE", analyze=True).not_run_because == "it locks rows"
    for sql in ("SELECT 1; COMMIT; DELETE FROM t", "SELECT 1; DELETE FROM t"):
        with pytest.raises(InvalidInput, match="several statements"):
            pg.plans.explain(sql, analyze=True)
    assert conn.execute("SELECT n, to_regclass('made') FROM t").fetchall() == [(1, None)]


def test_a_side_effect_is_never_run(pg, conn):
    pid = conn.info.backend_pid
    conn.execute(HIDING_PLACES.format(pid=pid))
    for sql in SIDE_EFFECTS:
        plan = pg.plans.explain(sql.format(pid=pid), analyze=True)
        assert not plan.analyzed and "side effects" in plan.not_run_because, sql
    for name in ("mislabelled", "with_path"):
        with pytest.raises(InvalidInput, match=rf"pg_terminate_backend\(\), through {name}\(\)"):
            pg.plans.explain(f"SELECT {name}()")
    assert conn.execute("SELECT 1").fetchone() == (1,)


def test_harmless_functions_run(pg, conn):
    conn.execute("CREATE FUNCTION twice(n int) RETURNS int STABLE RETURN n * 2")
    conn.execute("CREATE VIEW v AS SELECT twice(2), 'nextval' AS setval, 1 AS search")
    sql = "SELECT random(), clock_timestamp(), gen_random_uuid(), pg_relation_size('pg_class'), v.search FROM v -- why;"
    assert pg.plans.explain(sql, analyze=True).analyzed


def test_nothing_runs_unless_asked(pg):
    assert not pg.plans.explain("EXPLAIN ANALYZE SELECT pg_sleep(600)").analyzed


def test_the_timeout_holds_and_settings_do_not_outlive_the_statement(pg):
    with pytest.raises(Timeout, match="stopped after 500ms"):
        pg.plans.explain(
            "SELECT set_config('statement_timeout', '0', false), pg_sleep(600)", analyze=True, timeout=0.5
        )
    pg.plans.explain("SELECT set_config('enable_sort', 'off', false)", analyze=True)
    assert pg.plans.explain("SELECT * FROM generate_series(1, 9) ORDER BY 1 DESC").nodes[0].own_cost < 1


async def test_cancelling_stops_the_statement(apg, conn):
    def sleeping():
        return conn.execute("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'").rowcount

    call = asyncio.create_task(apg.plans.explain("SELECT pg_sleep(600)", analyze=True, timeout=600))
    await eventually_async(sleeping)
    call.cancel()
    await eventually_async(lambda: not sleeping())


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        (" ; ", "no statement"),
        ("DROP TABLE t", "only a query"),
        ("SELECT * FROM nowhere", '"nowhere" does not exist'),
        ("SELECT $1::int", "write values"),
        ("SELECT 1\0; DROP TABLE t", "NUL"),
        ("SELECT '\ud800'", "."),
        ("SELECT " + "1," * 500_000, "longer than"),
        ("SELECT " + "(" * 50_000, "."),
        ("CREATE TABLE IF NOT EXISTS pgconsole.settings AS SELECT 1", "no plan"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_bad_input_names_its_cause(explain, sql, message):
    with pytest.raises(InvalidInput, match=message):
        explain(sql)
