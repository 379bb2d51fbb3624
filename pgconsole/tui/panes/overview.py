"""The Overview tab."""

from textual.app import ComposeResult

from pgconsole.db.upkeep import Setting
from pgconsole.tui.pane import Pane
from pgconsole.tui.table import Column, Table


class Overview(Pane):
    """What needs you, and how everything else is doing."""

    NAME = "Overview"

    def panels(self) -> ComposeResult:
        self.table = Table[Setting](
            "Settings",
            [
                Column("name", lambda s: s.name),
                Column("value", lambda s: s.value),
                Column("meaning", lambda s: s.description, grow=True),
            ],
            lambda s: s.name,
        )
        yield self.table

    async def load(self) -> None:
        with self.filling(self.table):
            self.table.show(await self.pg.settings())


PANES: tuple[type[Pane], ...] = (Overview,)
