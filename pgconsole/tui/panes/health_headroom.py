"""Each primitive's share of the database, and the costliest statements."""

from collections.abc import Sequence

from textual import on
from textual.app import ComposeResult

from pgconsole import units
from pgconsole.health.headroom import NO_SIGNS, CostlyStatement, Share, period
from pgconsole.tui.dialogs import Page
from pgconsole.tui.pane import Pane, flow
from pgconsole.tui.panel import Reader
from pgconsole.tui.table import Column, Table
from pgconsole.tui.text import Line, Span, figure, muted, paragraph, strong


def _gauge(share: float | None) -> Line:
    filled = round(6 * (share or 0))
    return [figure(units.percent(share)), " ", Span("━" * filled, "accent"), Span("━" * (6 - filled), "rule")]


def _work(share: Share, count: int) -> Span:
    return figure(
        f"{units.rate(share.per_second(count))}/s" if share.seconds and count else units.count(count)
    )


_SHARES: Sequence[Column[Share]] = (
    Column("", lambda s: strong(s.part)),
    Column("size", lambda s: units.size(s.bytes), right=True),
    Column("of size", lambda s: _gauge(s.size_share), right=True),
    Column("rows written", lambda s: _work(s, s.writes), right=True),
    Column("of writes", lambda s: _gauge(s.write_share), right=True),
    Column("pages read", lambda s: _work(s, s.pages), right=True, drop=3),
    Column("of reads", lambda s: _gauge(s.page_share), right=True, drop=1),
    Column("in memory", lambda s: figure(units.percent(s.buffer_hit_ratio)), right=True, drop=2),
)
_STATEMENTS: Sequence[Column[CostlyStatement]] = (
    Column("of all time", lambda s: _gauge(s.share), right=True),
    Column("total", lambda s: units.duration(s.seconds), right=True),
    Column("calls", lambda s: units.count(s.calls), right=True),
    Column("each", lambda s: units.duration(s.seconds / max(s.calls, 1)), right=True),
    Column("part", lambda s: muted(s.part or "–"), drop=1),
    Column("role", lambda s: muted(s.role), widest=14, drop=2),
    Column("statement", lambda s: s.statement[:300], grow=True),
)


class Headroom(Pane):
    """Each primitive's share of the database, and the costliest statements."""

    NAME = "Headroom"
    REFRESH_SECONDS = 10.0
    SCOPED_CSS = False
    DEFAULT_CSS = """
    Headroom #shares, Headroom Reader { height: auto; max-height: 8; }
    .-tall Headroom #shares, .-tall Headroom Reader { margin-bottom: 1; }
    """

    def panels(self) -> ComposeResult:
        self.shares = Table("Share of the database", _SHARES, lambda s: s.part, id="shares", classes="glance")
        self.signs = Reader("Time for a dedicated system?")
        self.signs.can_focus = False
        self.statements = Table(
            "Costliest statements", _STATEMENTS, lambda s: s.id, id="statements", classes="glance"
        )
        yield from (self.shares, self.signs, self.statements)

    async def load(self) -> None:
        with self.filling(self.shares, self.signs):
            shares = await self.pg.health.headroom()
            self.shares.show(shares)
            self.shares.retitle(note=muted(f"work {period(shares)}"))
            signs: list[Line] = [
                [Span("! ", "warn"), strong(share.part), f"  {sign}"]
                for share in shares
                for sign in share.signs
            ]
            self.signs.show(signs or [[Span("✓ ", "good"), muted(NO_SIGNS)]])
        with self.filling(self.statements):
            self.statements.show(await self.pg.health.statements(100))

    @on(Table.Opened, "#statements")
    def _opened(self) -> None:
        self._show_statement()

    @flow
    async def _show_statement(self) -> None:
        if costly := self.statements.current:
            title = f"{units.plural(costly.calls, 'call')}, {units.duration(costly.seconds)} in all"
            await self.ask(Page(title, paragraph(costly.query or costly.statement)))
