"""A list of records whose cursor and marks follow the record, not the line."""

import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message

from pgconsole.tui.canvas import Row
from pgconsole.tui.panel import ScrollingPanel
from pgconsole.tui.text import Line, Span, fit, muted, plain, spans, width_of, wrap

T = TypeVar("T")
_GUTTER, _GAP = 2, 2
_REACTION_SECONDS = 0.7
_Cells = list[tuple[list[Span], int]]


@dataclass(frozen=True, slots=True)
class Column(Generic[T]):
    heading: str
    cell: Callable[[T], Line]
    right: bool = False
    """For numbers."""
    grow: bool = False
    """Takes as much of the spare width as it needs, and is the first to be cut."""
    widest: int = 32
    narrowest: int = 16
    """What a growing column keeps while others are left out."""
    drop: int = 0
    """Where the columns do not fit, the highest is left out first; 0 never is."""


class Table(ScrollingPanel, Generic[T]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "open", show=False),
        Binding("space", "mark", "mark"),
        Binding("y", "copy_row", "copy the row", show=False),
        Binding("Y", "copy_all", "copy the list", show=False),
        Binding("ctrl+s", "export", "export the list to a file", show=False),
    ]

    @dataclass
    class Event(Message):
        table: "Table[Any]"

        @property
        def control(self) -> "Table[Any]":
            return self.table

    class Highlighted(Event):
        """The cursor is on another record, or on none."""

    class Opened(Event):
        """Enter, or a double click."""

    class ExportRequested(Event):
        pass

    def __init__(
        self,
        title: str,
        columns: Sequence[Column[T]],
        key: Callable[[T], Hashable],
        *,
        empty: Line = "Nothing here.",
        markable: bool = False,
        follows_top: bool = False,
        id: str | None = None,
        classes: str | None = None,
    ) -> None:
        """`empty` says what to do next. With `follows_top`, a cursor on the first line stays there."""
        super().__init__(title, id=id, classes=classes)
        self.columns = columns
        self.empty = empty
        self.records: Sequence[T] = ()
        self._key = key
        self._markable = markable
        self._follows_top = follows_top
        self.stays_first = False
        """The cursor keeps to the first line, whatever arrives there, until the user moves it."""
        self._has_headings = any(column.heading for column in columns)
        self._loaded = False
        self._cells: dict[Hashable, tuple[T, _Cells]] = {}
        self._keys: list[Hashable] = []
        self._marks: set[Hashable] = set()
        self._natural_widths = [len(column.heading) for column in columns]
        self._index = self._top = 0
        self._displaced_at = float("-inf")

    @property
    def current(self) -> T | None:
        return self.records[self._index] if self.records else None

    @property
    def cursor(self) -> int:
        return self._index

    @property
    def just_displaced(self) -> bool:
        """The cursor's record vanished so lately that a key pressed now may have been meant for it."""
        return time.monotonic() - self._displaced_at < _REACTION_SECONDS

    @property
    def marked(self) -> list[T]:
        return [record for record, key in zip(self.records, self._keys, strict=True) if key in self._marks]

    @property
    def chosen(self) -> list[T]:
        """What an action applies to: the marked records, or else the one under the cursor."""
        return self.marked or list(self.records[self._index : self._index + 1])

    def show(self, records: Sequence[T]) -> None:
        if self._loaded and records == self.records:
            return
        previous = self._current_key()
        self._loaded, self.records = True, records
        self._keys = [self._key(record) for record in records]
        present = set(self._keys)
        self._cells = {key: entry for key, entry in self._cells.items() if key in present}
        self._marks &= present
        index = self._index
        on_top = not index and (self.stays_first or (self._follows_top and not self.has_focus))
        if previous in present and not on_top:
            index = self._keys.index(previous)
            # Keep the row on its line, unless that would hide what has just arrived above it.
            self._top += index - self._index if self._top else 0
        self._index = max(min(index, len(records) - 1), 0)
        self.content_changed()
        if self._current_key() != previous:
            if previous is not None:
                self._displaced_at = time.monotonic()
            self.post_message(self.Highlighted(self))

    def reset(self) -> None:
        """Start over, for a list that is about something else."""
        self.show(())
        self._loaded, self._displaced_at = False, float("-inf")
        self._natural_widths = [len(column.heading) for column in self.columns]
        self.redraw()

    def select(self, key: Hashable) -> None:
        if key in self._keys:
            self.action_move(self._keys.index(key) - self._index)

    def clear_marks(self) -> bool:
        had_marks, self._marks = bool(self._marks), set()
        self.redraw()
        return had_marks

    def _current_key(self) -> Hashable:
        return self._keys[self._index] if self._keys else None

    def _cells_of(self, index: int) -> _Cells:
        """Made only for rows that come into view, since a list may hold thousands."""
        key, record = self._keys[index], self.records[index]
        entry = self._cells.get(key)
        if entry is None or (entry[0] is not record and entry[0] != record):
            lines = (spans(column.cell(record)) for column in self.columns)
            entry = self._cells[key] = record, [(line, width_of(line)) for line in lines]
            # Columns only ever widen, so that they hold still while the figures change.
            self._natural_widths = [
                max(width, cell[1]) for width, cell in zip(self._natural_widths, entry[1], strict=True)
            ]
        return entry[1]

    def _widths(self, room: int) -> dict[int, int]:
        """By column number, for the columns that fit."""
        columns, natural = self.columns, self._natural_widths
        widths = {
            n: min(natural[n], column.narrowest if column.grow else column.widest)
            for n, column in enumerate(columns)
        }

        def spare() -> int:
            return room - _GUTTER - sum(widths.values()) - _GAP * (len(widths) - 1)

        for n in sorted(widths, key=lambda n: -columns[n].drop):
            if columns[n].drop and spare() < 0:
                del widths[n]
        while spare() < 0 and widths[widest := max(widths, key=widths.__getitem__)] > 4:
            widths[widest] -= 1
        growing = sorted((n for n in widths if columns[n].grow), key=natural.__getitem__)
        for left, n in zip(range(len(growing), 0, -1), growing, strict=True):
            share = max(spare(), 0) // left
            widths[n] += min(share, natural[n] - widths[n])
        return widths

    def _line(self, gutter: Span, cells: Sequence[list[Span]], widths: dict[int, int]) -> list[Span]:
        line = [gutter]
        for n, width in widths.items():
            line += [*fit(cells[n], width, right=self.columns[n].right), Span(" " * _GAP)]
        return line[:-1]

    def _empty_rows(self, width: int) -> list[Row]:
        message = (
            (muted(self.empty) if isinstance(self.empty, str) else self.empty) if self._loaded else muted("…")
        )
        return [(line, False) for line in wrap(["  ", message], width)]

    def body_length(self, width: int) -> int:
        return len(self.records) + self._has_headings if self.records else len(self._empty_rows(width))

    def body(self, width: int, height: int) -> list[Row]:
        if not self.records:
            return self._empty_rows(width)
        room = max(height - self._has_headings, 1)
        self._top = max(min(self._top, self._index, len(self.records) - room), self._index - room + 1, 0)
        in_view = {index: self._cells_of(index) for index in range(len(self.records))[self._top :][:room]}
        widths, rows = self._widths(width), []
        if self._has_headings:
            rows.append((self._line(Span("  "), [[muted(c.heading)] for c in self.columns], widths), False))
        for index, cells in in_view.items():
            here = (
                index == self._index and self.can_focus and (self.has_focus or not self.has_class("glance"))
            )
            gutter = Span(("›" if here else " ") + ("●" if self._keys[index] in self._marks else " "), "key")
            rows.append((self._line(gutter, [line for line, _ in cells], widths), here))
        return rows

    def position(self) -> str:
        if self.has_class("glance") and not self.has_focus:
            hidden = len(self.records) + self._has_headings - self.body_height
            return f"{hidden} more" if hidden > 0 and self.records and not self._follows_top else ""
        marked = f"{len(self._marks)} marked" if self._marks else ""
        overflows = len(self.records) + self._has_headings > self.body_height and self.records
        return f"{marked}  {self._index + 1}/{len(self.records)}".strip() if overflows else marked

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self._markable or action != "mark"

    def action_move(self, lines: int) -> None:
        self.stays_first = False
        index = max(min(self._index + lines, len(self.records) - 1), 0)
        if index != self._index:
            self._index = index
            self.redraw()
            self.post_message(self.Highlighted(self))

    def action_open(self) -> None:
        if self.records:
            self.post_message(self.Opened(self))

    def action_mark(self) -> None:
        if self.records:
            self._marks ^= {self._current_key()}
            self.action_move(1)
            self.redraw()

    def _copy(self, records: Sequence[T], *headings: str) -> None:
        lines = ("\t".join(plain(column.cell(record)) for column in self.columns) for record in records)
        self.app.copy_to_clipboard("\n".join([*headings, *lines]))

    def action_copy_row(self) -> None:
        self._copy(self.chosen)

    def action_copy_all(self) -> None:
        self._copy(self.records, "\t".join(column.heading for column in self.columns))

    def action_export(self) -> None:
        self.post_message(self.ExportRequested(self))

    def on_click(self, event: events.Click) -> None:
        line = event.y - bool(self._title) - self._has_headings
        if 0 <= line < len(self.records) - self._top:
            self.action_move(self._top + line - self._index)
            if event.chain == 2:
                self.action_open()
