"""What is wrong with a plan, in plain words. Each rule has a floor, below which nothing is worth fixing."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from pgconsole import printable, units
from pgconsole.plans import indexes, labels, tables
from pgconsole.plans.model import Finding, Kind
from pgconsole.plans.tables import Table, Tables
from pgconsole.plans.tree import Branch

_PAGE_BYTES = 8192
_MANY_ROWS = 5_000
_SMALL_TABLE_ROWS = 1_000
_FEW_KEPT = 0.05
_DEEP_OFFSET_ROWS = 1_000
_COLD_PAGES, _COLD_SHARE = 512, 0.25
_STALE_SHARE = 0.1
_OUTGROWN = 2

_Advice = tuple[str, str]
"""A problem and its fix."""


@dataclass(frozen=True)
class Evidence:
    top: Branch
    tables: Tables
    pages_read: Mapping[Branch, float]
    pages_spilled: Mapping[Branch, float]

    @property
    def analyzed(self) -> bool:
        return self.top["Actual Loops"] is not None

    @cached_property
    def sequential_scans(self) -> dict[Branch, list[tuple[Branch, Table]]]:
        """The scans of a table's partitions count as one, under the first of them."""
        groups: dict[object, list[tuple[Branch, Table]]] = {}
        for scan in self.top.walk():
            if scan.type == "Seq Scan" and (table := self.table(scan)) and (scan.loops or not self.analyzed):
                groups.setdefault((scan.parent, table.name) if table.is_partition else scan, []).append(
                    (scan, table)
                )
        return {group[0][0]: group for group in groups.values()}

    @cached_property
    def greatest_reader(self) -> Branch:
        return max(self.pages_read, key=self.pages_read.__getitem__)

    def table(self, branch: Branch) -> Table | None:
        return self.tables.get(tables.key(branch))

    def rows(self, branch: Branch) -> float:
        """How many it returned, or else is expected to."""
        if self.analyzed:
            return branch.total("Actual Rows")
        workers = next(
            (above["Workers Planned"] for above in branch.ancestors() if above["Workers Planned"]), 0
        )
        # The planner divides the rows of a parallel scan by this.
        return branch.number("Plan Rows") * (
            workers + max(1 - 0.3 * workers, 0) if branch["Parallel Aware"] else 1
        )


def find(evidence: Evidence) -> Iterator[Finding]:
    said = set()
    for position, branch in enumerate(evidence.top.walk()):
        if evidence.analyzed and not branch.loops:
            continue
        for kind, rule in _RULES.items():
            if (advice := rule(branch, evidence)) and (kind, advice[1]) not in said:
                said.add((kind, advice[1]))
                yield Finding(kind, position, *advice)


def _sequential_scan(scan: Branch, evidence: Evidence) -> _Advice | None:
    group = evidence.sequential_scans.get(scan, ())
    size = sum(table.rows for _, table in group)
    if size < _SMALL_TABLE_ROWS:
        return None
    table = max((table for _, table in group), key=lambda table: table.rows)
    kept = sum(evidence.rows(part) for part, _ in group)
    read = (
        kept + sum(part.total("Rows Removed by Filter") for part, _ in group) if evidence.analyzed else size
    )
    if read < _MANY_ROWS or not (evidence.analyzed or table.has_statistics):
        return None
    keys = indexes.for_condition(labels.expression(scan, "Filter"), table) if scan["Filter"] else []
    if keys and kept <= read * _FEW_KEPT:
        purpose = f"to keep {units.count(kept)}"
    elif found := _for_first_rows(scan, table, evidence) or _for_join(scan, table, evidence):
        wanted, keys, purpose = found
        if wanted > read * _FEW_KEPT / 5 or indexes.existing(keys, table):
            return None
    else:
        return None
    about = "" if evidence.analyzed else "about "
    problem = f"A sequential scan reads {about}{units.count(read)} rows of {table.name} {purpose}."
    if unused := indexes.existing(keys, table):
        if table.rows < _SMALL_TABLE_ROWS:
            return None  # Small partitions are rightly read whole.
        return problem, (
            f"The planner passed over the index {unused}. Run ANALYZE {table.name}; if it still does, "
            "check that the index suits the operator, and that random_page_cost suits the disk."
        )
    needs = " (needs pg_trgm)" if "trgm" in keys[0].options else ""
    return problem, f"An index would serve{needs}: {indexes.create(keys, table)}"


