"""The lines above and below the pane: where you are, what just happened, and which keys work."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from textual import events
from textual.binding import Binding
from textual.screen import Screen

from pgconsole import units
from pgconsole.tui.canvas import Canvas, Row
from pgconsole.tui.text import Line, Span, clock, hints, justify, muted, spans, strong, width_of

if TYPE_CHECKING:
    from pgconsole.tui.app import Console


class _Chrome(Canvas):
    @property
    def console(self) -> "Console":
        return cast("Console", self.app)


class Header(_Chrome):
    def rows(self, width: int, height: int) -> list[Row]:
        console = self.console
        place: list[Line] = [Span(" pgconsole  ", "key"), strong(console.place), muted(f"  {console.role}  ")]
        if console.read_only:
            place.append(Span("standby, read-only" if console.standby else "read-only", "warn"))
        state = [self._state(), muted(f"  {clock(console.now)} UTC ")]
        return [(justify(place, state, width), False), (spans([" ", *self._tabs()]), False)]

    def _state(self) -> Line:
        console = self.console
        if console.outage:
            return Span(f" STALE {units.age(console.seconds_since_contact)} ", "alarm")
        if (
            console.pane
            and (since := console.pane.loading_since)
            and (waited := time.monotonic() - since) > 2
        ):
            return Span(f"◌ WAITING {units.age(waited)}", "warn")
        if console.pane and (since := console.pane.resting_since):
            return Span(f"◌ SLOW, {units.age(time.monotonic() - since)} old", "warn")
        return Span("○ POLLING", "warn") if console.feed.obstacle else Span("● LIVE", "good")

    def _tabs(self) -> Iterator[list[Span]]:
        for number, (name, panes) in enumerate(self.console.tabs.items(), 1):
            if type(self.console.pane) in panes:
                yield [Span(f" {number} {name} ", "selected")]
            else:
                yield [Span(f" {number}", "key"), muted(f" {name} ")]

    def on_click(self, event: events.Click) -> None:
        right = 1
        for number, tab in enumerate(self._tabs(), 1):
            right += width_of(tab)
            if event.y == 1 and event.x < right:
                self.console.action_tab(number)
                return


class Subheader(_Chrome):
    """The views of this tab; during an outage, what is wrong."""

    def rows(self, width: int, height: int) -> list[Row]:
        console = self.console
        if console.outage:
            return [(spans(Span(f" Retrying: {console.outage}".ljust(width), "alarm")), False)]
        if len(console.siblings) < 2:
            return []
        views = [
            ["   ", Span(pane.NAME, "view" if pane is type(console.pane) else "muted")]
            for pane in console.siblings
        ]
        return [(justify(views, [hints(("[ ]", "switch view")), " "], width), False)]

    def on_click(self, event: events.Click) -> None:
        right = 0
        for pane in self.console.siblings:
            right += len(pane.NAME) + 3
            if event.x < right:
                self.console.show_pane(pane)
                return


class Footer(_Chrome):
    """The keys that work right now, as many as fit."""

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.redraw())

    def rows(self, width: int, height: int) -> list[Row]:
        working = [(key, binding.description) for key, binding, _ in keys(self.screen) if binding.show]
        always = [pair for pair in working if pair[0] in ("?", "q")]
        shown = [pair for pair in working if pair not in always]
        if not always:  # A text box has the keyboard.
            always = [("esc", "leave the box")]
        end = spans([hints(*always), " "])
        while shown and width_of(spans(hints(*shown))) + width_of(end) + 3 > width:
            shown.pop()
        return [(justify([" ", hints(*shown)], end, width), False)]


def keys(screen: Screen[object]) -> list[tuple[str, Binding, object]]:
    """Each action that works now, the pane's first: its key as people write it, its binding and its owner."""
    found: dict[tuple[object, str], tuple[str, Binding, object]] = {}
    for owner, binding, enabled, _ in screen.active_bindings.values():
        if enabled and binding.description:
            written = binding.key_display or (
                binding.key if "+" in binding.key else screen.app.get_key_display(binding)
            )
            found.setdefault((owner, binding.action), (written.replace("⏎", "enter"), binding, owner))
    return sorted(found.values(), key=lambda entry: entry[2] is screen.focused)
