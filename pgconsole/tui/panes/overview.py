"""The Overview tab: does anything need me, and which key fixes it?"""

import functools
import time
from typing import Any, ClassVar, TypeVar

from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from pgconsole import units
from pgconsole.errors import Error
from pgconsole.health.incidents import INCIDENT_CHECKS, incidents
from pgconsole.health.problem import Problem, worst_first
from pgconsole.jobs.filter import JobFilter
from pgconsole.status import Status
from pgconsole.tui.chart import chart, resample
from pgconsole.tui.dialogs import Dialog
from pgconsole.tui.feed import Entry
from pgconsole.tui.pane import Pane, flow
from pgconsole.tui.panel import Drawing
from pgconsole.tui.panes import overview_tables as tables
from pgconsole.tui.panes.health_activity import end_backend
from pgconsole.tui.panes.job_actions import CANCEL, EDIT, ENQUEUE, RETRY, STACK, SWEEP, JobActions
from pgconsole.tui.panes.job_text import QUEUE_COLUMNS
from pgconsole.tui.panes.queues import toggle_pause
from pgconsole.tui.table import Table
from pgconsole.tui.text import Line, Span, Tone, muted, sparkline

T = TypeVar("T")
_CHART_SECONDS, _CHART_POINTS = 120, 60
_HEALTH_EVERY_SECONDS, _HEALTH_WHILE_WAITING_SECONDS = 15, 2
_EVENTS_SHOWN = 200
_SHOWN_ON_REQUEST = ("started", "ready")  # Every job does both.
_KEYS = {"r": "retry", "e": "edit", "c": "cancel", "S": "stack", "p": "pause", "x": "terminate"}


