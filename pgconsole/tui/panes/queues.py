"""Queues: their figures, their pauses and their caps."""

from typing import ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from pgconsole import units
from pgconsole.errors import InvalidInput
from pgconsole.jobs.filter import JobFilter
from pgconsole.jobs.queues import Queue
from pgconsole.tui.chart import chart
from pgconsole.tui.dialogs import Field, Form, Values
from pgconsole.tui.pane import Pane, flow
from pgconsole.tui.panel import Drawing
from pgconsole.tui.panes.job_text import QUEUE_COLUMNS
from pgconsole.tui.table import Column, Table
from pgconsole.tui.text import Span, figure, muted

_CHART_SECONDS = 300
_COLUMNS: list[Column[Queue]] = [
    *QUEUE_COLUMNS[:4],
    Column("cap", lambda q: figure(units.count(q.limit), "accent"), right=True),
    *QUEUE_COLUMNS[4:],
    Column("paused tasks", lambda q: Span(", ".join(q.paused_tasks), "warn"), grow=True, drop=1),
]


async def toggle_pause(pane: Pane, queue: str, task: str | None, *, paused: bool) -> None:
    """Asks before pausing; resuming needs no question."""
    name = f"task {task} in queue {queue}" if task else f"queue {queue}"
    if paused:
        try:
            changed = await pane.pg.queues.resume(queue, task)
        except InvalidInput:
            name = f"task {task} in every queue"
            if not await pane.confirm(f"Resume {name}?", ["It was paused in all of them at once."], "Resume"):
                return
            changed = await pane.pg.queues.resume(None, task)
        pane.say(f"resumed {name}" if changed else f"{name} was not paused", "good" if changed else "warn")
    elif await pane.confirm(
        f"Pause {name}?", ["Running jobs carry on. No others start until it is resumed."], "Pause"
    ):
        changed = await pane.pg.queues.pause(queue, task)
        pane.say(f"paused {name}" if changed else f"{name} was paused already", "good" if changed else "warn")


class QueueList(Pane):
    """Every queue, with its last five minutes. Pause one, or cap its concurrency."""

    NAME = "Queues"
    FILTER_HINT = "part of a queue's name"
    CHANGING = frozenset({"pause", "pause_task", "cap"})
    DEFAULT_CSS = "QueueList Horizontal { height: 40%; max-height: 14; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("p", "pause", "pause/resume", tooltip="pause or resume the queue"),
        Binding("P", "pause_task", "one task", tooltip="pause or resume one of its tasks"),
        Binding("c", "cap", "cap", tooltip="cap its running jobs across all workers"),
    ]

    def panels(self) -> ComposeResult:
        self.table = Table(
            "Queues", _COLUMNS, lambda queue: queue.name, empty="A queue appears with its first job."
        )
        self.depth, self.finished = Drawing("Ready"), Drawing("Finished a second", classes="beside")
        yield self.table
        yield Horizontal(self.depth, self.finished)

    async def load(self) -> None:
        with self.filling(self.table):
            self.table.show(
                [q for q in await self.pg.queues.list() if self.filter_text.lower() in q.name.lower()]
            )
        with self.filling(self.depth, self.finished):
            queue = self.table.current
            points = await self.pg.queues.history(_CHART_SECONDS, 50, queue.name) if queue else []
            self.depth.show(chart([point.depth for point in points], _CHART_SECONDS, label=units.count))
            self.finished.show(
                chart([(p.succeeded + p.failed) / p.seconds for p in points], _CHART_SECONDS, tone="good")
            )
            for drawing in (self.depth, self.finished):
                drawing.retitle(note=muted(queue.name if queue else ""))

    @on(Table.Highlighted)
    def _follow_cursor(self) -> None:
        self.reload()

    @on(Table.Opened)
    def _open(self) -> None:
        if queue := self.table.current:
            self.console.go("Jobs", str(JobFilter(queue=queue.name)))

    @flow
    async def action_pause(self) -> None:
        if queue := self.table.current:
            await toggle_pause(self, queue.name, None, paused=queue.paused)

    @flow
    async def action_pause_task(self) -> None:
        if not (queue := self.table.current):
            return

        async def chosen(values: Values) -> str:
            if not values["task"].strip():
                raise InvalidInput("name a task")
            return values["task"].strip()

        tasks = [
            *queue.paused_tasks,
            *(task.name for task in await self.pg.jobs.tasks() if task.queue == queue.name),
        ]
        field = Field("task", tasks[0] if tasks else "", choices=list(dict.fromkeys(tasks)))
        intro = [muted(f"Paused now: {', '.join(queue.paused_tasks) or 'none'}")]
        if task := await self.ask(
            Form(f"Pause or resume a task in {queue.name}", [field], "Next", chosen, intro=intro)
        ):
            await toggle_pause(self, queue.name, task, paused=task in queue.paused_tasks)

    @flow
    async def action_cap(self) -> None:
        if not (queue := self.table.current):
            return

        async def cap(values: Values) -> str:
            text = values["at most"].strip()
            if text and not text.isdecimal():
                raise InvalidInput(f"the cap is a whole number, not {text!r}")
            await self.pg.queues.limit(queue.name, int(text) if text else None)
            return (
                f"queue {queue.name} runs at most {text} at once"
                if text
                else f"queue {queue.name} has no cap"
            )

        field = Field("at most", "" if queue.limit is None else str(queue.limit), "no cap")
        intro = ["How many of its jobs may run at once, across all workers."]
        if done := await self.ask(Form(f"Cap queue {queue.name}", [field], "Save", cap, intro=intro)):
            self.say(done)