_Use = tuple[float, list[indexes.Key], str]
"""How many of a scan's rows were wanted, the index that would find them, and what they were for."""


def _for_first_rows(scan: Branch, table: Table, evidence: Evidence) -> _Use | None:
    above = (branch for branch in scan.ancestors() if branch.type not in ("Gather Merge", "Result"))
    sort, limit = next(above, None), next(above, None)
    if not sort or not limit or (sort.type, limit.type) != ("Sort", "Limit"):
        return None
    keys = indexes.for_order(labels.expression(sort, "Sort Key", of=scan), table)
    wanted = evidence.rows(limit) + _skipped(limit, evidence)
    return (wanted, keys, f"to sort them and take {units.count(wanted)}") if keys else None


def _for_join(scan: Branch, table: Table, evidence: Evidence) -> _Use | None:
    join = scan.parent
    if not join or join.type != "Hash Join" or join["Join Type"] not in ("Inner", "Semi", "Right"):
        return None
    keys = indexes.for_condition(labels.expression(join, "Hash Cond", of=scan), table)
    joined = evidence.rows(join)
    wanted = max(joined, evidence.rows(join.inputs[1]))
    return (wanted, keys, f"to join {units.count(joined)}") if keys else None


def _rows_removed(branch: Branch, evidence: Evidence) -> _Advice | None:
    name = max(("Filter", "Join Filter"), key=lambda name: branch.number(f"Rows Removed by {name}"))
    removed, kept = branch.total(f"Rows Removed by {name}"), branch.total("Actual Rows")
    if removed < _MANY_ROWS or kept > (kept + removed) * _FEW_KEPT:
        return None
    table = evidence.table(branch)
    # HAVING, a rank or a generated series can only be filtered afterwards; a small table is best read whole.
    if not (table.rows >= _SMALL_TABLE_ROWS if table else branch["Join Type"] or branch.type == "CTE Scan"):
        return None
    condition = labels.expression(branch, name)
    if table and branch.type == "Seq Scan" and indexes.for_condition(condition, table):
        return None  # The scan's own finding covers it.
    problem = (
        f"The filter {printable.line(condition, 120)} throws away {units.count(removed)} rows "
        f"to keep {units.count(kept)}."
    )
    if branch.type == "CTE Scan":
        return problem, f"Move the condition into {branch['CTE Name']}, or declare that AS NOT MATERIALIZED."
    if not table:
        return (
            problem,
            "Join on an equality as well, or index the compared columns, so that fewer pairs are tried.",
        )
    if not indexes.for_condition(condition, table):
        if lacking := indexes.for_alternatives(condition, table):
            statements = dict.fromkeys(indexes.create(keys, table) for keys in lacking)
            return problem, f"Each side of the OR needs an index: {'; '.join(statements)}"
        return problem, "Rewrite it to compare a bare column with a value, so that an index can answer it."
    searched = [labels.expression(branch, name) for name in ("Index Cond", "Recheck Cond") if branch[name]]
    keys = indexes.for_condition(" AND ".join([*searched, condition]), table)
    if not set(keys) & set(indexes.for_condition(condition, table)):
        keys = indexes.for_condition(condition, table)
    return problem, f"Let an index apply it: {indexes.create(keys, table)}"


def _stale_statistics(scan: Branch, evidence: Evidence) -> _Advice | None:
    table = evidence.table(scan)
    if not table or scan.type == "ModifyTable":
        return None
    if not table.has_statistics:
        cause = "has never been analyzed"
    elif table.growth >= _OUTGROWN:
        cause = f"has grown {table.growth:,.0f}-fold since it was analyzed"
    elif evidence.analyzed and (
        table.changed_rows > table.rows * _STALE_SHARE or table.growth > 1 + _STALE_SHARE
    ):
        cause = "has changed much since it was analyzed"
    else:
        return None
    if scan.misjudged:
        expected, found = units.count(scan.total("Plan Rows")), units.count(scan.total("Actual Rows"))
        problem = f"The planner expected {expected} rows and got {found}: {table.name} {cause}."
    elif not evidence.analyzed and max(table.rows, evidence.rows(scan)) >= _MANY_ROWS:
        problem = f"These estimates are guesses: {table.name} {cause}."
    else:
        return None
    return problem, f"Refresh its statistics: ANALYZE {table.name}"


