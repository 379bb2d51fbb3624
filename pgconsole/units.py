"""Numbers and durations as people read and write them."""

import re
from datetime import timedelta
from itertools import pairwise

from pgconsole.errors import InvalidInput

Duration = float | timedelta
"""Seconds, or a timedelta."""

LONGEST_SECONDS = 100 * 365 * 86400

_SECONDS_PER = {
    name: seconds
    for seconds, names in {
        0.001: "ms millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}
_NUMBER = r"\d+(?:\.\d+)?|\.\d+"
_TERM = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")


def to_seconds(value: Duration, name: str) -> float:
    """Check a duration that a caller passed as `name`."""
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(seconds, int | float) or not 0 <= seconds <= LONGEST_SECONDS:
        raise InvalidInput(f"{name} must be seconds or a timedelta, from 0 to 100 years, not {value!r}")
    return seconds


def parse_duration(text: str) -> float:
    """Seconds in `90`, `1.5h`, `2 days` or `3m 20s`."""
    written = text.strip().lower()
    if re.fullmatch(_NUMBER, written):
        return float(written)
    terms = _TERM.findall(written)
    if not terms or _TERM.sub("", written) or any(unit not in _SECONDS_PER for _, unit in terms):
        raise InvalidInput(f"{text!r} is not a duration; write it like 30s, 5m, 1h 30m or 7d")
    return sum(float(number) * _SECONDS_PER[unit] for number, unit in terms)


def duration(seconds: float | None) -> str:
    """`840ms`, `4.2s`, `3m 20s`, `2d 4h`."""
    if seconds is None:
        return "–"
    seconds = max(seconds, 0)
    if 0 < seconds < 0.00995:
        return f"{seconds * 1000:.1f}ms"
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 9.95:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    whole = round(seconds)
    steps = ((365 * 86400, "y"), (86400, "d"), (3600, "h"), (60, "m"), (1, "s"))
    for (size, unit), (next_size, next_unit) in pairwise(steps):
        if whole >= size:
            rest = whole % size // next_size
            return f"{whole // size}{unit}" + (f" {rest}{next_unit}" if rest else "")
    return f"{whole}s"


def age(seconds: float | None) -> str:
    """A duration in whole seconds, for figures that tick on a screen."""
    return duration(None if seconds is None else int(seconds))


def _scaled(number: float, base: int, units: tuple[str, ...]) -> str:
    for unit in units[:-1]:
        if abs(number) < 999.5:
            return f"{number:.{1 if abs(number) < 99.95 else 0}f}".removesuffix(".0") + unit
        number /= base
    return f"{number:.0f}{units[-1]}"


def count(number: float | None) -> str:
    """`9,999`, `12.3k`, `1.2M`."""
    if number is None:
        return "–"
    return f"{number:,.0f}" if abs(number) < 10_000 else _scaled(number, 1000, ("", "k", "M", "B", "T"))


def rate(per_second: float) -> str:
    """Like `count`, with a decimal for small figures."""
    if 0 < per_second < 0.05:
        return "<0.1"
    return f"{per_second:.1f}" if 0 < per_second < 9.95 else count(per_second)


def size(octets: float | None) -> str:
    """`512 B`, `1.5 MB`, in PostgreSQL's units of 1,024."""
    return "–" if octets is None else _scaled(octets, 1024, (" B", " kB", " MB", " GB", " TB"))


def percent(ratio: float | None) -> str:
    return "–" if ratio is None else f"{ratio:.0%}"


def plural(number: int, noun: str, nouns: str | None = None) -> str:
    """`1 job`, `1,200 jobs`."""
    return f"{number:,} {noun if number == 1 else nouns or noun + 's'}"
