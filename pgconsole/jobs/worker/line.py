"""A worker's own connections. They reopen by themselves, and say so in the log once, not on every try."""

import dataclasses
import logging
from typing import TypeVar

import psycopg

from pgconsole.db.async_runner import AsyncRunner
from pgconsole.db.database import Database
from pgconsole.db.housekeeper import Housekeeper
from pgconsole.db.pool import Pool
from pgconsole.db.runner import Runner
from pgconsole.db.work import Work
from pgconsole.errors import Error

T = TypeVar("T")
log = logging.getLogger("pgconsole.worker")
DATABASE_ERRORS = (Error, psycopg.Error)


class Line:
    def __init__(self, database: Database, purpose: str, timeout: float) -> None:
        database = dataclasses.replace(database, timeout=timeout, actor=None)
        self._pool = Pool(database)
        self._runner = Runner(self._pool, 1, Housekeeper(database))
        self._async_runner = AsyncRunner(self._pool, 2, self._runner.housekeeper)
        self._purpose = purpose
        self._trouble: str | None = None

    def run(self, work: Work[T]) -> T:
        return self._runner.run(work)

    async def run_async(self, work: Work[T]) -> T:
        return await self._async_runner.run(work)

    def failed(self, error: Exception) -> None:
        # The connection may lead to a server that has since become a standby.
        self._pool.close()
        if str(error) != self._trouble:
            self._trouble = str(error)
            log.warning("%s failed and will be tried again: %s", self._purpose, error)

    def worked(self) -> None:
        if self._trouble:
            self._trouble = None
            log.info("%s works again", self._purpose)

    def close(self) -> None:
        self._pool.close()