def _spill(branch: Branch, evidence: Evidence) -> _Advice | None:
    written = evidence.pages_spilled[branch] * _PAGE_BYTES
    if branch.type == "Hash Join":
        hashed = branch.inputs[1]
        written += evidence.pages_spilled[hashed] * _PAGE_BYTES
        needed = hashed.number("Peak Memory Usage") * 1024 * hashed.number("Hash Batches")
    else:
        # Rows take about three times the room in memory that they take in a temporary file.
        needed = max(written * 3 / max(branch.loops, 1), branch.number("Peak Memory Usage") * 1024 * 2)
        needed = max(needed, branch.number("Peak Memory Usage") * 1024 * branch.number("HashAgg Batches"))
    if not written or branch.type == "Hash":
        return None
    return (
        f"{labels.label(branch)} ran out of memory and wrote {units.size(written)} to disk.",
        f"Give it fewer or narrower rows, or more memory for this statement: {_work_mem(needed)}",
    )


def _lossy_bitmap(scan: Branch, evidence: Evidence) -> _Advice | None:
    parts = [scan.fields, *(scan["Workers"] or ())]
    lossy, exact = (sum(part.get(f"{kind} Heap Blocks", 0) for part in parts) for kind in ("Lossy", "Exact"))
    table = evidence.table(scan)
    if not lossy or (table and any(below["Index Name"] in table.lossy_indexes for below in scan.walk())):
        return None
    # Before PostgreSQL 18 only the leader's pages are reported. An exact page takes about 64 bytes.
    needed = (lossy + exact) * scan.processes * 128 / scan.loops
    return (
        f"The bitmap outgrew work_mem, so every row on {units.count(lossy)} of {units.count(lossy + exact)} "
        f"pages of {scan['Relation Name']} was checked again.",
        f"Narrow the condition, or give this statement more memory: {_work_mem(needed)}",
    )


def _work_mem(octets: float) -> str:
    return f"SET LOCAL work_mem = '{2 ** math.ceil(math.log2(max(octets / 2**20, 4)))}MB'"


def _cold_reads(branch: Branch, evidence: Evidence) -> _Advice | None:
    read, hit = evidence.top.number("Shared Read Blocks"), evidence.top.number("Shared Hit Blocks")
    if read < _COLD_PAGES or read < (read + hit) * _COLD_SHARE:
        return None
    if branch is not evidence.greatest_reader:
        return None
    return (
        f"{units.size(read * _PAGE_BYTES)}, {units.percent(read / (read + hit))} of the pages it used, "
        "were not in shared buffers and came from the disk or the system's cache.",
        "Run it again to see it warm. If it stays cold, have it read fewer pages, or raise shared_buffers.",
    )


def _skipped(limit: Branch, evidence: Evidence) -> float:
    """How many rows an OFFSET passes over each time."""
    (source,) = limit.inputs
    if evidence.analyzed:
        return source.number("Actual Rows") - limit.number("Actual Rows")
    # EXPLAIN does not print the offset, but the planner charges for it before the first row.
    start = source.number("Startup Cost") + sum(
        c.number("Total Cost") for c in limit.children if c.is_init_plan
    )
    running = source.number("Total Cost") - source.number("Startup Cost")
    return (limit.number("Startup Cost") - start) / running * source.number("Plan Rows") if running else 0


def _deep_offset(limit: Branch, evidence: Evidence) -> _Advice | None:
    if limit.type != "Limit" or (skipped := _skipped(limit, evidence)) < _DEEP_OFFSET_ROWS - 0.5:
        return None
    about = "" if evidence.analyzed else "about "
    sort = next((below for below in limit.walk() if below["Sort Key"]), None)
    order = re.sub(r"\w+\.(?=\w)", "", ", ".join(sort["Sort Key"])) if sort else "its key"
    return (
        f"OFFSET computes and throws away {about}{units.count(skipped)} rows to return "
        f"{units.count(evidence.rows(limit))}, and each later page costs more.",
        f"Page by key: remember the last row shown, and ask in WHERE for those after it by {order}.",
    )


_RULES: dict[Kind, Callable[[Branch, Evidence], _Advice | None]] = {
    "stale_statistics": _stale_statistics,
    "sequential_scan": _sequential_scan,
    "rows_removed": _rows_removed,
    "spill": _spill,
    "lossy_bitmap": _lossy_bitmap,
    "deep_offset": _deep_offset,
    "cold_reads": _cold_reads,
}
