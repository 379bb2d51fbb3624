"""Who is hitting the limiter hardest: by key, and by subnet."""

from typing import ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from pgconsole import units
from pgconsole.limits.records import Action, HotKey, HotSubnet
from pgconsole.tui.chart import chart
from pgconsole.tui.pane import Pane, flow
from pgconsole.tui.panel import Drawing
from pgconsole.tui.panes.limits_form import ask_for_rule, listing, rule_label
from pgconsole.tui.table import Column, Table
from pgconsole.tui.text import Line, Span, figure, muted, sparkline

_MOST_ROWS = 200
_GAUGE = 6
_CHARTED_MINUTES = 60
_NO_MATCH = "Nothing in the last 5 minutes matches. Press esc to clear the filter."


def _denied(row: HotKey | HotSubnet) -> Line:
    return figure(units.count(row.denied), "warn")


def _share(row: HotKey | HotSubnet) -> Line:
    share = row.denied / max(row.hits, 1)
    return figure(units.percent(share), "bad" if share >= 0.5 else "plain")


def _trend(row: HotKey) -> Line:
    # Short of the full height, or neighbouring rows would run together.
    return Span(sparkline(row.trend, top=1.5 * max(row.trend)), "warn" if row.denied else "muted")


def _gauge(row: HotKey) -> Line:
    filled = -(-_GAUGE * row.remaining // row.capacity)
    return [Span("━" * filled, "good" if filled > 1 else "warn"), Span("─" * (_GAUGE - filled), "rule")]


_KEY_COLUMNS: list[Column[HotKey]] = [
    Column("key", lambda row: row.key, grow=True),
    Column("policy", lambda row: row.policy, widest=24),
    Column("hits", lambda row: units.count(row.hits), right=True),
    Column("denied", _denied, right=True),
    Column("%", _share, right=True, drop=2),
    Column("trend", _trend),
    Column(
        "left", lambda row: Span(units.count(row.remaining), "plain" if row.remaining else "bad"), right=True
    ),
    Column("", _gauge, drop=4),
    Column("rate", lambda row: muted(row.rate), drop=1),
    Column("algorithm", lambda row: muted(row.algorithm.replace("_", " ")), drop=3),
    Column("rule", lambda row: rule_label(row.rule)),
]
_SUBNET_COLUMNS: list[Column[HotSubnet]] = [
    Column("subnet", lambda row: row.subnet, grow=True),
    Column("keys", lambda row: units.count(row.keys), right=True),
    Column("hits", lambda row: units.count(row.hits), right=True),
    Column("denied", _denied, right=True),
    Column("%", _share, right=True),
    Column("rule", lambda row: rule_label(row.rule)),
]


class _Hot(Pane):
    FILTER_HINT = "part of a key, a network such as 10.1.0.0/16, or policy:login"
    CHANGING = frozenset({"rule", "reset"})
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("b", "rule('block')", "block", tooltip="block it: deny every hit, for a while"),
        Binding("a", "rule('allow')", "allow", tooltip="allow it: let every hit pass, for a while"),
        Binding("r", "reset", "reset", tooltip="reset it: give the whole quota back"),
        Binding("e", "rule('rate')", "set rate", tooltip="hold to another rate, without a deploy"),
    ]

    def filters(self) -> tuple[str | None, str]:
        """The policy, and the text to search for."""
        if self.filter_text.startswith("policy:"):
            policy, _, search = self.filter_text.removeprefix("policy:").strip().partition(" ")
            return policy or None, search.strip()
        return None, self.filter_text

    def filter_changed(self) -> None:
        self.query_one(Table).reset()


