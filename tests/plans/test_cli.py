import json

import pytest
from rich.cells import cell_len

from pgconsole.tui.plan_text import plan_lines
from pgconsole.tui.text import plain


def test_explain_prints_findings_and_the_tree(cli, shop_dsn):
    printed = cli(
        "explain", "SELECT count(*) FROM orders WHERE customer = 7", "--analyze", "-d", shop_dsn
    ).stdout
    assert "CREATE INDEX CONCURRENTLY ON orders (customer)" in printed
    scan = next(line for line in printed.splitlines() if "!1 Seq Scan on orders" in line)
    assert "█" in scan and " 20 " in scan


def test_a_write_from_standard_input_is_only_planned(cli, conn):
    conn.execute("CREATE TABLE t AS SELECT 1 AS n")
    plan = json.loads(cli("explain", "-", "--analyze", "--json", input="\ufeffDELETE FROM t;\r\n").stdout)
    assert (plan["not_run_because"], plan["nodes"][0]["label"]) == ("it writes", "Delete on t")
    assert conn.execute("TABLE t").fetchall() == [(1,)]


@pytest.mark.parametrize("width", [56, 78, 140])
def test_every_line_fits_and_is_printable(explain, width):
    nested = "SELECT * FROM customers WHERE name <> '\x1b[2J 漢字' AND id < 9"
    for _ in range(30):
        nested = f"SELECT * FROM ({nested}) a ORDER BY random() LIMIT 5"
    plan = explain(f"({nested}) UNION ALL SELECT id, email FROM orders LIMIT 1")
    lines = [plain(line) for line in plan_lines(plan, width)]
    assert max(map(cell_len, lines)) <= width
    assert all(line.isprintable() for line in lines)
    assert any("never ran" in line for line in lines)
