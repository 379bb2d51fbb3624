"""The audit log."""

from collections.abc import Sequence

from textual import on
from textual.app import ComposeResult

from pgconsole import units
from pgconsole.health.audit import MOST_ENTRIES, AuditEntry
from pgconsole.tui.dialogs import Page
from pgconsole.tui.pane import Pane, flow
from pgconsole.tui.table import Column, Table
from pgconsole.tui.text import facts, figure, moment, muted, strong

_PAGE = 200
_COLUMNS: Sequence[Column[AuditEntry]] = (
    Column("when (UTC)", lambda e: muted(f"{e.at:%m-%d %H:%M:%S}")),
    Column("who", lambda e: e.actor, widest=22),
    Column("role", lambda e: muted(e.role), widest=16, drop=2),
    Column("action", lambda e: strong(e.action), widest=18),
    Column("count", lambda e: figure(units.count(e.count)), right=True),
    Column("detail", lambda e: e.detail, grow=True),
)


class Audit(Pane):
    """Who changed what from the console or the command line."""

    NAME = "Audit"
    REFRESH_SECONDS = 2.0
    FILTER_HINT = "a person, an action, a queue or a key"

    def panels(self) -> ComposeResult:
        self._limit = _PAGE
        empty = "Nothing is recorded. Every change made from the console or the command line appears here."
        self.table = Table("Audit log", _COLUMNS, lambda entry: entry.id, empty=empty)
        yield self.table

    async def load(self) -> None:
        with self.filling(self.table):
            self.table.show(await self.pg.health.audit(self.filter_text, limit=self._limit))

    def filter_changed(self) -> None:
        self._limit = _PAGE
        self.table.reset()

    @on(Table.Highlighted)
    def _fetch_more_at_the_end(self) -> None:
        if self.table.cursor == self._limit - 1:
            self._limit = min(2 * self._limit, MOST_ENTRIES)
            self.reload()

    @on(Table.Opened)
    def _opened(self) -> None:
        self._show_entry()

    @flow
    async def _show_entry(self) -> None:
        if entry := self.table.current:
            lines = facts(
                ("when", f"{moment(entry.at)} UTC"),
                ("who", entry.actor),
                ("logged in as", entry.role),
                (
                    "changed",
                    f"{entry.count:,}" if entry.finished else f"at least {entry.count:,}; unfinished",
                ),
                *((name, str(value)) for name, value in entry.arguments.items()),
            )
            await self.ask(Page(entry.action, lines))
