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
from pgconsole.db.work import Statement, Work, scalar, transaction
from pgconsole.errors import Error

T = TypeVar("T")
log = logging.getLogger("pgconsole.worker")
DATABASE_ERRORS = (Error, psycopg.Error)
_ISOLATION = Statement("SELECT pg_catalog.current_setting('default_transaction_isolation')", (), scalar)


class Line:
    def __init__(self, database: Database, purpose: str, timeout: float) -> None:
        database = dataclasses.replace(database, timeout=timeout, actor=None)
        self._pool = Pool(database)
        self._runner = Runner(self._pool, 1, Housekeeper(database))
        self._async_runner = AsyncRunner(self._pool, 2, self._runner.housekeeper)
        self._purpose = purpose
        self._isolation: str | None = None
        self._trouble: str | None = None

    def run(self, work: Work[T]) -> T:
        self._isolation = self._isolation or self._runner.run(_ISOLATION)
        return self._runner.run(self._read_committed(work))

    async def run_async(self, work: Work[T]) -> T:
        self._isolation = self._isolation or await self._async_runner.run(_ISOLATION)
        return await self._async_runner.run(self._read_committed(work))

    def _read_committed(self, work: Work[T]) -> Work[T]:
        """Under a stricter default, workers would fail each other's claims and miscount capped queues."""
        if self._isolation == "read committed":
            return work
        return transaction(work, "BEGIN ISOLATION LEVEL READ COMMITTED")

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