class HotKeys(_Hot):
    """The busiest keys of the last five minutes."""

    NAME = "Hot keys"
    SCOPED_CSS = False
    DEFAULT_CSS = """
    HotKeys #limit-charts { height: 9; margin-top: 1; }
    HotKeys #limit-charts Drawing { width: 1fr; }
    HotKeys #limit-denials { margin-left: 2; }
    Screen.-short HotKeys #limit-charts { height: 5; margin-top: 0; }
    """

    def panels(self) -> ComposeResult:
        self.table: Table[HotKey] = Table("Hot keys", _KEY_COLUMNS, key=lambda row: row.id, markable=True)
        self.hits, self.denials = Drawing("Hits a minute"), Drawing("Denials a minute", id="limit-denials")
        yield self.table
        yield Horizontal(self.hits, self.denials, id="limit-charts")

    async def load(self) -> None:
        policy, search = self.filters()
        with self.filling(self.table):
            rows = await self.pg.limits.top(_MOST_ROWS, policy=policy, search=search)
            unused = "No hits in the last 5 minutes. Try: pgconsole limits hit 203.0.113.7 100/minute"
            self.table.empty = _NO_MATCH if self.filter_text else unused
            self.table.retitle(note=muted(_extent(len(rows))))
            self.table.show(rows)
        with self.filling(self.hits, self.denials):
            minutes = await self.pg.limits.history(_CHARTED_MINUTES)
            unswept = [None] * (_CHARTED_MINUTES - len(minutes))
            seconds = _CHARTED_MINUTES * 60
            self.hits.show(chart([*(m.hits for m in minutes), *unswept], seconds, label=units.count))
            denied = [*(m.denied for m in minutes), *unswept]
            self.denials.show(chart(denied, seconds, label=units.count, tone="warn"))

    @flow
    async def action_rule(self, action: Action) -> None:
        rows = self.table.chosen
        one_limit = rows[0] if action == "rate" and len({row.policy for row in rows}) == 1 else None
        await ask_for_rule(
            self,
            action,
            list(dict.fromkeys(row.key for row in rows)),
            rate=str(one_limit.rate) if one_limit else "",
            policy=one_limit.policy if one_limit else None,
            policies=sorted({row.policy for row in self.table.records}),
        )

    @flow
    async def action_reset(self) -> None:
        chosen = list(dict.fromkeys((row.key, row.policy) for row in self.table.chosen))
        question = f"Give {units.plural(len(chosen), 'key')} the whole quota back?"
        if chosen and await self.confirm(question, listing([f"{k} under {p}" for k, p in chosen]), "Reset"):
            counts = [await self.pg.limits.reset(key, policy=policy) for key, policy in chosen]
            self.table.clear_marks()
            self.say(f"reset {units.plural(sum(counts), 'counter')}")


class Subnets(_Hot):
    """The last five minutes' hits, added up by /24 and /48."""

    NAME = "Subnets"
    REFRESH_SECONDS = 2.0
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "open", "its keys")]

    def panels(self) -> ComposeResult:
        self.table: Table[HotSubnet] = Table(
            "Subnets", _SUBNET_COLUMNS, key=lambda row: row.subnet, markable=True
        )
        yield self.table

    async def load(self) -> None:
        policy, search = self.filters()
        with self.filling(self.table):
            rows = await self.pg.limits.top_subnets(_MOST_ROWS, policy=policy, search=search)
            self.table.empty = (
                _NO_MATCH if self.filter_text else "No key of the last 5 minutes is an address."
            )
            self.table.retitle(note=muted(_extent(len(rows))))
            self.table.show(rows)

    @on(Table.Opened)
    def action_open(self) -> None:
        if row := self.table.current:
            self.console.go(HotKeys.NAME, row.subnet)

    @flow
    async def action_rule(self, action: Action) -> None:
        await ask_for_rule(self, action, [row.subnet for row in self.table.chosen], policy=self.filters()[0])

    @flow
    async def action_reset(self) -> None:
        rows, policy = self.table.chosen, self.filters()[0]
        question = f"Give {units.plural(sum(row.keys for row in rows), 'active key')} the whole quota back?"
        if rows and await self.confirm(question, listing([row.subnet for row in rows]), "Reset"):
            counts = [await self.pg.limits.reset_all(row.subnet, policy=policy) for row in rows]
            self.table.clear_marks()
            self.say(f"reset {units.plural(sum(counts), 'counter')}")


def _extent(rows: int) -> str:
    return "last 5 minutes" + (f", the busiest {rows}" if rows == _MOST_ROWS else "")
