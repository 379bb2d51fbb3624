"""The titled parts of a pane."""

import functools
from collections.abc import Callable, Sequence
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size

from pgconsole.tui.canvas import Canvas, Row
from pgconsole.tui.text import Line, Span, fit, muted, plain, spans, width_of, wrap


class Panel(Canvas):
    """A titled part of a pane. When its data cannot be had, it says why and the rest of the pane goes on."""

    DEFAULT_CSS = "Panel { width: 1fr; height: 1fr; }"
    FADES_WHEN_STALE = True

    def __init__(self, title: str = "", *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self._title = title
        self._note: Line = ""
        self._problem: str | None = None
        self._natural_height = 0

    def retitle(self, title: str | None = None, note: Line = "") -> None:
        """`note` follows the title, on the same line."""
        self._title, self._note = self._title if title is None else title, note
        self.redraw()

    def show_problem(self, problem: str | None) -> None:
        if problem != self._problem:
            self._problem = problem
            self.refresh(layout=True)
            self.redraw()

    def body(self, width: int, height: int) -> list[Row]:
        raise NotImplementedError

    def body_length(self, width: int) -> int:
        """The lines that the whole body would take."""
        raise NotImplementedError

    def position(self) -> str:
        """Where the view is in a body that does not fit."""
        return ""

    @property
    def body_height(self) -> int:
        return max(self.size.height - bool(self._title), 1)

    def rows(self, width: int, height: int) -> list[Row]:
        body = self._problem_rows(width) or self.body(width, height - bool(self._title))
        return [(self._title_line(width), False), *body] if self._title else body

    def _problem_rows(self, width: int) -> list[Row]:
        if self._problem is None:
            return []
        return [(line, False) for line in wrap([Span("  ! ", "warn"), muted(self._problem)], width)]

    def _title_line(self, width: int) -> list[Span]:
        title = Span(f" {self._title} ", "key" if self.has_focus else "strong")
        start = spans([Span("▸" if self.has_focus else "─", "key" if self.has_focus else "rule"), title])
        if plain(self._note):
            start += spans([self._note, " "])
        end = [muted(f" {position}")] if (position := self.position()) else []
        room = width - width_of(end)
        if width_of(start) > room:
            start = fit(start, room)
        return [*start, Span("─" * (room - width_of(start)), "rule"), *end]

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        self._natural_height = self._height_for(width)
        return self._natural_height

    def _height_for(self, width: int) -> int:
        return bool(self._title) + (len(self._problem_rows(width)) or self.body_length(width))

    def content_changed(self) -> None:
        height = self.styles.height
        if height and height.is_auto and self._height_for(self.size.width) != self._natural_height:
            self.refresh(layout=True)
        self.redraw()

    def on_focus(self) -> None:
        self.call_later(self.redraw)

    def on_blur(self) -> None:
        self.call_later(self.redraw)


class ScrollingPanel(Panel, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)", "down", show=False),
        Binding("up,k", "move(-1)", "up", show=False),
        Binding("pagedown,ctrl+f", "page(1)", "page down", show=False),
        Binding("pageup,ctrl+b", "page(-1)", "page up", show=False),
        Binding("home,g", "move(-1000000)", "top", show=False),
        Binding("end,G", "move(1000000)", "bottom", show=False),
    ]

    def action_move(self, lines: int) -> None:
        raise NotImplementedError

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(self.body_height - 2, 1))

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        event.stop()
        self.action_move(3)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        event.stop()
        self.action_move(-3)


def _wrap(line: Line, width: int) -> list[list[Span]]:
    return [[Span("  "), *row] for row in wrap(line, width - 2)]


# A long document's lines stay the same from one refresh to the next, while an age above them ticks.
_wrap_span = functools.lru_cache(8192)(_wrap)


class Reader(ScrollingPanel):
    """Lines of text, wrapped and scrolled: the detail of whatever is selected."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("y", "copy", "copy")]

    def __init__(
        self,
        title: str = "",
        lines: Sequence[Line] = (),
        *,
        id: str | None = None,
        classes: str | None = None,
    ) -> None:
        super().__init__(title, id=id, classes=classes)
        self._lines = lines
        self._subject: object = None
        self._wrapped: tuple[int, list[list[Span]]] | None = None
        self._top = 0

    def show(self, lines: Sequence[Line], subject: object = None) -> None:
        """Stays scrolled where it is for as long as `subject` is the same."""
        if subject != self._subject:
            self._subject, self._top = subject, 0
        elif lines == self._lines:
            return
        self._lines, self._wrapped = lines, None
        self.content_changed()

    def _wrap(self, width: int) -> list[list[Span]]:
        if self._wrapped is None or self._wrapped[0] != width:
            rows = (
                _wrap_span(line, width) if isinstance(line, Span) else _wrap(line, width)
                for line in self._lines
            )
            self._wrapped = width, [row for of_a_line in rows for row in of_a_line]
        return self._wrapped[1]

    def body_length(self, width: int) -> int:
        return len(self._wrap(width))

    def body(self, width: int, height: int) -> list[Row]:
        lines = self._wrap(width)
        self._top = max(min(self._top, len(lines) - height), 0)
        return [(line, False) for line in lines[self._top : self._top + height]]

    def position(self) -> str:
        below = self.body_length(self.size.width) - self._top - self.body_height
        return f"↓ {below} more" if below > 0 else ""

    def action_move(self, lines: int) -> None:
        self._top = max(self._top + lines, 0)
        self.redraw()

    def action_copy(self) -> None:
        self.app.copy_to_clipboard("\n".join(map(plain, self._lines)))


class Drawing(Panel):
    """Lines made to measure, such as a chart."""

    def __init__(self, title: str = "", *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(title, id=id, classes=classes)
        self._draw: Callable[[int, int], Sequence[Line]] = lambda width, height: ()

    def show(self, draw: Callable[[int, int], Sequence[Line]]) -> None:
        """`draw(width, height)` gives the lines. With `height: auto` it is offered one line."""
        self._draw = draw
        self.content_changed()

    def body_length(self, width: int) -> int:
        return len(self._draw(max(width - 2, 1), 1))

    def body(self, width: int, height: int) -> list[Row]:
        return [(spans(["  ", line]), False) for line in self._draw(max(width - 2, 1), max(height, 1))]
