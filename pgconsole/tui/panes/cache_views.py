"""Materialized views, the other cache."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from pgconsole import units
from pgconsole.cache.views import View
from pgconsole.tui.pane import Pane, flow
from pgconsole.tui.table import Column, Table
from pgconsole.tui.text import Line, Span, figure, muted, strong


def _refreshed(view: View) -> Line:
    seconds = view.refreshed_seconds_ago
    return muted("unknown") if seconds is None else f"{units.age(seconds)} ago"


def _outlook(view: View) -> Span:
    return Span(view.outlook, "accent" if view.refreshing else "muted" if view.concurrent else "warn")


COLUMNS: list[Column[View]] = [
    Column("view", lambda view: view.name, widest=60),
    Column("size", lambda view: units.size(view.bytes), right=True),
    Column("rows", lambda view: figure(units.count(view.estimated_rows)), right=True, drop=2),
    Column("refreshed", _refreshed, right=True),
    Column("took", lambda view: figure(units.duration(view.refresh_seconds)), right=True, drop=1),
    Column("a refresh", _outlook, grow=True),
]


class MaterializedViews(Pane):
    """Materialized views, with their size and their last refresh through pgconsole."""

    NAME = "Views"
    REFRESH_SECONDS = 2.0
    FILTER_HINT = "part of a name"
    CHANGING = frozenset({"refresh_view"})
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("r", "refresh_view", "refresh", tooltip="refresh this view, concurrently if it can be")
    ]

    def panels(self) -> ComposeResult:
        self.table = Table(
            "Materialized views",
            COLUMNS,
            key=lambda view: view.name,
            empty="None here. CREATE MATERIALIZED VIEW keeps the result of a slow query; it then shows up here.",
        )
        yield self.table

    async def load(self) -> None:
        with self.filling(self.table):
            wanted = self.filter_text.casefold()
            self.table.show([view for view in await self.pg.views.list() if wanted in view.name.casefold()])

    def filter_changed(self) -> None:
        self.table.reset()

    @flow
    async def action_refresh_view(self) -> None:
        view = self.table.current
        if view is None:
            return
        took = units.duration(view.refresh_seconds)
        detail: list[Line] = [strong(view.name), ["A refresh ", _outlook(view), "."]]
        if view.populated and not view.concurrent:
            detail.append(muted("With a unique index it would not."))
        if view.refresh_seconds is not None:
            detail.append(muted(f"The last one took {took}."))
        if await self.confirm("Refresh this view?", detail, "Refresh"):
            self.say(f"refreshing {view.name}…", "muted")
            self.say((await self.pg.views.refresh(view.name)).summary)
