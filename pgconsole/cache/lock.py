"""A mutex across processes: a transaction-level advisory lock, held on a connection of its own."""

import math
import os
import time
from typing import Generic

from pgconsole.db.api import R
from pgconsole.db.async_runner import AsyncRunner
from pgconsole.db.link import Link
from pgconsole.db.runner import Runner
from pgconsole.db.work import Statement, Steps, nothing, scalar
from pgconsole.errors import Error, InvalidInput, Timeout, Unavailable

# A statement holds a snapshot while it waits, which holds vacuum back.
_LONGEST_WAIT_SECONDS = 10.0
# The holder is idle in its transaction on purpose. The keepalives free the lock of a host that vanished.
_STAY_CONNECTED = """
SELECT pg_catalog.set_config(name, value, true)
FROM (VALUES ('idle_in_transaction_session_timeout', '0'), ('transaction_timeout', '0'), ('statement_timeout', '0'),
    ('tcp_keepalives_idle', '15'), ('tcp_keepalives_interval', '5'), ('tcp_keepalives_count', '3')) wanted (name, value)
WHERE pg_catalog.current_setting(name, true) IS NOT NULL"""
_TAKE = "SELECT pgconsole.lock($1::text, make_interval(secs => $2::float8))"


def _command(sql: str) -> Statement[None]:
    return Statement(sql, (), nothing, prepare=False)


class Lock(Generic[R]):
    """Use `with` for a `Client` and `async with` for an `AsyncClient`. It is not reentrant."""

    def __init__(self, runner: R, name: str, timeout: float | None) -> None:
        if not isinstance(name, str):
            raise InvalidInput(f"a lock's name is text, not {type(name).__name__}")
        self._runner: R = runner
        self._name = name
        self._timeout = math.inf if timeout is None else timeout
        # More than one only where threads share this object and a holder's connection was lost.
        self._held: list[tuple[Link, int]] = []

    def __enter__(self: "Lock[Runner]") -> "Lock[Runner]":
        runner = self._runner
        if not isinstance(runner, Runner):
            raise InvalidInput("an AsyncClient's lock needs `async with`")
        link = runner.pool.take_idle() or runner.database.open_link()
        try:
            runner.run(self._acquire(link), link)
        except BaseException:
            runner.pool.give_back(link)
            raise
        return self

    def __exit__(self: "Lock[Runner]", failure: type[BaseException] | None, *_: object) -> None:
        link, process = self._held.pop(0)
        if process == os.getpid():  # A forked child leaves the lock to its parent.
            self._runner.run(self._release(link, quietly=failure is not None), link)

    async def __aenter__(self: "Lock[AsyncRunner]") -> "Lock[AsyncRunner]":
        runner = self._runner
        if not isinstance(runner, AsyncRunner):
            raise InvalidInput("a Client's lock needs a plain `with`")
        link = runner.pool.take_idle() or await runner.open_link()
        try:
            await runner.run(self._acquire(link), link)
        except BaseException:
            runner.pool.give_back(link)
            raise
        return self

    async def __aexit__(self: "Lock[AsyncRunner]", failure: type[BaseException] | None, *_: object) -> None:
        link, _process = self._held.pop(0)
        await self._runner.run(self._release(link, quietly=failure is not None), link)

    def check(self) -> None:
        """Raise `Unavailable` if the lock is known to be lost. Costs no round trip."""
        if not self._held or self._held[0][0].hung_up:
            raise self._lost()

    def _lost(self) -> Unavailable:
        return Unavailable(
            f"lock {self._name!r} was lost with its connection; another process may have taken it"
        )

    def _acquire(self, link: Link) -> Steps[None]:
        if link.standby:
            raise Error("a lock on a standby keeps nobody on the primary out; connect to the primary")
        self._runner.housekeeper.start()  # This may be the client's first connection.
        deadline = time.monotonic() + self._timeout
        longest = min(_LONGEST_WAIT_SECONDS, (link.timeout or math.inf) / 2)
        yield _command("BEGIN ISOLATION LEVEL READ COMMITTED")
        yield Statement(_STAY_CONNECTED, (), nothing)
        while True:
            wait = min(max(deadline - time.monotonic(), 0.0), longest)
            if (yield Statement(_TAKE, (self._name, wait), scalar)):
                break
            if time.monotonic() >= deadline:
                yield _command("ROLLBACK")
                raise Timeout(f"lock {self._name!r} was still held elsewhere after {self._timeout:g} s")
        # A query keeps its snapshot until the next statement, and this one takes none.
        yield _command("SET LOCAL lock_timeout = 0")
        self._held.append((link, os.getpid()))

    def _release(self, link: Link, *, quietly: bool) -> Steps[None]:
        try:
            yield _command("ROLLBACK")
        except Unavailable:
            if not quietly:  # Else the block's own error is the one to see.
                raise self._lost() from None
        finally:
            self._runner.pool.give_back(link)
