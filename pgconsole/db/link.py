"""One connection, driven through libpq directly: a cursor would cost a third of a short call."""

import asyncio
import contextlib
import itertools
import select
import threading
import time
from collections.abc import Generator, Mapping, Sequence
from typing import Any, TypeVar

import psycopg
import psycopg.abc
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGresult

from pgconsole.db.failures import translate
from pgconsole.db.values import to_json
from pgconsole.db.work import Row, Statement, nothing, scalar
from pgconsole.errors import InvalidInput, Unavailable

T = TypeVar("T")
_Exchange = Generator[int, None, T]
"""Yields the poll events that it waits for."""

_READ, _READ_OR_WRITE = select.POLLIN, select.POLLIN | select.POLLOUT
_BINARY = int(Format.BINARY)
_FAILED, _SYNCED, _ROWS = map(int, (ExecStatus.FATAL_ERROR, ExecStatus.PIPELINE_SYNC, ExecStatus.TUPLES_OK))
_IDLE, _BUSY = int(TransactionStatus.IDLE), int(TransactionStatus.ACTIVE)
_AS_TEXT, _AS_BINARY = PyFormat.TEXT, PyFormat.BINARY
_MOST_PREPARED = 256
_ISOLATION = Statement(
    "SELECT pg_catalog.current_setting('default_transaction_isolation')", (), scalar, prepare=False
)
_SET_LOCALLY = b"SELECT pg_catalog.set_config(key, value, true) FROM pg_catalog.json_each_text($1::json)"


class Encoded(tuple[bytes | None, ...]):
    """A statement's parameters, each already in the binary form of its type. Not for `conn=`."""

    __slots__ = ()


