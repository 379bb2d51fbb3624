"""How the last hour or day went, from the stored roll-ups."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Grid

from pgconsole import units
from pgconsole.tui.chart import chart
from pgconsole.tui.pane import Pane
from pgconsole.tui.panel import Drawing
from pgconsole.tui.text import Line, Tone, muted

_SPANS = (3600, 86400, 600)
_POINTS = 72
_QUEUE = ("Ready jobs", "Finished/s", "Wait", "Run time", "Failed attempts/s")
_CACHE = ("Cache hit ratio",)
_LIMITER = ("Limiter hits/s", "Denials/s")


class Charts(Pane):
    """The last hour or day, to see when it began."""

    NAME = "Charts"
    REFRESH_SECONDS = 5.0
    FILTER_HINT = "a queue's name"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("w", "window", "window", tooltip="an hour, a day or ten minutes"),
        Binding("p", "percentile", "p50/p95", tooltip="draw the median or the 95th percentile"),
    ]
    SCOPED_CSS = False
    DEFAULT_CSS = """
    Charts Grid { grid-size: 2 4; grid-gutter: 0 2; }
    .-tall Charts Grid { grid-gutter: 1 2; }
    """
    can_focus = True

    def panels(self) -> ComposeResult:
        self._span, self._median = _SPANS[0], False
        self._drawings = {title: Drawing(title) for title in (*_QUEUE, *_CACHE, *_LIMITER)}
        yield Grid(*self._drawings.values())

    def focus_first(self) -> None:
        self.screen.set_focus(self, scroll_visible=False)

    def _plot(
        self,
        title: str,
        values: Sequence[float | None],
        label: Callable[[float], str] = units.rate,
        *,
        tone: Tone = "accent",
        top: float | None = None,
        note: Line = "",
    ) -> None:
        drawing = self._drawings[title]
        drawing.show(chart(values, self._span, label=label, tone=tone, top=top))
        drawing.retitle(note=note or _latest(values, label))

    async def load(self) -> None:
        panel = self._drawings.__getitem__
        with self.filling(*map(panel, _QUEUE)):
            await self._load_queue()
        with self.filling(*map(panel, _LIMITER)):
            minutes = await self.pg.limits.history(self._span // 60)
            self._plot("Limiter hits/s", [minute.hits / 60 for minute in minutes])
            self._plot("Denials/s", [minute.denied / 60 for minute in minutes], tone="warn")
        with self.filling(*map(panel, _CACHE)):
            periods = await self.pg.cache.history(self._span)
            self._plot("Cache hit ratio", [period.hit_ratio for period in periods], units.percent, top=1)

    async def _load_queue(self) -> None:
        points = await self.pg.queues.history(self._span, _POINTS, self.filter_text or None)
        # The last period is still under way, so its counts cover less time than the others'.
        so_far = min(max((self.console.now - points[-1].at).total_seconds(), 1), points[-1].seconds)
        periods = list(zip(points, [*(point.seconds for point in points[:-1]), so_far], strict=True))
        self._plot("Ready jobs", [point.depth for point in points], units.count)
        self._plot("Finished/s", [(point.succeeded + point.failed) / seconds for point, seconds in periods])
        self._plot(
            "Failed attempts/s", [(p.failed + p.retrying) / seconds for p, seconds in periods], tone="bad"
        )
        self._plot_times("Wait", [point.wait_p50 for point in points], [point.wait_p95 for point in points])
        self._plot_times("Run time", [point.run_p50 for point in points], [point.run_p95 for point in points])

    def _plot_times(self, title: str, p50: Sequence[float | None], p95: Sequence[float | None]) -> None:
        both = {"p95": p95, "p50": p50}
        drawn, other = ("p50", "p95") if self._median else ("p95", "p50")
        note = [
            muted(f"{drawn} "),
            _latest(both[drawn], units.duration),
            muted(f"  ({other} {_latest(both[other], units.duration)})"),
        ]
        self._plot(title, both[drawn], units.duration, note=note)

    def action_window(self) -> None:
        self._span = _SPANS[(_SPANS.index(self._span) + 1) % len(_SPANS)]
        self.reload()

    def action_percentile(self) -> None:
        self._median = not self._median
        self.reload()


def _latest(values: Sequence[float | None], label: Callable[[float], str]) -> str:
    """The last period may have begun too lately to hold anything."""
    return next((label(value) for value in reversed(values[-2:]) if value is not None), "–")
