"""A plan as pgconsole shows it."""

from dataclasses import dataclass
from typing import Any, Literal

Kind = Literal[
    "sequential_scan",
    "rows_removed",
    "stale_statistics",
    "spill",
    "lossy_bitmap",
    "cold_reads",
    "deep_offset",
]


@dataclass(frozen=True, slots=True)
class Node:
    """One step of a plan. What only a run can tell is None in a plan that was not run."""

    depth: int
    label: str
    """Such as `Index Scan using orders_pkey on orders`."""
    role: str | None
    """Such as `CTE recent` or `InitPlan 1`, for the top of a subplan."""
    details: tuple[str, ...]
    """Its conditions, keys and methods."""
    own_cost: float
    estimated_rows: float
    """Over all loops, so that it compares with `rows`."""
    rows: float | None
    """Over all loops and workers."""
    loops: int | None
    """0 for a node that never ran."""
    own_ms: float | None
    """Elapsed time without its children's. A plan's own times add up to the time of its top node."""
    buffers_hit: int | None
    """Pages that this node itself found in shared buffers."""
    buffers_read: int | None
    buffers_spilled: int | None
    misjudged: float | None
    """Actual over estimated rows, where they are far enough apart to matter."""

    @property
    def weight(self) -> float:
        """Its own time, or its own cost where it was only planned."""
        return self.own_cost if self.own_ms is None else self.own_ms


@dataclass(frozen=True, slots=True)
class Finding:
    kind: Kind
    node: int
    """Its position in `Plan.nodes`."""
    problem: str
    fix: str


@dataclass(frozen=True, slots=True)
class Plan:
    sql: str
    analyzed: bool
    """Whether the statement ran."""
    not_run_because: str | None
    """Why it was only planned, although a run was asked for."""
    planning_ms: float | None
    execution_ms: float | None
    findings: tuple[Finding, ...]
    """Those on the costliest node first."""
    nodes: tuple[Node, ...]
    """From the top down: each node is followed by its children."""
    raw: Any
    """EXPLAIN's own JSON."""