class Link:
    """Serves one caller at a time, from any thread or event loop."""

    def __init__(self, connection: psycopg.Connection[Any], *, timeout: float | None = None) -> None:
        self.connection = connection
        self.timeout = timeout
        """Seconds to wait for an answer before giving the connection up."""
        self.direct = False
        """True once it is known that no pooler stands between, so that session state is ours."""
        self.standby = False
        self.settings: Mapping[str, str] = {}
        """Applied to every statement."""
        self._pgconn = connection.pgconn
        self._socket = connection.fileno()
        self._poller = select.poll()
        self._poller.register(self._socket, _READ)
        self._transformer = Transformer(connection)
        self._prepared: dict[str, bytes] = {}
        self._readers: dict[str, psycopg.abc.Transformer] = {}
        """By prepared statement, whose columns keep their types."""
        self._names = (b"pgconsole_%d" % number for number in itertools.count())
        self._abandoned = False
        self._lower_isolation = False

    @property
    def idle(self) -> bool:
        """Open, and outside a transaction."""
        return not self._abandoned and self._pgconn.transaction_status == _IDLE

    @property
    def hung_up(self) -> bool:
        """The server says nothing unasked to an idle connection, except goodbye."""
        return bool(self._poller.poll(0))

    def run(self, statement: Statement[T]) -> T:
        deadline = None if self.timeout is None else time.monotonic() + self.timeout
        try:
            for events in self._exchange(statement):
                if deadline is None and events == _READ:
                    self._poller.poll()
                else:
                    self._wait(events, deadline)
        except BaseException as error:
            raise self._after(error) from None
        return statement.decode(self._take_rows(statement))

    async def run_async(self, statement: Statement[T]) -> T:
        deadline = None if self.timeout is None else time.monotonic() + self.timeout
        try:
            for events in self._exchange(statement):
                if not await socket_ready(self._socket, _seconds_until(deadline), write=events != _READ):
                    raise self._no_answer()
        except BaseException as error:
            raise self._after(error) from None
        return statement.decode(self._take_rows(statement))

    def keep_to_read_committed(self) -> None:
        """Where the database's default is stricter, two calls on one row would fail instead of taking turns."""
        if self.run(_ISOLATION) == "read committed":
            return
        if self.direct:
            self.run(
                Statement("SET default_transaction_isolation = 'read committed'", (), nothing, prepare=False)
            )
        else:
            self._lower_isolation = True

    def close(self) -> None:
        if not self._abandoned:
            self.connection.close()

    def _wait(self, events: int, deadline: float | None) -> None:
        poller = self._poller
        if events != _READ:
            poller = select.poll()
            poller.register(self._socket, events)
        seconds = _seconds_until(deadline)
        if not poller.poll(None if seconds is None else seconds * 1000):
            raise self._no_answer()

    def _no_answer(self) -> Unavailable:
        return Unavailable(f"the database did not answer within {self.timeout:g} s")

    def _after(self, error: BaseException) -> BaseException:
        """Stop a statement that nobody waits for any more, and say what to raise."""
        if self._pgconn.transaction_status == _BUSY and not self._abandoned:
            self._abandoned = True
            # Not a daemon: after Ctrl-C the server must still hear of it.
            threading.Thread(target=self._cancel_and_close, name="pgconsole-cancel", daemon=False).start()
        if isinstance(error, UnicodeEncodeError):
            return InvalidInput(f"text holds a character that cannot be stored: {error}")
        return translate(error) if isinstance(error, psycopg.Error) else error

    def _cancel_and_close(self) -> None:
        with contextlib.suppress(psycopg.Error):
            self.connection.cancel_safe(timeout=2)
        self.connection.close()

    def _take_rows(self, statement: Statement[Any]) -> list[Row]:
        result = self._result
        del self._result
        if result.status != _ROWS:
            return []
        if statement.prepare and (reader := self._readers.get(statement.sql)):
            reader.set_pgresult(result, set_loaders=False)
        else:
            reader = self._transformer
            if statement.prepare and statement.sql in self._prepared:
                reader = self._readers[statement.sql] = Transformer(self.connection)
            reader.set_pgresult(result)
        rows: list[Row] = reader.load_rows(0, result.ntuples, tuple)
        reader.set_pgresult(None, set_loaders=False)
        return rows

    def _exchange(self, statement: Statement[Any]) -> _Exchange[None]:
        """Sends the statement, or gives the exchange that first has to prepare it."""
        pgconn, sql, params = self._pgconn, statement.sql, statement.params
        name = self._prepared.get(sql) if statement.prepare else None
        if name is None and statement.prepare and self.direct and len(self._prepared) < _MOST_PREPARED:
            return self._prepare_and_exchange(statement)
        values: Sequence[Any]
        formats: Sequence[int] | None
        if type(params) is Encoded:
            values, formats = params, [_BINARY] * len(params)
        else:
            wanted = [_AS_BINARY if type(param) is bytes else _AS_TEXT for param in params]
            values, formats = self._transformer.dump_sequence(params, wanted), self._transformer.formats
        # Not for unprepared statements: some of those, such as VACUUM, cannot share a transaction.
        lower_isolation = self._lower_isolation and statement.prepare and self.idle
        has_settings = self.settings or statement.settings
        pipelined = bool(has_settings or lower_isolation)
        if pipelined:
            # A pipeline is one transaction, so local settings reach the statement even through a pooler.
            settings = to_json({**(statement.settings or {}), **self.settings}, "settings")
            pgconn.enter_pipeline_mode()
            if lower_isolation:
                pgconn.send_query_params(b"SET transaction_isolation = 'read committed'", None)
            if has_settings:
                pgconn.send_query_params(_SET_LOCALLY, [settings.encode()])
        if name is None:
            pgconn.send_query_params(sql.encode(), values, None, formats, _BINARY)
        else:
            pgconn.send_query_prepared(name, values, formats, _BINARY)
        if pipelined:
            pgconn.pipeline_sync()
        return self._receive(pipelined)

    def _prepare_and_exchange(self, statement: Statement[Any]) -> _Exchange[None]:
        name = next(self._names)
        self._pgconn.send_prepare(name, statement.sql.encode())
        yield from self._receive(pipelined=False)
        self._prepared[statement.sql] = name
        yield from self._exchange(statement)

    def _receive(self, pipelined: bool) -> _Exchange[None]:
        """Keeps the last statement's result, or raises the first failure once the server has finished."""
        pgconn = self._pgconn
        while pgconn.flush():
            yield _READ_OR_WRITE
            pgconn.consume_input()
        last = failure = None
        while True:
            while pgconn.is_busy():
                yield _READ
                pgconn.consume_input()
            result = pgconn.get_result()
            if result is None:
                if not pipelined or pgconn.status:
                    break
            elif (status := result.status) == _SYNCED:
                pgconn.exit_pipeline_mode()
                break
            elif status == _FAILED:
                failure = failure or result
            else:
                last = result
        if failure is not None and failure.error_field(ord("C")):
            raise error_from_result(failure)
        if failure is not None or last is None:
            raise psycopg.OperationalError(pgconn.get_error_message())
        self._result: PGresult = last


def _seconds_until(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0)


async def socket_ready(socket: int, timeout: float | None, *, write: bool = False) -> bool:
    """Wait until the socket can be read (or written, if asked). False after `timeout`."""
    loop = asyncio.get_running_loop()
    outcome: asyncio.Future[bool] = loop.create_future()
    loop.add_reader(socket, _settle, outcome, True)
    if write:
        loop.add_writer(socket, _settle, outcome, True)
    timer = None if timeout is None else loop.call_later(timeout, _settle, outcome, False)
    try:
        return await outcome
    finally:
        loop.remove_reader(socket)
        if write:
            loop.remove_writer(socket)
        if timer:
            timer.cancel()


def _settle(outcome: asyncio.Future[bool], ready: bool) -> None:
    if not outcome.done():
        outcome.set_result(ready)
