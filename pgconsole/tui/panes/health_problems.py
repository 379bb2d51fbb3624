"""What `pgconsole doctor` says, live."""

from collections.abc import Sequence
from typing import ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from pgconsole.db.upkeep import describe_sweep
from pgconsole.health.problem import Diagnosis, Problem
from pgconsole.tui.pane import Pane, flow
from pgconsole.tui.panel import Reader
from pgconsole.tui.panes.health_activity import ENDING_KEYS, end_backend
from pgconsole.tui.table import Column, Table
from pgconsole.tui.text import Line, Span, hints, muted, strong

_MARKS = {"problem": Span("✗ problem", "bad"), "warning": Span("! warning", "warn")}
_COLUMNS: Sequence[Column[Problem]] = (
    Column("", lambda p: _MARKS[p.severity]),
    Column("", lambda p: strong(p.subject), widest=20),
    Column("", lambda p: p.summary, grow=True),
)
# Where Enter leads, for the problems that name no jobs and no backend.
_VIEWS = {
    "connections": "Activity",
    "notify queue": "Activity",
    "hit ratio": "Hit ratios",
    "schedules": "Schedules",
    "proxy address": "Hot keys",
    "search indexes": "Indexes",
}


class Problems(Pane):
    """What is wrong, worst first, with the evidence and the fix."""

    NAME = "Problems"
    REFRESH_SECONDS = 3.0
    FILTER_HINT = "a queue, a table or words of the summary"
    CHANGING = frozenset({"cancel", "terminate", "sweep"})
    BINDINGS: ClassVar[list[BindingType]] = [
        *ENDING_KEYS,
        Binding("s", "sweep", "sweep", tooltip="sweep now"),
    ]
    SCOPED_CSS = False
    DEFAULT_CSS = """
    Problems Table { height: auto; max-height: 40%; }
    Problems #checks { height: auto; max-height: 25%; }
    .-tall Problems Reader { margin-top: 1; }
    """

    def panels(self) -> ComposeResult:
        self.table = Table(
            "Problems",
            _COLUMNS,
            lambda p: (p.check, p.subject, p.key),
            empty=Span("✓ Nothing is wrong.", "good"),
        )
        self.detail = Reader("Evidence and fix")
        self.checks = Reader("Checks", id="checks")
        yield from (self.table, self.detail, self.checks)

    async def load(self) -> None:
        with self.filling(self.table):
            diagnosis = await self.pg.health.diagnose()
            words = self.filter_text.lower().split()
            self.table.empty = (
                "No problem matches the filter." if words else Span("✓ Nothing is wrong.", "good")
            )
            self.table.show(
                [
                    p
                    for p in diagnosis.problems
                    if all(w in f"{p.check} {p.subject} {p.summary}".lower() for w in words)
                ]
            )
            self.table.retitle(note=muted(diagnosis))
            self.checks.show(_checks(diagnosis))
            self._show_detail()

    @on(Table.Highlighted)
    def _show_detail(self) -> None:
        problem = self.table.current
        self.detail.display = problem is not None
        if problem:
            fix = [Span("→ ", "good"), Span(problem.fix, "accent")]
            self.detail.show(
                [strong(problem.summary), fix, "", *problem.evidence], (problem.check, problem.key)
            )
            place = _place(problem)
            self.detail.retitle(note=hints(("enter", f"open {place[0]}")) if place else "")
        self.refresh_bindings()

    @on(Table.Opened)
    def _open(self) -> None:
        if (problem := self.table.current) and (place := _place(problem)):
            self.console.go(*place)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("cancel", "terminate") and not (self.table.current and self.table.current.backend):
            return False
        return super().check_action(action, parameters)

    async def _end(self, *, terminate: bool) -> None:
        if (problem := self.table.current) and problem.backend:
            await end_backend(self, problem.backend, problem.seen_at, problem.evidence, terminate=terminate)

    @flow
    async def action_cancel(self) -> None:
        await self._end(terminate=False)

    @flow
    async def action_terminate(self) -> None:
        await self._end(terminate=True)

    @flow
    async def action_sweep(self) -> None:
        self.say(f"swept: {describe_sweep(await self.pg.sweep())}")


def _place(problem: Problem) -> tuple[str, str | None] | None:
    """The view that shows more of it, and its filter."""
    if problem.jobs is not None:
        return "Jobs", problem.jobs
    if problem.backend:
        return "Activity", "" if problem.check == "blocking" else str(problem.backend)
    return (_VIEWS[problem.check], None) if problem.check in _VIEWS else None


def _checks(diagnosis: Diagnosis) -> list[Line]:
    by_reason: dict[str, list[str]] = {}
    for skipped in diagnosis.skipped:
        by_reason.setdefault(skipped.reason, []).append(skipped.check)
    return [
        *(
            [Span("– skipped ", "warn"), ", ".join(checks), muted(f": {why}")]
            for why, checks in by_reason.items()
        ),
        [Span("✓ passed ", "good"), muted(", ".join(diagnosis.passed) or "none")],
    ]
