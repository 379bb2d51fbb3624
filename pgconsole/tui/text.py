"""Everything that the console draws is made of these spans. Nothing is ever parsed as markup."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal, NamedTuple, TypeAlias

from rich.cells import cell_len, chop_cells, set_cell_size

from pgconsole import printable

Tone: TypeAlias = Literal[
    "plain",
    "muted",
    "rule",
    "strong",
    "accent",
    "key",
    "good",
    "warn",
    "bad",
    "match",
    "view",
    "selected",
    "alarm",
]


class Span(NamedTuple):
    text: str
    tone: Tone = "plain"


Line: TypeAlias = str | Span | Sequence["Line"]
"""Any text at all: it is made printable on its way to the screen."""

_BARS = " ▁▂▃▄▅▆▇█"


def muted(text: object) -> Span:
    return Span(str(text), "muted")


def strong(text: object) -> Span:
    return Span(str(text), "strong")


def figure(text: str, tone: Tone = "plain") -> Span:
    """A number, quiet when it is nothing."""
    return Span(text, "muted" if text in ("0", "–", "0%") else tone)


def clock(at: datetime | None) -> str:
    """The time of day in UTC."""
    return "–" if at is None else f"{at:%H:%M:%S}"


def moment(at: datetime | None) -> str:
    return "–" if at is None else f"{at:%Y-%m-%d %H:%M:%S}"


def heading(text: str) -> Span:
    return Span(text.upper(), "accent")


def facts(*pairs: tuple[str, Line | None]) -> list[Line]:
    """Aligned `label  value` lines, leaving out those whose value is None."""
    known = [(label, value) for label, value in pairs if value is not None]
    width = max((len(label) for label, _ in known), default=0) + 2
    return [[muted(label.ljust(width)), value] for label, value in known]


def paragraph(text: object, tone: Tone = "plain") -> list[Line]:
    """Text with line breaks, cut where it is very long."""
    return [Span(line, tone) for line in printable.block(text).split("\n")]


def hints(*pairs: tuple[str, str]) -> list[Line]:
    """`r retry  c cancel`."""
    return [
        [Span(("  " if index else "") + key, "key"), muted(f" {verb}")]
        for index, (key, verb) in enumerate(pairs)
    ]


def sparkline(values: Sequence[float | None], top: float | None = None) -> str:
    """One character a value, from zero to `top` or to the largest. Never full height, so that rows stay apart."""
    top = top or max((value or 0 for value in values), default=0) or 1
    return "".join(
        " " if value is None else _BARS[1 + min(math.ceil(5 * max(value, 0) / top), 5)] for value in values
    )


def bars(values: Sequence[float | None], height: int, top: float | None = None) -> list[str]:
    """A sparkline `height` lines tall. Zero draws nothing."""
    top = top or max((value or 0 for value in values), default=0) or 1
    eighths = [max(round(8 * height * value / top), 1) if value else 0 for value in values]
    return [
        "".join(_BARS[min(max(level - 8 * row, 0), 8)] for level in eighths)
        for row in reversed(range(height))
    ]


def spans(line: Line) -> list[Span]:
    """Flat and printable."""
    if isinstance(line, Span):
        return [line if line.text.isprintable() else Span(printable.line(line.text, 50_000), line.tone)]
    if isinstance(line, str):
        return spans(Span(line))
    return [span for part in line for span in spans(part)]


def plain(line: Line) -> str:
    return "".join(span.text for span in spans(line))


def width_of(line: Sequence[Span]) -> int:
    return sum(cell_len(span.text) for span in line)


def fit(line: Sequence[Span], width: int, *, right: bool = False) -> list[Span]:
    """Exactly `width` cells: padded, or cut with an ellipsis."""
    spare = width - width_of(line)
    if spare >= 0:
        return [Span(" " * spare), *line] if right else [*line, Span(" " * spare)]
    fitted = []
    for span in line:
        if width <= 0:
            break
        length = cell_len(span.text)
        fitted.append(span if length < width else Span(set_cell_size(span.text, width - 1) + "…", span.tone))
        width -= length
    return fitted


def justify(left: Line, right: Line, width: int) -> list[Span]:
    """One at each end. The left gives way."""
    end = spans(right)
    return fit(spans(left), max(width - width_of(end), 0)) + end


def wrap(line: Line, width: int) -> Iterator[list[Span]]:
    """Break between words, keeping the first line's indentation."""
    flat = spans(line)
    if width_of(flat) <= width or width < 8:
        yield flat
        return
    indent = min(sum(1 for _ in itertools.takewhile(" ".__eq__, flat[0].text)), width // 2)
    row: list[Span] = []
    used = 0
    for span in flat:
        for word in re.findall(r"\S+|\s+", span.text):
            for piece in chop_cells(word, width - indent):
                length = cell_len(piece)
                if used + length > width:
                    yield row
                    row, used = [Span(" " * indent)], indent
                    if piece.isspace():
                        continue
                row.append(Span(piece, span.tone))
                used += length
    yield row
