"""`pg.queues`."""

import builtins
from dataclasses import dataclass
from datetime import datetime

from pgconsole.db.api import Api, R, action, operation
from pgconsole.db.work import Statement, each, scalar
from pgconsole.units import Duration, to_seconds


@dataclass(frozen=True, slots=True)
class Queue:
    name: str
    scheduled: int
    ready: int
    running: int
    succeeded: int
    failed: int
    cancelled: int
    stuck: int
    oldest_ready_seconds: float | None
    paused: bool
    paused_tasks: list[str]
    limit: int | None
    slots: int
    """The concurrency of the live workers that serve it, which they may share with other queues."""
    in_per_second: float
    """Jobs enqueued or retried, as an average that fades over ten seconds."""
    out_per_second: float
    """Jobs that succeeded or failed for good, likewise."""
    depth_trend: list[int]
    """The ready count every ten seconds over the last five minutes, ending with now."""


@dataclass(frozen=True, slots=True)
class HistoryPoint:
    at: datetime
    """When the period began."""
    seconds: float
    """Its length."""
    depth: int
    """Jobs ready at its end."""
    enqueued: int
    succeeded: int
    failed: int
    """Jobs that failed for good."""
    retrying: int
    """Attempts that failed with more to come."""
    wait_p50: float | None
    """Seconds from due to started, from a sample of the jobs that finished in the period."""
    wait_p95: float | None
    run_p50: float | None
    run_p95: float | None


class Queues(Api[R]):
    """Operations that return a bool say whether anything changed."""

    @action("pause", count=int)
    def pause(self, queue: str | None = None, task: str | None = None) -> Statement[bool]:
        """Start no more jobs of a queue, of a task, or of a task in one queue. Running jobs carry on."""
        return Statement("SELECT pgconsole.pause($1::text, $2::text)", (queue, task), scalar)

    @action("resume", count=int)
    def resume(self, queue: str | None = None, task: str | None = None) -> Statement[bool]:
        return Statement("SELECT pgconsole.resume($1::text, $2::text)", (queue, task), scalar)

    @action("limit queue", count=int)
    def limit(self, queue: str, concurrency: int | None) -> Statement[bool]:
        """Cap how many of the queue's jobs run at once across all workers. None lifts the cap."""
        return Statement("SELECT pgconsole.limit_queue($1::text, $2::integer)", (queue, concurrency), scalar)

    @operation
    def history(
        self, seconds: Duration = 3600, points: int = 60, queue: str | None = None
    ) -> Statement[builtins.list[HistoryPoint]]:
        """Up to `points` equal periods that cover the last `seconds`, oldest first. The last is still under way.

        A period is a multiple of 2 s for up to 10 minutes, of 30 s for up to 2 hours, and of 10 minutes
        for up to 2 days.
        """
        sql = (
            "SELECT * FROM pgconsole.queue_history(make_interval(secs => $1::float8), $2::integer, $3::text)"
        )
        return Statement(sql, (to_seconds(seconds, "seconds"), points, queue), each(HistoryPoint))

    @operation
    def list(self) -> Statement[builtins.list[Queue]]:
        """By name. The counts are exact, and come from the ledger."""
        return Statement("SELECT * FROM pgconsole.queue_overview()", (), each(Queue))
