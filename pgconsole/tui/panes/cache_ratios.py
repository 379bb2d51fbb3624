"""Hit ratios by namespace, and what moved the selected one."""

import asyncio
import functools
from collections import deque
from collections.abc import Sequence
from typing import ClassVar

from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from pgconsole import units
from pgconsole.cache.figures import MissedKey, NamespaceStats, Period, Usage
from pgconsole.tui.chart import chart, resample
from pgconsole.tui.pane import Pane
from pgconsole.tui.panel import Drawing
from pgconsole.tui.table import Column, Table
from pgconsole.tui.text import Line, Span, Tone, bars, figure, muted, sparkline, strong

_SPANS = (900, 3600, 86400, 300)
_CAUSES = ("misses", "sets", "deletes", "expiries", "evictions")
_BUFFER_SAMPLES = 60
_LABEL_WIDTH = 17


def _keeping_dips(ratios: Sequence[float | None], length: int) -> list[float | None]:
    """Squeezing keeps peaks, and here the dips are the news."""
    flipped = resample([None if ratio is None else -ratio for ratio in ratios], length)
    return [None if ratio is None else -ratio for ratio in flipped]


def _ratio_now(row: NamespaceStats) -> Span:
    text = units.percent(row.ratio_now)
    return Span(f"▼ {text}", "warn") if row.fell else figure(text, "strong")


def _counted(name: str, drop: int) -> Column[NamespaceStats]:
    return Column(name, lambda row: figure(units.count(getattr(row, name))), right=True, drop=drop)


COLUMNS: list[Column[NamespaceStats]] = [
    Column("namespace", lambda row: row.namespace, grow=True),
    Column("now", _ratio_now, right=True),
    Column("before", lambda row: figure(units.percent(row.ratio_earlier)), right=True),
    Column("trend", lambda row: Span(sparkline(_keeping_dips(row.trend, 15), top=8 / 7), "accent"), drop=1),
    Column("reads/s", lambda row: figure(units.rate(row.reads_per_second)), right=True, drop=2),
    _counted("hits", drop=7),
    _counted("misses", drop=0),
    _counted("sets", drop=6),
    _counted("deletes", drop=5),
    _counted("expiries", drop=4),
    _counted("evictions", drop=3),
    _counted("entries", drop=0),
    Column("size", lambda row: units.size(row.bytes), right=True),
]
MISSED_COLUMNS: list[Column[MissedKey]] = [
    Column("", lambda sample: sample.key, grow=True, narrowest=24),
    Column("", lambda sample: muted(units.age(sample.seconds_ago)), right=True, drop=1),
]


def _over_time(periods: Sequence[Period], span: int, width: int, height: int) -> list[Line]:
    """The ratio above what moves it, on one time axis, so that a fall lines up with its cause."""
    lines_each = max(height // 9, 1)
    room = max(width - _LABEL_WIDTH, 1)
    ratio = chart(
        _keeping_dips([period.hit_ratio for period in periods], room), span, label=units.percent, top=1
    )
    # The chart's own axis takes 8 of the label's columns.
    indent = _LABEL_WIDTH - 8
    above = ratio(width - indent, max(height - lines_each * len(_CAUSES), 1))
    lines: list[Line] = [[" " * indent, line] for line in above]
    for name in _CAUSES:
        counts = [getattr(period, name) for period in periods]
        columns = resample(counts, room)
        # Each has its own scale, with some headroom to keep it apart from the one above.
        *upper, base = bars(columns, lines_each, top=max(counts) * 1.2)
        tone: Tone = "accent" if name == "misses" else "muted"
        lines += [[Span("│".rjust(_LABEL_WIDTH), "rule"), Span(row, tone)] for row in upper]
        label = [muted(f"{name:<10}"), figure(f"{units.count(sum(counts)):>5}"), Span(" │", "rule")]
        lines.append([label, Span(base, tone)])
    return lines


class _Namespaces(Table[NamespaceStats]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "keys", tooltip="browse this namespace's keys")
    ]


