"""Rates as people write them."""

import functools
import re
from dataclasses import dataclass

from pgconsole import units
from pgconsole.errors import InvalidInput

LARGEST_QUOTA = 1_000_000_000
_LONGEST_PERIOD = 366 * 86400
_NAMED_PERIODS = {
    "second": 1,
    "minute": 60,
    "hour": 3600,
    "day": 86400,
    "week": 7 * 86400,
    "month": 30 * 86400,
    "year": 365 * 86400,
}
_RATE = re.compile(
    r"(?P<quota>[0-9]{1,3}(?:[,_][0-9]{3})+|[0-9]+)(?P<thousands>k)? ?(?:r|req|requests?|hits?|calls?)? ?"
    r"(?:/|per |every |in |an? ) ?(?P<count>[0-9.]*) ?(?P<unit>[a-z].*)"
)


@dataclass(frozen=True, slots=True)
class Rate:
    quota: int
    period: float
    """Seconds."""

    def __post_init__(self) -> None:
        whole = type(self.quota) is int
        if not (whole and 1 <= self.quota <= LARGEST_QUOTA and 0.001 <= self.period <= _LONGEST_PERIOD):
            raise InvalidInput(
                f"a rate allows 1 to {LARGEST_QUOTA:,} hits in 1 ms to 366 days, "
                f"not {self.quota!r} in {self.period:g} seconds"
            )

    def __str__(self) -> str:
        named = (name for name, seconds in _NAMED_PERIODS.items() if seconds == self.period)
        return f"{self.quota}/{next(named, None) or units.duration(self.period)}"

    @property
    def interval(self) -> str:
        """The period as PostgreSQL reads it."""
        return f"{self.period:f} seconds"


def to_rate(rate: str | Rate) -> Rate:
    """Reads `100/minute`, `5 per 10s`, `1,000 requests an hour` or `10k/day`."""
    if isinstance(rate, Rate):
        return rate
    if isinstance(rate, str) and len(rate) <= 100 and (parsed := _parse(rate)):
        return parsed
    raise InvalidInput(f"{rate!r:.100} is not a rate; write it like 100/minute or 5 per 10s")


@functools.lru_cache(maxsize=1024)
def _parse(text: str) -> Rate | None:
    if not (written := _RATE.fullmatch(" ".join(text.lower().split()))):
        return None
    count, unit = written["count"] or "1", written["unit"]
    try:
        if seconds := _NAMED_PERIODS.get(unit.removesuffix("s")):
            period = float(count) * seconds
        else:
            period = units.parse_duration(count + unit)
    except ValueError:
        return None
    return Rate(int(written["quota"].replace(",", "")) * (1000 if written["thousands"] else 1), period)
