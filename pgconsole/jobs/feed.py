"""The live feed of what happens to jobs and workers."""

from dataclasses import dataclass
from datetime import datetime

from pgconsole.db.work import Row, Statement
from pgconsole.errors import InvalidInput
from pgconsole.jobs.secrets import mask_column

EVENTS_CHANNEL = "pgconsole_events"
"""The doorbell. It rings at most every 40 ms, so follow it with `seconds_to_next_look`."""

KINDS = (
    *("enqueued", "started", "succeeded", "failed", "retrying", "retried", "cancelled", "deleted"),
    *("ready", "scheduled"),  # A job came due, snoozed or was released.
    *("joined", "draining", "stopped", "lost"),  # A worker.
)

_LOOKS_AFTER_NEWS = (0.05, 0.1, 0.25)
_LONGEST_PAGE = 10_000


@dataclass(frozen=True, slots=True)
class Event:
    at: datetime
    kind: str
    """One of `KINDS`."""
    count: int
    queue: str | None
    task: str | None
    job_id: int | None
    """One of the jobs."""
    detail: str | None
    """The error, or the worker's name."""


@dataclass(frozen=True, slots=True)
class EventPage:
    events: list[Event]
    """Oldest first."""
    cursor: str


def seconds_to_next_look(quiet_looks: int) -> float:
    """How long to wait for the doorbell, after this many looks in a row with no bell and no news."""
    return _LOOKS_AFTER_NEWS[quiet_looks] if quiet_looks < len(_LOOKS_AFTER_NEWS) else 1.0


def read_feed(cursor: str | None, limit: int) -> Statement[EventPage]:
    if not 1 <= limit <= _LONGEST_PAGE:
        raise InvalidInput(f"a page holds from 1 to {_LONGEST_PAGE:,} events, not {limit}")
    return Statement("SELECT * FROM pgconsole.job_feed($1::text, $2::integer)", (cursor, limit), _page)


def _page(rows: list[Row]) -> EventPage:
    return EventPage([Event(*row[1:]) for row in mask_column(rows, 7) if row[1]], cursor=rows[0][0])
