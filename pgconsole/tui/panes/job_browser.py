"""A list above or beside the detail of the job that its cursor stands for."""

import asyncio
import contextlib
from typing import Any, ClassVar

from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container

from pgconsole.errors import Error, NotFound
from pgconsole.jobs.filter import JobFilter
from pgconsole.tui.panel import Reader
from pgconsole.tui.panes.job_actions import CANCEL, DELETE, EDIT, ENQUEUE, RETRY, STACK, SWEEP, JobActions
from pgconsole.tui.panes.job_text import describe_contents, describe_job
from pgconsole.tui.table import Table
from pgconsole.tui.text import Line, muted


class JobBrowser(JobActions):
    BINDINGS: ClassVar[list[BindingType]] = [
        *(RETRY, EDIT, CANCEL, DELETE, STACK, ENQUEUE, SWEEP),
        Binding("v", "reveal", "reveal or hide the job's secrets", show=False),
    ]

    table: Table[Any]

    def __init__(self) -> None:
        super().__init__()
        self.detail = Reader("Job", classes="detail")
        self._split = Container(classes="split")
        self._revealed: int | None = None
        self._contents: tuple[object, list[Line]] = (None, [])

    def job_id(self) -> int | None:
        """The job to show."""
        raise NotImplementedError

    def panels(self) -> ComposeResult:
        with self._split:
            yield self.table
            yield self.detail

    async def load_detail(self) -> None:
        job_id = self.job_id()
        if job_id is None:
            self.detail.retitle("Job")
            self.detail.show([])
            return
        with self.filling(self.detail):
            lines = await self._describe(job_id)
            if job_id == self.job_id():
                self.detail.retitle(f"Job {job_id}")
                self.detail.show(lines, job_id)

    async def _describe(self, job_id: int) -> list[Line]:
        try:
            job = await self.pg.jobs.get(job_id)
        except NotFound as gone:
            return [muted(gone)]
        suspects = await self.pg.jobs.stuck() if job.state in ("running", "ready") else []
        its_lane = JobFilter(state=job.state, queue=job.queue, task=job.task)
        stuck = next((s for s in suspects if s.job_id == job.id or s.filter == its_lane), None)
        # Masking a large payload every second would hold up the keys.
        contents = (job.payload, job.result, job.errors, reveal := self._revealed == job_id)
        if contents != self._contents[0]:
            self._contents = contents, describe_contents(job, reveal=reveal)
        return describe_job(job, stuck, reveal=reveal) + self._contents[1]

    @on(Table.Highlighted)
    def _follow_cursor(self) -> None:
        self._revealed = None
        self.refresh_bindings()
        self._load_detail_soon()

    @work(group="detail", exclusive=True)
    async def _load_detail_soon(self) -> None:
        await asyncio.sleep(0.04)  # A held-down key would otherwise start and cancel a query for every row.
        with contextlib.suppress(Error):  # The pane's next load reports it.
            await self.load_detail()

    def action_reveal(self) -> None:
        self._revealed = None if self._revealed else self.job_id()
        self._load_detail_soon()

    def zoom(self) -> None:
        """Give the detail the whole pane, until escape."""
        self._split.add_class("zoomed")
        self.detail.focus()

    def action_back(self) -> None:
        if self.detail.has_focus:
            self._split.remove_class("zoomed")
            self.table.focus()
        else:
            super().action_back()

    def focus_first(self) -> None:
        self._split.remove_class("zoomed")
        self.screen.set_focus(self.table, scroll_visible=False)
