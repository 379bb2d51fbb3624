"""`pg.status()`: every primitive at a glance."""

from dataclasses import dataclass
from typing import TypeVar

from pgconsole.cache.api import Cache
from pgconsole.cache.figures import NamespaceStats
from pgconsole.db.api import Api, R, operation
from pgconsole.db.work import Steps, Work
from pgconsole.errors import PermissionDenied, ReadOnly
from pgconsole.jobs.api import Jobs
from pgconsole.jobs.queues import Queue, Queues
from pgconsole.jobs.records import RecentFailure
from pgconsole.jobs.stuck import Stuck
from pgconsole.jobs.workers import Worker, Workers
from pgconsole.limits.api import Limits
from pgconsole.limits.records import HotKey

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Status:
    queues: list[Queue]
    workers: list[Worker]
    stuck: list[Stuck]
    failures: list[RecentFailure]
    hot_keys: list[HotKey]
    """Busiest first."""
    cache: list[NamespaceStats]
    unavailable: dict[str, str]
    """The lists above that are empty because this role, or a standby, cannot read them, each with the reason."""


class Reporting(Api[R]):
    cache: Cache[R]

    @operation
    def status(self) -> Steps[Status]:
        """The counts are exact, and their cost does not grow with the number of jobs."""
        unavailable: dict[str, str] = {}

        def part(name: str, work: Work[list[T]]) -> Steps[list[T]]:
            try:
                return (yield from work)
            except (PermissionDenied, ReadOnly) as refusal:
                unavailable[name] = str(refusal)
                return []

        return Status(
            (yield from part("queues", Queues.list.work(self))),
            (yield from part("workers", Workers.list.work(self))),
            (yield from part("stuck", Jobs.stuck.work(self))),
            (yield from part("failures", Jobs.recent_failures.work(self))),
            (yield from part("hot_keys", Limits.top.work(self, 10))),
            (yield from part("cache", Cache.stats.work(self.cache))),
            unavailable,
        )