class HitRatios(Pane):
    """Hit ratio by namespace: "now" is the last minute and "before" the hour up to it."""

    NAME = "Hit ratios"
    FILTER_HINT = "part of a namespace"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("w", "widen", "time span", tooltip="show the last 15 minutes, hour, day or 5 minutes"),
    ]
    SCOPED_CSS = False
    DEFAULT_CSS = """
    HitRatios #namespaces { height: auto; max-height: 45%; }
    HitRatios #detail { height: 1fr; }
    HitRatios #over-time { width: 5fr; }
    HitRatios #missed { width: 2fr; margin-left: 2; }
    HitRatios #buffers { height: auto; }
    .-tall HitRatios #detail, .-tall HitRatios #buffers { margin-top: 1; }
    """

    def __init__(self) -> None:
        super().__init__()
        self._span = _SPANS[0]
        self._charted: NamespaceStats | None = None
        self._one_at_a_time = asyncio.Lock()
        self._usages: deque[Usage] = deque(maxlen=_BUFFER_SAMPLES)

    def panels(self) -> ComposeResult:
        self.table = _Namespaces(
            "Namespaces",
            COLUMNS,
            key=lambda row: row.namespace,
            empty='No cache traffic to show. Try pg.cache.get_or_set("user:42", load_user, ttl=60).',
            id="namespaces",
        )
        self.ratio = Drawing("Hit ratio", id="over-time")
        self.missed = Table(
            "Missed keys",
            MISSED_COLUMNS,
            key=lambda sample: sample.key,
            empty="None in the last hour.",
            follows_top=True,
            id="missed",
            classes="glance",
        )
        self.buffers = Drawing("PostgreSQL's own buffers", id="buffers")
        yield self.table
        yield Horizontal(self.ratio, self.missed, id="detail")
        yield self.buffers

    async def load(self) -> None:
        with self.filling(self.table):
            rows = await self.pg.cache.stats(self._span)
            wanted = self.filter_text.casefold()
            self.table.show([row for row in rows if wanted in row.namespace.casefold()])
        async with self._one_at_a_time:
            await self._load_detail()
        with self.filling(self.buffers):
            self._show_usage(await self.pg.cache.usage())

    async def _load_detail(self) -> None:
        row = self._charted = self.table.current
        span = self._span
        namespace = row.namespace if row else None
        with self.filling(self.ratio, self.missed):
            periods = await self.pg.cache.history(span, namespace)
            samples = await self.pg.cache.missed(namespace)
            self.ratio.retitle(note=muted(namespace or "all namespaces"))
            self.ratio.show(functools.partial(_over_time, periods, span))
            self.missed.show(samples)

    def _show_usage(self, usage: Usage) -> None:
        full = usage.bytes >= 0.95 * usage.budget
        budget = f"{units.size(usage.bytes)} of {units.size(usage.budget)}" + (", full" if full else "")
        counts = f"last {units.age(self._span)} · {units.count(usage.entries)} entries · "
        self.table.retitle(note=[muted(counts), Span(budget, "warn" if full else "muted")])
        self._usages.append(usage)
        first = self._usages[0]
        lately = _buffer_ratio(usage.buffer_hits - first.buffer_hits, usage.buffer_reads - first.buffer_reads)
        overall = _buffer_ratio(usage.buffer_hits, usage.buffer_reads)
        line = [
            muted("hit ratio "),
            strong(lately),
            muted(" lately, "),
            overall,
            muted(" since its counters began"),
        ]
        self.buffers.retitle(note=muted("pages of this database, not the cache above"))
        self.buffers.show(lambda width, height: [line])

    def filter_changed(self) -> None:
        self.table.reset()

    @on(Table.Highlighted, "#namespaces")
    def _follow_cursor(self) -> None:
        self._catch_up()

    @work(group="detail", exit_on_error=False)
    async def _catch_up(self) -> None:
        async with self._one_at_a_time:
            if self.table.current is not self._charted:
                await self._load_detail()

    @on(Table.Opened, "#namespaces")
    def _browse(self) -> None:
        if row := self.table.current:
            self.console.go("Keys", row.namespace if row.is_catch_all else f"{row.namespace}:")

    @on(Table.Opened, "#missed")
    def _look_up_missed_key(self) -> None:
        if sample := self.missed.current:
            self.console.go("Keys", sample.key)

    def action_widen(self) -> None:
        self._span = _SPANS[(_SPANS.index(self._span) + 1) % len(_SPANS)]
        self.reload()


def _buffer_ratio(hits: int, reads: int) -> str:
    return f"{hits / (hits + reads):.1%}" if hits > 0 and reads >= 0 else "–"
