"""The Jobs tab: all jobs, the stuck ones, and failures by cause."""

import dataclasses

from textual import on

from pgconsole import units
from pgconsole.jobs.filter import JobFilter
from pgconsole.jobs.records import FailureGroup
from pgconsole.jobs.stuck import Stuck
from pgconsole.tui.pane import Pane
from pgconsole.tui.panes.job_browser import JobBrowser
from pgconsole.tui.panes.job_list import JobList
from pgconsole.tui.table import Column, Table
from pgconsole.tui.text import Span, figure, muted

_WHY = {
    "lost": "worker lost",
    "timeout": "past timeout",
    "slow": "far too slow",
    "unserved_queue": "no worker",
    "unknown_task": "unknown task",
}
_STUCK_COLUMNS: list[Column[Stuck]] = [
    Column("job", lambda s: muted(s.job_id if s.count == 1 else f"×{units.count(s.count)}"), right=True),
    Column("why", lambda s: Span(_WHY[s.kind], "bad")),
    Column("queue", lambda s: s.queue, widest=16),
    Column("task", lambda s: s.task, widest=24),
    Column("for", lambda s: units.age(s.seconds), right=True),
    Column("remedy", lambda s: muted(s.remedy), grow=True, drop=1),
]
_FAILURE_COLUMNS: list[Column[FailureGroup]] = [
    Column("failed", lambda g: figure(units.count(g.failed), "bad"), right=True),
    Column("retrying", lambda g: figure(units.count(g.retrying), "warn"), right=True),
    Column("queue", lambda g: g.queue, widest=16, drop=1),
    Column("task", lambda g: g.task, widest=24),
    Column("first", lambda g: units.age(g.first_seconds_ago), right=True),
    Column("last", lambda g: units.age(g.last_seconds_ago), right=True),
    Column("exception", lambda g: [g.error_type, muted(f": {g.message}")], grow=True),
]


class StuckJobs(JobBrowser):
    """Jobs that will not end by themselves, each with its reason and its remedy."""

    NAME = "Stuck"

    def __init__(self) -> None:
        super().__init__()
        self.table: Table[Stuck] = Table(
            "Stuck",
            _STUCK_COLUMNS,
            lambda s: s.filter,
            empty=[Span("✓ ", "good"), muted("No job is stuck.")],
        )

    def job_id(self) -> int | None:
        return self.table.current.job_id if self.table.current else None

    def running_job(self) -> int | None:
        stuck = self.table.current
        return stuck.job_id if stuck and stuck.kind in ("timeout", "slow") else None

    def selection(self) -> JobFilter | None:
        return self.table.current.filter if self.table.current else None

    async def load(self) -> None:
        with self.filling(self.table):
            self.table.show(await self.pg.jobs.stuck())
        await self.load_detail()

    @on(Table.Opened)
    def _open(self) -> None:
        self.console.go(JobList.NAME, str(self.selection()))


class Failures(JobBrowser):
    """Failed and retrying jobs by task and exception. The keys act on the whole group."""

    NAME = "Failures"
    FILTER_HINT = "queue:mail task:send_email error:smtp"
    REFRESH_SECONDS = 2.0

    def __init__(self) -> None:
        super().__init__()
        self.table: Table[FailureGroup] = Table(
            "Failures",
            _FAILURE_COLUMNS,
            lambda g: g.filter,
            empty=[Span("✓ ", "good"), muted("No failures here.")],
        )

    def job_id(self) -> int | None:
        return self.table.current.example_id if self.table.current else None

    def selection(self) -> JobFilter | None:
        """The group as it is shown: narrowed by the filter."""
        if not (group := self.table.current):
            return None
        narrowed = JobFilter.parse(self.filter_text)
        state = narrowed.state if narrowed.state in ("failed", "retrying") else "failing"
        return dataclasses.replace(
            narrowed, state=state, queue=group.queue, task=group.task, error_type=group.error_type
        )

    def filter_changed(self) -> None:
        self.table.reset()

    async def load(self) -> None:
        with self.filling(self.table):
            self.table.show(await self.pg.jobs.failures(self.filter_text))
        await self.load_detail()

    @on(Table.Opened)
    def _open(self) -> None:
        self.console.go(JobList.NAME, str(self.selection()))


PANES: tuple[type[Pane], ...] = (JobList, StuckJobs, Failures)
