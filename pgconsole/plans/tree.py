"""EXPLAIN's JSON as a tree, with each node's own share of what it reports cumulatively."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

_GATHERS = ("Gather", "Gather Merge")
_READ_INPUT_FIRST = ("Sort", "Hash", "Bitmap Heap Scan")
# An InitPlan's result is written `$0` up to PostgreSQL 16, and `(InitPlan 1).col1` since.
_RESULT = re.compile(r"\$\d+|InitPlan \d+")
_FAR_OFF_RATIO, _FAR_OFF_ROWS = 10, 500


@dataclass(eq=False, slots=True)
class Branch:
    """A node while it is being read. `branch["Filter"]` is EXPLAIN's field, or None."""

    fields: dict[str, Any]
    parent: "Branch | None" = None
    children: list["Branch"] = field(default_factory=list)

    def __getitem__(self, name: str) -> Any:
        return self.fields.get(name)

    def number(self, name: str) -> float:
        return self.fields.get(name) or 0

    @property
    def type(self) -> str:
        return str(self["Node Type"])

    @property
    def loops(self) -> int:
        return int(self.number("Actual Loops"))

    def total(self, name: str) -> float:
        """A figure that EXPLAIN gives as an average per loop."""
        return self.number(name) * self.loops

    @property
    def is_init_plan(self) -> bool:
        """CTEs are too. They hang under one node, and run inside whichever first needs their result."""
        return bool(self["Parent Relationship"] == "InitPlan")

    @property
    def inputs(self) -> list["Branch"]:
        return [child for child in self.children if not child["Subplan Name"]]

    def walk(self) -> Iterator["Branch"]:
        waiting = [self]
        while waiting:
            branch = waiting.pop()
            yield branch
            waiting += reversed(branch.children)

    def ancestors(self) -> Iterator["Branch"]:
        branch = self.parent
        while branch:
            yield branch
            branch = branch.parent

    @property
    def processes(self) -> float:
        """How many processes spent their time on this node at once."""
        for above in self.ancestors():
            if above.type == "Bitmap Heap Scan" and above["Parallel Aware"]:
                if self.type.startswith("Bitmap"):
                    return 1  # One process builds the bitmap while the others wait for it.
            elif above.type in _GATHERS:
                within = above.inputs[0]
                if within is self or within in self.ancestors():
                    return max(within.loops / max(above.loops, 1), 1)
        return 1

    @property
    def may_stop_early(self) -> bool:
        """Whether a node above may have stopped asking for rows, which estimates do not allow for."""
        branch = self
        for above in self.ancestors():
            if branch["Subplan Name"] or above.type in ("Limit", "Merge Join", "WindowAgg"):
                return True
            if above.type == "Nested Loop" and branch["Parent Relationship"] == "Inner":
                if above["Inner Unique"] or above["Join Type"] in ("Semi", "Anti"):
                    return True
            elif above.type == "Hash Join" and not all(side["Actual Rows"] for side in above.inputs):
                return True
            elif above.type in _READ_INPUT_FIRST or above["Strategy"] in ("Plain", "Hashed"):
                return False
            branch = above
        return False

    @property
    def misjudged(self) -> float | None:
        """Actual over estimated rows, where they are far enough apart to matter."""
        if not self.loops or self.type in ("BitmapAnd", "BitmapOr", "ModifyTable"):  # These count no rows.
            return None
        actual, expected = max(self.number("Actual Rows"), 1), max(self.number("Plan Rows"), 1)
        if abs(actual - expected) * self.loops < _FAR_OFF_ROWS:
            return None
        ratio = actual / expected
        if ratio >= _FAR_OFF_RATIO or (ratio <= 1 / _FAR_OFF_RATIO and not self.may_stop_early):
            return ratio
        return None


def grow(fields: dict[str, Any]) -> Branch:
    top = Branch(fields)
    for branch in top.walk():
        branch.children = [Branch(child, branch) for child in branch["Plans"] or ()]
    return top


class Shares:
    """Splits cumulative figures, such as time and buffers, among the nodes that caused them."""

    def __init__(self, top: Branch) -> None:
        self._branches = list(top.walk())
        self._users = _users_of_init_plans(self._branches)

    def time(self) -> dict[Branch, float]:
        return self._own(lambda branch: branch.total("Actual Total Time") / branch.processes)

    def count(self, name: str) -> dict[Branch, float]:
        return self._own(lambda branch: branch.number(name))

    def cost(self) -> dict[Branch, float]:
        """The planner charges an InitPlan to the node it hangs under, and a Limit less than its input."""
        return {
            branch: max(branch.number("Total Cost") - sum(c.number("Total Cost") for c in branch.children), 0)
            for branch in self._branches
        }

    def _own(self, measure: Callable[[Branch], float]) -> dict[Branch, float]:
        whole = {branch: measure(branch) for branch in self._branches}
        own = {}
        for branch in self._branches:
            inside = [child for child in branch.children if not child.is_init_plan]
            spent = sum(whole[child] for child in inside)
            # Times are rounded per loop, so after many loops children can seem to outlast their parent.
            if spent > whole[branch]:
                for child in inside:
                    whole[child] *= whole[branch] / spent
            own[branch] = max(whole[branch] - spent, 0)
        for init_plan, users in self._users.items():
            owed = whole[init_plan]
            for payer in (*sorted(users, key=own.__getitem__, reverse=True), *init_plan.ancestors()):
                paid = min(owed, own[payer])
                own[payer] -= paid
                owed -= paid
        return own


def _users_of_init_plans(branches: list[Branch]) -> dict[Branch, list[Branch]]:
    """For each InitPlan and CTE, the nodes inside which it may have run."""
    mentions: dict[str, list[Branch]] = defaultdict(list)
    for branch in branches:
        text = str([value for name, value in branch.fields.items() if name not in ("Plans", "Subplan Name")])
        if branch.type == "CTE Scan":
            mentions[f"CTE {branch['CTE Name']}"].append(branch)
        for name in set(_RESULT.findall(text)):
            mentions[name].append(branch)

    def users(init_plan: Branch) -> Iterator[Branch]:
        title = init_plan["Subplan Name"]
        for name in [title] if title.startswith("CTE ") else _RESULT.findall(title):
            for user in mentions[name]:
                path = [user, *user.ancestors()]
                if init_plan.parent in path and init_plan not in path:
                    # Workers are handed the result, which their Gather computes before it starts them.
                    below = path[: path.index(init_plan.parent) + 1]
                    yield next((branch for branch in below if branch.type in _GATHERS), user)

    return {branch: list(users(branch)) for branch in branches if branch.is_init_plan}
