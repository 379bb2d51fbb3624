"""Cron schedules."""

from typing import ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from pgconsole import units
from pgconsole.db.values import pretty_json
from pgconsole.jobs.filter import JobFilter
from pgconsole.jobs.schedules import Schedule
from pgconsole.tui.pane import Pane, flow
from pgconsole.tui.table import Column, Table
from pgconsole.tui.text import Span, muted, strong

_LATE_SECONDS = 5


def _next(schedule: Schedule) -> Span:
    if schedule.paused:
        return Span("paused", "warn")
    if schedule.seconds_until is not None and schedule.seconds_until < -_LATE_SECONDS:
        return Span(f"{units.age(-schedule.seconds_until)} late", "bad")
    return Span(f"in {units.age(schedule.seconds_until)}")


_COLUMNS: list[Column[Schedule]] = [
    Column("schedule", lambda s: strong(s.name), widest=24),
    Column("cron", lambda s: s.cron),
    Column("zone", lambda s: muted(s.timezone), drop=1),
    Column("next", _next, right=True),
    Column(
        "last",
        lambda s: muted("never" if s.last_at is None else f"{units.age(s.seconds_since)} ago"),
        right=True,
    ),
    Column("task", lambda s: s.task, widest=24, drop=2),
    Column("payload", lambda s: muted(pretty_json(s.payload, one_line=True)[:200]), grow=True, drop=3),
]


class ScheduleList(Pane):
    """Cron schedules. Each fires once, however many workers run."""

    NAME = "Schedules"
    CHANGING = frozenset({"run", "pause", "delete"})
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("r", "run", "run now"),
        Binding("p", "pause", "pause/resume"),
        Binding("d", "delete", "delete"),
    ]

    def panels(self) -> ComposeResult:
        empty = (
            'No schedules. Put @pg.schedules.cron("0 3 * * *") above a task, or use: pgconsole schedules set'
        )
        self.table = Table("Schedules", _COLUMNS, lambda schedule: schedule.name, empty=empty)
        yield self.table

    async def load(self) -> None:
        with self.filling(self.table):
            self.table.show([schedule.masked() for schedule in await self.pg.schedules.list()])

    @on(Table.Opened)
    def _open(self) -> None:
        if schedule := self.table.current:
            self.console.go("Jobs", str(JobFilter(task=schedule.task)))

    @flow
    async def action_run(self) -> None:
        schedule = self.table.current
        if schedule and await self.confirm(
            f"Run {schedule.name} now?", ["Its regular times stay as they are."], "Run"
        ):
            self.say(f"enqueued job {await self.pg.schedules.run_now(schedule.name)}")

    @flow
    async def action_pause(self) -> None:
        if schedule := self.table.current:
            change, verb = (
                (self.pg.schedules.resume, "resumed")
                if schedule.paused
                else (self.pg.schedules.pause, "paused")
            )
            self.say(
                f"{verb} {schedule.name}"
                if await change(schedule.name)
                else f"{schedule.name} was {verb} already"
            )

    @flow
    async def action_delete(self) -> None:
        if not (schedule := self.table.current):
            return
        note = (
            "It is declared in code, so the next worker to start brings it back."
            if schedule.declared
            else "This cannot be undone."
        )
        if await self.confirm(f"Delete schedule {schedule.name}?", [note], "Delete"):
            await self.pg.schedules.delete(schedule.name)
            self.say(f"deleted schedule {schedule.name}")