class Overview(JobActions):
    """What needs you, then how everything else is doing. Enter opens the row."""

    NAME = "Overview"
    FILTER_HINT = "words that events must hold, such as: failed mail"
    CHANGING = JobActions.CHANGING | {"pause", "terminate"}
    BINDINGS: ClassVar[list[BindingType]] = [
        *(STACK, RETRY, EDIT, CANCEL),
        Binding("p", "pause", "pause/resume", tooltip="pause or resume the queue or task"),
        Binding("x", "terminate", "terminate", tooltip="terminate the PostgreSQL backend"),
        *(ENQUEUE, SWEEP),
        Binding("f", "freeze", "pause feed", tooltip="pause or resume the event feed"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._status: Status | None = None
        self._diagnosed: list[Problem] = []
        self._diagnosed_at = self._charted_at = float("-inf")
        self._frozen: list[Entry] | None = None

    def panels(self) -> ComposeResult:
        glance: Any = functools.partial(Table, classes="glance")
        calm = [Span("✓ ", "good"), muted("Nothing needs you.")]
        columns = tables.problem_columns(read_only=self.console.read_only)
        self.problems: Table[Problem] = glance(
            "Needs you", columns, lambda p: (p.check, p.subject, p.key), empty=calm, id="problems"
        )
        self.problems.stays_first = True
        self.queues: Table[Any] = glance(
            "Queues",
            QUEUE_COLUMNS,
            lambda q: q.name,
            empty="No jobs yet. Press n to enqueue one.",
            id="queues",
        )
        self.throughput, self.failures = Drawing("Succeeded"), Drawing("Failed attempts", classes="beside")
        self.pulse = Drawing(id="pulse")
        self.hot_keys: Table[Any] = glance(
            "Hot IPs",
            tables.HOT_KEY_COLUMNS,
            lambda k: (k.key, k.policy, k.rate, k.algorithm),
            empty="No hits lately.",
        )
        self.cache: Table[Any] = glance(
            "Cache hits", tables.CACHE_COLUMNS, lambda n: n.namespace, empty="No reads lately."
        ).add_class("beside")
        self.events: Table[Entry] = glance(
            "Events",
            tables.EVENT_COLUMNS,
            lambda e: e.serial,
            empty="Events appear here as they happen.",
            follows_top=True,
            id="events",
        )
        self.worker_list: Table[Any] = glance(
            "Workers",
            tables.WORKER_COLUMNS,
            lambda w: w.id,
            empty="None. Start one: pgconsole worker myapp:pg",
            id="worker-list",
        ).add_class("beside")
        yield from (self.problems, self.queues, self.pulse)
        yield Horizontal(self.throughput, self.failures, id="charts")
        yield Horizontal(self.hot_keys, self.cache, id="primitives")
        yield Horizontal(self.events, self.worker_list, id="activity")

    def on_mount(self) -> None:
        self.console.feed.on_change = self._show_events

    async def load(self) -> None:
        self._show_events()
        # While the status waits for a lock, the checks can still say who holds it.
        meanwhile = self.set_interval(_HEALTH_WHILE_WAITING_SECONDS, self._diagnose_the_wait)
        try:
            status = self._status = await self.pg.status()
        finally:
            meanwhile.stop()
        queues = status.queues
        if len(queues) > self.queues.body_height - 1 > 0:  # Only the first few are in view.
            queues = sorted(
                queues, key=lambda q: (not q.stuck, not q.failed, not any(q.depth_trend), not q.succeeded)
            )
        lists: dict[str, tuple[Table[Any], list[Any]]] = {
            "queues": (self.queues, queues),
            "workers": (self.worker_list, status.workers),
            "hot_keys": (self.hot_keys, status.hot_keys),
            "cache": (self.cache, sorted(status.cache, key=lambda n: -n.misses_per_second)),
        }
        for name, (table, records) in lists.items():
            table.show_problem(status.unavailable.get(name))
            table.show(records)
        self.problems.show_problem(status.unavailable.get("stuck") or status.unavailable.get("failures"))
        self._show_problems()
        if time.monotonic() - self._charted_at > 1.5:
            with self.filling(self.throughput, self.failures, self.pulse):
                await self._load_charts(status)
        if time.monotonic() - self._diagnosed_at > _HEALTH_EVERY_SECONDS:
            self._diagnosed_at = time.monotonic()
            self._diagnose()

    def _diagnose_the_wait(self) -> None:
        self._diagnosed_at = float("-inf")
        if not any(worker.group == "diagnose" and worker.is_running for worker in self.workers):
            self._diagnose()

    @work(group="diagnose", exclusive=True)
    async def _diagnose(self) -> None:
        try:
            self._diagnosed = [p for p in await self.pg.health.check() if p.check not in INCIDENT_CHECKS]
        except Error:
            return  # An outage, which the header reports.
        self._show_problems()

    def _show_problems(self) -> None:
        if self._status or self._diagnosed:
            self.problems.show(
                worst_first([*(incidents(self._status) if self._status else ()), *self._diagnosed])
            )

    async def _load_charts(self, status: Status) -> None:
        # The last period is still under way, and would read as a dip.
        points = (await self.pg.queues.history(_CHART_SECONDS, _CHART_POINTS))[:-1]
        self._charted_at = time.monotonic()
        succeeded = [point.succeeded / point.seconds for point in points]
        failed = [(point.failed + point.retrying) / point.seconds for point in points]
        for drawing, values, tone in ((self.throughput, succeeded, "good"), (self.failures, failed, "bad")):
            drawing.retitle(note=muted(_lately(values)))
            drawing.show(chart(values, _CHART_SECONDS, tone=tone))  # type: ignore[arg-type]
        live = sum(not worker.lost for worker in status.workers)

        def spark(name: str, values: list[float], tone: Tone, width: int) -> Line:
            return [
                muted(f"{name} "),
                Span(sparkline(resample(values, width)), tone),
                f" {_lately(values):<9}",
            ]

        self.pulse.show(
            lambda width, _: [
                [
                    spark("done", succeeded, "good", max(width - 46, 2) // 2),
                    spark("failed", failed, "bad", max(width - 46, 2) // 2),
                    Span(units.plural(live, "worker"), "plain" if live else "warn"),
                ]
            ]
        )

    def _show_events(self) -> None:
        if not self.display:
            return
        entries = self.console.feed.entries if self._frozen is None else self._frozen
        if words := self.filter_text.lower().split():
            entries = [
                e
                for e in entries
                if all(w in f"{e.kind} {e.queue}/{e.task} {e.detail or ''}".lower() for w in words)
            ]
        else:
            entries = [entry for entry in entries if entry.kind not in _SHOWN_ON_REQUEST]
        self.events.show_problem(self.console.feed.problem)
        self.events.retitle(note="" if self._frozen is None else Span("paused; f resumes", "warn"))
        self.events.show(entries[:_EVENTS_SHOWN])

    async def ask(self, dialog: Dialog[T]) -> T | None:
        self.problems.stays_first = False  # The user is working on this row.
        return await super().ask(dialog)

    def action_freeze(self) -> None:
        self._frozen = self.console.feed.entries if self._frozen is None else None
        self._show_events()

    def _problem(self) -> Problem | None:
        return self.problems.current if self.problems.has_focus else None

    def selection(self) -> JobFilter | None:
        problem = self._problem()
        return JobFilter.parse(problem.jobs) if problem and problem.jobs else None

    def running_job(self) -> int | None:
        problem = self._problem()
        return problem.job_id if problem and problem.check == "hung jobs" else None

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if not super().check_action(action, parameters):
            return False
        if action not in _KEYS.values() or (action == "pause" and self.queues.has_focus):
            return True
        if not (problem := self._problem()):
            return False
        if action == "cancel" and problem.check in ("hung jobs", "lost worker", "unknown task"):
            return True  # The row has no room to offer it; the footer does.
        return any(_KEYS.get(key) == action for key, _ in tables.remedies(problem))

    @on(Table.Highlighted, "#problems")
    def _follow_cursor(self) -> None:
        self.refresh_bindings()

    @on(Table.Opened)
    def _open(self, event: Table.Opened) -> None:
        record, go = event.table.current, self.console.go
        if record is None:
            return
        if event.table is self.problems:
            go("Jobs", record.jobs) if record.jobs else go("Problems")
        elif event.table is self.queues:
            go("Jobs", str(JobFilter(queue=record.name)))
        elif event.table is self.events and record.job_id:
            go("Jobs", str(JobFilter(ids=(record.job_id,))))
        else:
            tab = {self.hot_keys: "Limits", self.cache: "Cache"}.get(event.table, "Workers")
            go(self.console.tabs[tab][0].NAME)

    @flow
    async def action_pause(self) -> None:
        if (problem := self._problem()) and problem.queue:
            await toggle_pause(self, problem.queue, problem.task, paused=problem.check == "paused")
        elif queue := self.queues.current:
            await toggle_pause(self, queue.name, None, paused=queue.paused)

    @flow
    async def action_terminate(self) -> None:
        if (problem := self._problem()) and problem.backend:
            await end_backend(self, problem.backend, problem.seen_at, problem.evidence, terminate=True)
            self._diagnosed_at = float("-inf")


def _lately(per_second: list[float]) -> str:
    recent = per_second[-5:]
    return f"{units.rate(sum(recent) / len(recent) if recent else 0)}/s"


PANES: tuple[type[Pane], ...] = (Overview,)
