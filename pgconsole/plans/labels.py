"""What a node is called, and what is worth saying under it."""

import re

from pgconsole import units
from pgconsole.plans.tree import Branch

_AGGREGATES = {"Sorted": "GroupAggregate", "Hashed": "HashAggregate", "Mixed": "MixedAggregate"}
_EXPRESSIONS = (
    "Index Cond",
    "TID Cond",
    "Order By",
    "Hash Cond",
    "Merge Cond",
    "Join Filter",
    "One-Time Filter",
    "Filter",
    "Sort Key",
    "Group Key",
    "Cache Key",
)
_REMOVALS = ("Rows Removed by Filter", "Rows Removed by Join Filter", "Rows Removed by Index Recheck")


def label(branch: Branch) -> str:
    """The name that EXPLAIN's text format gives it."""
    name = branch.type
    if name == "Aggregate":
        name = _AGGREGATES.get(branch["Strategy"], name)
    elif name == "ModifyTable":
        name = branch["Operation"]
    elif branch["Join Type"] not in (None, "Inner"):
        name = f"{name.removesuffix(' Join')} {branch['Join Type']} Join"
    if branch["Partial Mode"] in ("Partial", "Finalize"):
        name = f"{branch['Partial Mode']} {name}"
    if branch["Parallel Aware"]:
        name = f"Parallel {name}"
    if branch["Scan Direction"] == "Backward":
        name += " Backward"
    source = branch["Relation Name"] or branch["CTE Name"] or branch["Function Name"]
    if branch["Index Name"]:
        name += f" {'using' if source else 'on'} {branch['Index Name']}"
    if names := [part for part in dict.fromkeys((source, branch["Alias"])) if part]:
        name += f" on {' '.join(names)}"
    return name


def role(branch: Branch) -> str | None:
    """`InitPlan 1 (returns $0)` becomes `InitPlan $0`, which is how conditions name it."""
    return re.sub(r"\d+ \(returns (.*)\)", r"\1", branch["Subplan Name"] or "") or None


def details(branch: Branch) -> tuple[str, ...]:
    lines = [f"{name}: {expression(branch, name)}" for name in _EXPRESSIONS if branch[name]]
    lines += [f"{name}: {units.count(branch.total(name))}" for name in _REMOVALS if branch[name]]
    if branch["Sort Method"]:
        space = units.size(branch.number("Sort Space Used") * 1024)
        lines.append(f"Sort Method: {branch['Sort Method']}, {space}")
    if branch["Workers Launched"] is not None:
        lines.append(f"Workers: {branch['Workers Launched']} of {branch['Workers Planned']} planned")
    if branch["Heap Fetches"]:
        lines.append(f"Heap Fetches: {units.count(branch['Heap Fetches'])}")
    return tuple(lines)


def expression(branch: Branch, name: str, *, of: Branch | None = None) -> str:
    """A condition or list of keys, without the scanned table's name before each of its columns."""
    value = branch[name]
    text = ", ".join(value) if isinstance(value, list) else str(value)
    if alias := (of or branch)["Alias"]:
        prefix = rf"""('[^']*')|(?<![\w."])(?:{re.escape(alias)}|"{re.escape(alias)}")\."""
        text = re.sub(prefix, lambda found: found[1] or "", text)
    return text
