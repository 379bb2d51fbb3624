"""The view that lists search indexes."""

from typing import ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from pgconsole import units
from pgconsole.search.results import Index
from pgconsole.tui.pane import Pane, flow
from pgconsole.tui.panel import Reader
from pgconsole.tui.search_text import searched_fields
from pgconsole.tui.table import Column, Table
from pgconsole.tui.text import Line, Span, facts, muted

NO_INDEX = "No index yet. Make one with `pgconsole search load` or `pgconsole search attach`."
_UNFINISHED = {
    "filling": "It does not hold all of its table yet. If nothing is filling it, attach it again to go on.",
    "rebuilding": "It serves while its replacement is built. If that was stopped, r goes on from there.",
}


def _state(index: Index) -> Line:
    if index.problem:
        return Span("✗ problem", "bad")
    return Span(index.state, "good" if index.state == "ready" else "warn")


_COLUMNS: list[Column[Index]] = [
    Column("index", lambda index: index.name),
    Column("documents", lambda index: units.count(index.documents), right=True),
    Column("size", lambda index: units.size(index.bytes), right=True),
    Column("state", _state),
    Column("language", lambda index: index.language, drop=1),
    Column("table", lambda index: index.table or muted("–"), drop=2),
    Column("fields", searched_fields, grow=True, drop=3),
]


class Indexes(Pane):
    """Every search index, with its size."""

    NAME = "Indexes"
    REFRESH_SECONDS = 2.0
    CHANGING = frozenset({"rebuild", "drop"})
    DEFAULT_CSS = "Indexes Reader { height: 8; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("s", "search", "search", tooltip="search this index"),
        Binding("r", "rebuild", "rebuild", tooltip="build the index afresh while it serves"),
        Binding("d", "drop", "drop", tooltip="remove the index"),
    ]

    def panels(self) -> ComposeResult:
        self._table = Table("Indexes", _COLUMNS, key=lambda index: index.name, empty=NO_INDEX)
        self._about = Reader("Index")
        yield from (self._table, self._about)

    async def load(self) -> None:
        with self.filling(self._table):
            self._table.show(await self.pg.search.indexes())
        self._describe()

    @on(Table.Highlighted)
    def _describe(self) -> None:
        index = self._table.current
        self._about.retitle(note=index.name if index else "")
        self._about.show(_about(index) if index else ())

    @on(Table.Opened)
    def action_search(self) -> None:
        if index := self._table.current:
            self.console.go("Query", index.name)

    @flow
    async def action_rebuild(self) -> None:
        index = self._table.current
        if not index:
            return
        cost = f"It serves meanwhile, and takes about {units.size(index.bytes)} more until the rebuild ends."
        if await self.confirm(f"Rebuild {index.name}?", [cost], "Rebuild"):
            async with self.progress(f"Rebuilding {index.name}") as advance:
                documents = await self.pg.search.rebuild(index.name, progress=advance)
            if any(now.name == index.name and now.state != "ready" for now in await self.pg.search.indexes()):
                self.say(f"stopped; r goes on rebuilding {index.name}", "warn")
            else:
                self.say(f"rebuilt {index.name}: {units.plural(documents, 'document')}")

    @flow
    async def action_drop(self) -> None:
        index = self._table.current
        if not index:
            return
        stored = f"Its {units.plural(index.documents or 0, 'document')} will be deleted with it."
        loss = f"The table {index.table} stays as it is." if index.table else stored
        if await self.confirm(f"Drop {index.name}?", ["Searches of it will fail.", loss], "Drop"):
            await self.pg.search.drop(index.name)
            self.say(f"dropped {index.name}")


def _about(index: Index) -> list[Line]:
    return facts(
        ("problem", Span(index.problem, "bad") if index.problem else None),
        (index.state, _UNFINISHED.get(index.state)),
        ("holds", f"the rows of {index.table}, by {index.key}" if index.table else "documents of its own"),
        ("searches", searched_fields(index)),
        ("filters by", ", ".join([*index.fields, *index.filters]) if index.table else "any field"),
        ("language", index.language),
    )
