"""The Workers tab: the processes, the queues that they serve, and the schedules that they fire."""

from typing import ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from pgconsole import units
from pgconsole.errors import InvalidInput
from pgconsole.jobs.filter import JobFilter
from pgconsole.jobs.records import JobRow
from pgconsole.jobs.workers import Worker
from pgconsole.tui.pane import Pane, flow
from pgconsole.tui.panes.job_actions import CANCEL, STACK, SWEEP, JobActions
from pgconsole.tui.panes.job_text import busy, progress, queues_of, state
from pgconsole.tui.panes.queues import QueueList
from pgconsole.tui.panes.schedules import ScheduleList
from pgconsole.tui.table import Column, Table
from pgconsole.tui.text import Span, muted, strong

_WORKER_COLUMNS: list[Column[Worker]] = [
    Column("host", lambda w: strong(w.host), widest=28),
    Column("pid", lambda w: str(w.pid), right=True),
    Column("state", lambda worker: state(worker.state)),
    Column("busy", busy, right=True),
    Column(
        "heartbeat",
        lambda w: Span(f"{units.age(w.heartbeat_seconds)} ago", "bad" if w.lost else "muted"),
        right=True,
    ),
    Column("up", lambda w: muted("–" if w.lost else units.age(w.uptime_seconds)), right=True, drop=1),
    Column("queues", queues_of, grow=True),
    Column("tasks", lambda w: muted(", ".join(w.tasks)), grow=True, drop=2),
]
_JOB_COLUMNS: list[Column[JobRow]] = [
    Column("id", lambda job: muted(job.id), right=True),
    Column("queue", lambda job: job.queue, widest=16),
    Column("task", lambda job: job.task, widest=24),
    Column("try", lambda job: muted(f"{job.attempt}/{job.max_attempts}"), right=True, drop=1),
    Column("running", lambda job: units.age(job.run_seconds), right=True),
    Column("progress or payload", lambda job: progress(job.progress) or muted(job.preview), grow=True),
]


class WorkerList(JobActions):
    """Each worker process, and the jobs that it is running."""

    NAME = "Workers"
    CHANGING = JobActions.CHANGING | {"drain", "restart"}
    DEFAULT_CSS = "WorkerList #workers { height: auto; max-height: 55%; margin-bottom: 1; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("d", "drain", "drain", tooltip="drain the worker: finish its jobs and exit"),
        Binding("r", "restart", "restart", tooltip="restart the worker once it has drained"),
        *(STACK, CANCEL, SWEEP),
    ]

    def panels(self) -> ComposeResult:
        self.table = Table(
            "Workers",
            _WORKER_COLUMNS,
            lambda worker: worker.id,
            empty="No worker is running. Start one with: pgconsole worker myapp:pg",
            id="workers",
        )
        self.jobs = Table(
            "Running", _JOB_COLUMNS, lambda job: job.id, empty="Nothing at the moment.", id="running"
        )
        yield from (self.table, self.jobs)

    def selection(self) -> JobFilter | None:
        return JobFilter(ids=(self.jobs.current.id,)) if self.jobs.current else None

    def running_job(self) -> int | None:
        return self.jobs.current.id if self.jobs.current else None

    async def load(self) -> None:
        with self.filling(self.table):
            self.table.show(await self.pg.workers.list())
        worker = self.table.current
        with self.filling(self.jobs):
            running = await self.pg.jobs.list(worker.filter, limit=200) if worker else []
            self.jobs.retitle(f"Running on {worker.label}" if worker else "Running")
            self.jobs.show(running[::-1])

    @on(Table.Highlighted)
    def _follow_cursor(self, event: Table.Highlighted) -> None:
        self.refresh_bindings()
        if event.table is self.table:
            self.jobs.reset()
            self.reload()

    @on(Table.Opened)
    def _open(self, event: Table.Opened) -> None:
        worker = self.table.current
        self.console.go(
            "Jobs", str(worker.filter if worker and event.table is self.table else self.selection())
        )

    def action_drain(self) -> None:
        self._command(self.table.current, restart=False)

    def action_restart(self) -> None:
        self._command(self.table.current, restart=True)

    @flow
    async def _command(self, worker: Worker | None, *, restart: bool) -> None:
        if worker is None:
            return
        if worker.rescued:
            raise InvalidInput(
                f"worker {worker.label} is lost and its jobs have been rescued; check its host"
            )
        verb = "Restart" if restart else "Drain"
        ending = "a new process takes its place" if restart else "it exits"
        detail = f"It takes no new jobs. Once its running jobs ({worker.busy} now) have ended, {ending}."
        if await self.confirm(f"{verb} worker {worker.label}?", [detail], verb):
            if await (self.pg.workers.restart if restart else self.pg.workers.drain)(worker.id):
                self.say(f"asked {worker.label} to {verb.lower()}")
            else:
                self.say(f"{worker.label} had been asked already", "warn")


PANES: tuple[type[Pane], ...] = (WorkerList, QueueList, ScheduleList)
