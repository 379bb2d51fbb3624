"""From EXPLAIN's JSON to a `Plan`."""

from typing import Any

from pgconsole.db.work import Steps
from pgconsole.plans import findings, labels, tables
from pgconsole.plans.model import Node, Plan
from pgconsole.plans.tree import Branch, Shares, grow

PLAN_ONLY = "EXPLAIN (VERBOSE, SUMMARY, FORMAT JSON) "
ANALYZE = "EXPLAIN (ANALYZE, BUFFERS, VERBOSE, FORMAT JSON) "


def read_plan(raw: Any, sql: str, *, not_run_because: str | None = None) -> Steps[Plan]:
    """The plan in `raw`, which `PLAN_ONLY` or `ANALYZE` gave for `sql`. Asks the catalog about its tables."""
    summary = raw[0]
    top = grow(summary["Plan"])
    analyzed = top["Actual Loops"] is not None
    shares = Shares(top)
    time, cost = shares.time(), shares.cost()
    hit, read, spilled = (
        shares.count(f"{kind} Blocks") for kind in ("Shared Hit", "Shared Read", "Temp Written")
    )

    def node(branch: Branch) -> Node:
        return Node(
            depth=sum(1 for _ in branch.ancestors()),
            label=labels.label(branch),
            role=labels.role(branch),
            details=labels.details(branch),
            own_cost=cost[branch],
            estimated_rows=branch.number("Plan Rows") * max(branch.loops, 1),
            rows=branch.total("Actual Rows") if analyzed else None,
            loops=branch.loops if analyzed else None,
            own_ms=time[branch] if analyzed else None,
            buffers_hit=round(hit[branch]) if analyzed else None,
            buffers_read=round(read[branch]) if analyzed else None,
            buffers_spilled=round(spilled[branch]) if analyzed else None,
            misjudged=branch.misjudged,
        )

    nodes = tuple(map(node, top.walk()))
    found = findings.find(findings.Evidence(top, (yield from tables.look_up(top)), read, spilled))
    return Plan(
        sql=sql,
        analyzed=analyzed,
        not_run_because=not_run_because,
        planning_ms=summary.get("Planning Time"),
        execution_ms=summary.get("Execution Time"),
        findings=tuple(sorted(found, key=lambda finding: -nodes[finding.node].weight)),
        nodes=nodes,
        raw=raw,
    )
