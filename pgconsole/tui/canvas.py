"""A widget that draws lines of spans: only those in view, and only those that changed."""

import functools

from rich.color import Color
from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from pgconsole.tui.text import Span, Tone, fit
from pgconsole.tui.theme import PALETTES

Row = tuple[list[Span], bool]
"""A line, and whether the cursor is on it."""
_BLANK: Row = ([], False)
_SEEN_IN_SPACES = frozenset({"selected", "alarm", "match", "view"})


class Canvas(Widget):
    """Subclasses say what is in view with `rows`, and call `redraw` when that may have changed."""

    ALLOW_SELECT = False
    FADES_WHEN_STALE = False

    def __init__(self, *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self._drawn: list[Row] = []
        self._drawn_for = Size(0, 0)
        self._strips: dict[int, tuple[Row, tuple[object, ...], int, Strip]] = {}

    def rows(self, width: int, height: int) -> list[Row]:
        raise NotImplementedError

    def redraw(self) -> None:
        before, size = self._drawn, self.size
        if not size or size != self._drawn_for:
            self._drawn_for = Size(0, 0)
            self.refresh()
            return
        self._drawn = after = self.rows(*size)
        changed = [y for y in range(size.height) if before[y : y + 1] != after[y : y + 1]]
        if changed:
            self.refresh(*(Region(0, y, size.width, 1) for y in changed))

    def render_lines(self, crop: Region) -> list[Strip]:
        """In place of Textual's general renderer, which would cost as much again: a canvas has no border or padding."""
        size = self.size
        if size != self._drawn_for:
            self._drawn, self._drawn_for = self.rows(*size), size
        look = (
            self.app.theme,
            self.screen.has_class("stale") and self.FADES_WHEN_STALE,
            self.background_colors[1].rich_color,
            self.has_focus,
        )
        strips = []
        for y in crop.line_range:
            row = self._drawn[y] if y < len(self._drawn) else _BLANK
            known = self._strips.get(y)
            if known is None or known[:3] != (row, look, size.width):
                known = self._strips[y] = (row, look, size.width, _paint(row, size.width, *look))
            strips.append(known[3] if crop.width == size.width else known[3].crop(crop.x, crop.right))
        return strips


def _paint(row: Row, width: int, theme: str, stale: bool, background: Color, focused: bool) -> Strip:
    line, has_cursor = row
    styles = _styles(theme, stale, background, focused if has_cursor else None)
    runs: list[tuple[str, Tone]] = []
    for text, tone in fit(line, width):
        # Fewer segments are quicker to cut up and to send; spaces look the same in most tones.
        if runs and (
            runs[-1][1] == tone
            or (tone == "plain" and not text.strip() and runs[-1][1] not in _SEEN_IN_SPACES)
        ):
            runs[-1] = (runs[-1][0] + text, runs[-1][1])
        elif text:
            runs.append((text, tone))
    return Strip([Segment(text, styles[tone]) for text, tone in runs], width)


@functools.cache
def _styles(theme: str, stale: bool, background: Color, cursor_in_focus: bool | None) -> dict[str, Style]:
    palette = PALETTES[theme]
    base = Style(bgcolor=background)
    if cursor_in_focus is not None:
        base += palette.cursor if cursor_in_focus else palette.resting_cursor
    faded = palette.tones["muted"] + Style(dim=True)
    return {
        tone: base + (faded if stale and tone not in _SEEN_IN_SPACES else style)
        for tone, style in palette.tones.items()
    }
