"""The two clients. They hold the same operations, and differ only in how they wait."""

import asyncio
import os
from collections.abc import Callable
from typing import Self

from pgconsole.cache.api import Cache
from pgconsole.cache.coordination import Coordination
from pgconsole.cache.views import Views
from pgconsole.db import upkeep
from pgconsole.db.api import R, action, operation
from pgconsole.db.async_runner import AsyncRunner
from pgconsole.db.database import Database
from pgconsole.db.housekeeper import Housekeeper
from pgconsole.db.pool import Pool
from pgconsole.db.runner import Runner
from pgconsole.db.work import Statement, Steps, scalar
from pgconsole.errors import InvalidInput
from pgconsole.health.api import Health
from pgconsole.jobs.api import Jobs
from pgconsole.jobs.queues import Queues
from pgconsole.jobs.schedules import Schedules
from pgconsole.jobs.tasks import TaskRegistry
from pgconsole.jobs.workers import Workers
from pgconsole.limits.api import Limits
from pgconsole.plans.api import Plans
from pgconsole.search.api import Search
from pgconsole.status import Reporting

_SWEEP_CHECK_SECONDS = 5.0


class _Client(TaskRegistry[R], Coordination[R], Reporting[R]):
    _runner_type: Callable[[Pool, int, Housekeeper], R]

    def __init__(
        self,
        dsn: str | None = None,
        *,
        direct_dsn: str | None = None,
        pool_size: int = 10,
        timeout: float | None = None,
        read_only: bool = False,
        sweep: bool = True,
        actor: str | None = None,
    ) -> None:
        """Connects on first use.

        Args:
            dsn: Else PGCONSOLE_DSN, else libpq's own variables and files.
            direct_dsn: The same database without the pooler, for LISTEN. Else, when `dsn` is not
                given either, PGCONSOLE_DIRECT_DSN.
            pool_size: The most connections that calls use at once.
            timeout: Seconds to wait for any one answer before raising `Unavailable`.
            read_only: Have the database refuse every change.
            sweep: Take turns with other processes at the sweep, in a background thread.
            actor: Record this client's changes in the audit log under this name.
        """
        if pool_size < 1:
            raise InvalidInput(f"pool_size must be at least 1, not {pool_size}")
        named_dsn = os.environ.get("PGCONSOLE_DSN", "")
        if direct_dsn is None and dsn in (None, named_dsn):
            direct_dsn = os.environ.get("PGCONSOLE_DIRECT_DSN")
        self.database = Database(named_dsn if dsn is None else dsn, direct_dsn, read_only, timeout, actor)
        housekeeper = Housekeeper(self.database)
        if sweep:
            housekeeper.add(upkeep.sweep_due, _SWEEP_CHECK_SECONDS)
        runner = self._runner_type(Pool(self.database), pool_size, housekeeper)
        super().__init__(runner)
        self.jobs: Jobs[R] = Jobs(runner)
        self.queues: Queues[R] = Queues(runner)
        self.schedules: Schedules[R] = Schedules(runner)
        self.workers: Workers[R] = Workers(runner)
        self.limits: Limits[R] = Limits(runner)
        self.cache: Cache[R] = Cache(runner)
        self.views: Views[R] = Views(runner)
        self.search: Search[R] = Search(runner)
        self.plans: Plans[R] = Plans(runner)
        self.health: Health[R] = Health(runner)

    @action("sweep", count=lambda counts: sum(counts.values()))
    def sweep(self) -> Steps[dict[str, int]]:
        """Do every primitive's upkeep now, and say how much of each kind there was."""
        return upkeep.sweep()

    @operation
    def settings(self) -> Statement[list[upkeep.Setting]]:
        return upkeep.settings()

    @action("configure")
    def configure(self, name: str, to: str) -> Statement[str]:
        """Change a setting for every process that uses this database. Returns the value as stored."""
        return Statement("SELECT pgconsole.configure($1::text, $2::text)", (name, to), scalar)

    def _close(self) -> None:
        self.runner.housekeeper.close()
        self.runner.pool.close()


class Client(_Client[Runner]):
    """Safe to share between threads, and to create before a fork."""

    _runner_type = Runner

    def close(self) -> None:
        """Write out pending statistics and close the connections. A later call opens new ones."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Client[AsyncRunner]):
    """`Client`, awaited."""

    _runner_type = AsyncRunner

    async def close(self) -> None:
        """Write out pending statistics and close the connections. A later call opens new ones."""
        await asyncio.to_thread(self._close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
