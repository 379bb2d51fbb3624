"""`transactional=True`: the task's writes and the job's completion are one transaction."""

import asyncio
import contextlib
import random
import select
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import psycopg
from psycopg.rows import tuple_row

from pgconsole.db.borrowed import run_borrowed, run_borrowed_async
from pgconsole.db.database import Database
from pgconsole.errors import Unavailable
from pgconsole.jobs.context import Snooze
from pgconsole.jobs.worker import protocol
from pgconsole.jobs.worker.journal import label
from pgconsole.jobs.worker.line import log
from pgconsole.jobs.worker.run import Run
from pgconsole.jobs.worker.state import State

C = TypeVar("C", psycopg.Connection[Any], psycopg.AsyncConnection[Any])


class Transactions:
    """Opens one connection for each transactional job that runs at the same time, and keeps them."""

    def __init__(self, database: Database, state: State, lease: float) -> None:
        self._database, self._state, self._lease = database, state, lease
        self._idle: list[psycopg.Connection[Any]] = []
        self._idle_async: list[psycopg.AsyncConnection[Any]] = []

    def run(self, run: Run, call: Callable[[], Any]) -> None:
        with _snoozing_without_a_connection(run):
            connection = run.connection = _take(self._idle) or self._database.connect()
        try:
            with connection.transaction():
                run_borrowed(protocol.claim_transaction(self._state.id, run))
                run.returned(call())
                _require_current(run, run_borrowed(protocol.complete_in_transaction(run, self._lease)))
            _require_commit(run)
        finally:
            _give_back(self._idle, connection, run)

    async def run_async(self, run: Run, call: Callable[[], Any]) -> None:
        with _snoozing_without_a_connection(run):
            connection = run.connection = _take(self._idle_async) or await self._database.connect_async()
        try:
            async with connection.transaction():
                await run_borrowed_async(protocol.claim_transaction(self._state.id, run))
                run.returned(await call())
                completion = protocol.complete_in_transaction(run, self._lease)
                _require_current(run, await run_borrowed_async(completion))
            _require_commit(run)
        finally:
            _give_back(self._idle_async, connection, run)

    def close(self) -> None:
        for connection in (*self._idle, *self._idle_async):
            connection.pgconn.finish()


@contextlib.contextmanager
def _snoozing_without_a_connection(run: Run) -> Iterator[None]:
    """The task has not begun, so this costs no attempt."""
    try:
        yield
    except Unavailable as error:
        log.warning("%s has to wait: %s", label(run), error)
        raise Snooze(random.uniform(1, 2)) from None


def _require_current(run: Run, completed: bool) -> None:
    """Roll back the writes of a run that another has superseded."""
    if not completed:
        run.stop_reason, run.stop_noticed = "superseded", True
        raise asyncio.CancelledError
    run.committed = True


def _require_commit(run: Run) -> None:
    if not run.committed:  # The transaction block swallows psycopg.Rollback.
        raise RuntimeError("the task rolled back its transaction")


def _take(idle: list[C]) -> C | None:
    while True:
        try:
            connection = idle.pop()
        except IndexError:
            return None
        poller = select.poll()
        poller.register(connection.fileno(), select.POLLIN)
        if not poller.poll(0):  # A server only speaks unasked to say goodbye.
            return connection
        connection.pgconn.finish()


def _give_back(idle: list[C], connection: C, run: Run) -> None:
    run.connection = None
    if connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE:
        connection.row_factory = tuple_row
        idle.append(connection)
    else:
        connection.pgconn.finish()
