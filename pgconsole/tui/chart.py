"""A bar chart over time, for a `Drawing`."""

import functools
import itertools
from collections.abc import Callable, Sequence

from pgconsole import units
from pgconsole.tui.text import Line, Span, Tone, bars, justify, muted

_AXIS_WIDTH = 7


def chart(
    values: Sequence[float | None],
    seconds: float,
    *,
    label: Callable[[float], str] = units.rate,
    tone: Tone = "accent",
    top: float | None = None,
) -> Callable[[int, int], list[Line]]:
    """`values` are evenly spaced over the last `seconds`, oldest first."""
    return functools.partial(_draw, values, seconds, label, tone, top)


def _draw(
    values: Sequence[float | None],
    seconds: float,
    label: Callable[[float], str],
    tone: Tone,
    top: float | None,
    width: int,
    height: int,
) -> list[Line]:
    room = max(width - _AXIS_WIDTH - 1, 1)
    columns = resample(values, room)
    top = top or max((value or 0 for value in columns), default=0)
    has_axis = height > 2
    rows = bars(columns, height - has_axis, top)
    scale = {len(rows) - 1: "0", 0: label(top) if top else ""}
    lines: list[Line] = [
        [muted(scale.get(index, "").rjust(_AXIS_WIDTH - 1)), Span(" │", "rule"), Span(row, tone)]
        for index, row in enumerate(rows)
    ]
    if has_axis:
        lines.append(
            [" " * (_AXIS_WIDTH + 1), justify(muted(f"{units.age(seconds)} ago"), muted("now"), room)]
        )
    return lines


def resample(values: Sequence[float | None], length: int) -> list[float | None]:
    """Stretch or squeeze to `length`, keeping peaks."""
    if not values:
        return [None] * length
    edges = [index * len(values) // length for index in range(length + 1)]
    groups = (values[start : max(end, start + 1)] for start, end in itertools.pairwise(edges))
    return [max((value for value in group if value is not None), default=None) for group in groups]
