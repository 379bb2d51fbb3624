"""Every job, a page at a time."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar

from textual import on
from textual.binding import Binding, BindingType

from pgconsole import units
from pgconsole.errors import InvalidInput
from pgconsole.jobs.filter import STATES, JobFilter
from pgconsole.jobs.records import JobRow
from pgconsole.tui.panes.job_browser import JobBrowser
from pgconsole.tui.panes.job_text import progress, state
from pgconsole.tui.table import Column, Table
from pgconsole.tui.text import Line, Span, figure, muted

PAGE_SIZE = 100


def _state(job: JobRow) -> Span:
    if job.cancel_requested and job.state == "running":
        return Span("stopping", "warn")
    return state("retrying" if job.state == "scheduled" and job.error else job.state)


def _note(job: JobRow) -> Line:
    if job.error and job.state in ("failed", "scheduled"):
        return Span(job.error, "bad" if job.state == "failed" else "warn")
    return (job.state == "running" and progress(job.progress)) or muted(job.preview)


_COLUMNS: list[Column[JobRow]] = [
    Column("id", lambda job: muted(job.id), right=True),
    Column("state", _state),
    Column("queue", lambda job: job.queue, widest=16, drop=1),
    Column("task", lambda job: job.task, widest=24),
    Column("try", lambda job: muted(f"{job.attempt}/{job.max_attempts}"), right=True, drop=2),
    Column(
        "since", lambda job: ("in " if job.state == "scheduled" else "") + units.age(job.seconds), right=True
    ),
    Column("ran", lambda job: figure(units.duration(job.run_seconds)), right=True, drop=3),
    Column("error or payload", _note, grow=True, narrowest=28),
]


class JobList(JobBrowser):
    """Every job, newest first. A capital R, C or D acts on all that match the filter."""

    NAME = "Jobs"
    FILTER_HINT = 'failed queue:mail task:send_email error:smtp {"to": "a@example.com"}'
    CHANGING = JobBrowser.CHANGING | {"retry_all", "cancel_all", "delete_all"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f", "next_state", "state", tooltip="filter by the next state"),
        Binding("R", "retry_all", "retry all", tooltip="retry all that match the filter"),
        Binding("C", "cancel_all", "cancel all that match the filter", show=False),
        Binding("D", "delete_all", "delete all that match the filter", show=False),
        Binding("right,l", "older", "older page", key_display="→", show=False),
        Binding("left,h", "newer", "newer page", key_display="←", show=False),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.table: Table[JobRow] = Table("Jobs", _COLUMNS, lambda job: job.id, markable=True)
        self._page_starts: list[int] = []
        """The `before` of each page after the first."""
        self._more = False
        self._count: int | None = None

    def job_id(self) -> int | None:
        return self.table.current.id if self.table.current else None

    def running_job(self) -> int | None:
        job = self.table.current
        return job.id if job and job.state == "running" else None

    def selection(self) -> JobFilter | None:
        return JobFilter(ids=tuple(job.id for job in self.table.chosen)) if self.table.records else None

    def filter_changed(self) -> None:
        self._page_starts, self._count = [], None
        self.table.reset()
        self.table.retitle(note="")

    async def load(self) -> None:
        with self.filling(self.table):
            matching = JobFilter.parse(self.filter_text)
            if matching and self._count is None and not self.table.records:
                self.table.retitle(note=muted("searching; esc gives up"))
            before = self._page_starts[-1] if self._page_starts else None
            rows = await self.pg.jobs.list(matching, limit=PAGE_SIZE + 1, before=before)
            # New jobs may not push the user's row off the end of the page: the next key would hit another job.
            chosen = [job.id for job in (*self.table.marked, self.table.current) if job]
            held = len(rows) > PAGE_SIZE and bool(chosen) and min(chosen) < rows[PAGE_SIZE - 1].id
            if held:
                rows = await self.pg.jobs.list(
                    matching, limit=PAGE_SIZE + 1, before=self.table.records[0].id + 1
                )
            self._more = len(rows) > PAGE_SIZE
            self.table.empty = (
                "No job matches. Escape clears the filter."
                if matching
                else "No jobs yet. Press n to enqueue one."
            )
            self.table.show(rows[:PAGE_SIZE])
            self._retitle(held)
            self.refresh_bindings()
            await self.load_detail()
            self._count = await self.pg.jobs.count(matching)
            self._retitle(held)

    def _retitle(self, held: bool) -> None:
        parts = [
            "counting" if self._count is None else f"{self._count:,}" + (" match" if self.filter_text else "")
        ]
        if self._more or self._page_starts:
            parts.append(f"page {len(self._page_starts) + 1}, ← →")
        if held and not self._page_starts:
            parts.append("← shows newer jobs")
        self.table.retitle(note=muted(" · ".join(parts)))

    @on(Table.Opened)
    def _open(self) -> None:
        self.zoom()

    def action_older(self) -> None:
        if self._more and self.table.records:
            self._turn_to([*self._page_starts, self.table.records[-1].id])

    def action_newer(self) -> None:
        self._turn_to(self._page_starts[:-1])

    def _turn_to(self, page_starts: list[int]) -> None:
        self._page_starts = page_starts
        self.table.reset()
        self.reload()

    def action_next_state(self) -> None:
        try:
            current = JobFilter.parse(self.filter_text)
        except InvalidInput:
            current = JobFilter()
        order = (None, "failed", "retrying", *(name for name in STATES if name != "failed"))
        following = order[(order.index(current.state) + 1) % len(order) if current.state in order else 0]
        self.set_filter(str(dataclasses.replace(current, state=following)))

    def action_retry_all(self) -> None:
        self._on_all(self.retry)

    def action_cancel_all(self) -> None:
        self._on_all(self.cancel)

    def action_delete_all(self) -> None:
        self._on_all(self.delete)

    def _on_all(self, act: Callable[[JobFilter], None]) -> None:
        try:
            act(JobFilter.parse(self.filter_text))
        except InvalidInput as error:
            self.say(str(error), "bad")
