"""Idle connections, kept for the next call.

psycopg's own pool would cost a quarter of a short call, and reports a refused connection only as a
timeout, long afterwards.
"""

import asyncio
import contextlib
import os
import threading
import weakref
from concurrent.futures import Future

from pgconsole.db.database import Database
from pgconsole.db.link import Link
from pgconsole.errors import Unavailable


class Pool:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._idle: list[Link] = []
        self._unclaimed: list[Future[Link]] = []
        """Attempts to connect whose caller stopped waiting."""
        _pools.add(self)

    def take_idle(self) -> Link | None:
        """The most recently used connection that is still good."""
        try:
            while (link := self._idle.pop()).hung_up:
                link.close()
        except IndexError:
            return None
        return link

    def give_back(self, link: Link) -> None:
        if link.idle:
            self._idle.append(link)
        else:
            link.close()

    def open(self) -> Link:
        """A new connection, within the client's timeout if it has one."""
        if self.database.timeout is None:
            return self._open_link()
        attempt = self._attempt()
        try:
            return attempt.result(self.database.timeout)
        except BaseException as error:
            raise self._give_up(attempt, error) from None

    async def open_async(self) -> Link:
        attempt = self._attempt()
        try:
            async with asyncio.timeout(self.database.timeout):
                return await asyncio.wrap_future(attempt)
        except BaseException as error:
            raise self._give_up(attempt, error) from None

    def close(self) -> None:
        while attempt := self._claim():
            attempt.add_done_callback(close_unwanted)
        while link := self.take_idle():
            link.close()

    def _open_link(self) -> Link:
        link = self.database.open_link()
        try:
            link.keep_to_read_committed()
        except BaseException:
            link.close()
            raise
        return link

    def _claim(self) -> Future[Link] | None:
        with contextlib.suppress(IndexError):
            return self._unclaimed.pop()
        return None

    def _attempt(self) -> Future[Link]:
        """In a thread, since a name lookup has no timeout, and libpq's own is at least two seconds.

        One that is under way is taken over, so that a silent server does not cost a thread for each call.
        """
        if attempt := self._claim():
            return attempt
        attempt = Future()
        attempt.set_running_or_notify_cancel()
        threading.Thread(target=self._connect, args=(attempt,), name="pgconsole-connect", daemon=True).start()
        return attempt

    def _connect(self, attempt: Future[Link]) -> None:
        try:
            attempt.set_result(self._open_link())
        except Exception as error:
            attempt.set_exception(error)

    def _give_up(self, attempt: Future[Link], error: BaseException) -> BaseException:
        """The attempt carries on, so that a later call finds a connection that was merely slow to open."""
        self._unclaimed.append(attempt)
        attempt.add_done_callback(self._keep_if_unclaimed)
        if type(error) is not TimeoutError:
            return error
        return Unavailable(f"cannot connect: no answer within {self.database.timeout:g} s")

    def _keep_if_unclaimed(self, attempt: Future[Link]) -> None:
        try:
            self._unclaimed.remove(attempt)
        except ValueError:
            return
        if attempt.exception() is None:
            self.give_back(attempt.result())


def close_unwanted(attempt: Future[Link] | asyncio.Future[Link]) -> None:
    """A thread cannot be stopped halfway through connecting, so close what it opens."""
    if not attempt.cancelled() and attempt.exception() is None:
        attempt.result().close()


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()
_inherited: list[Link] = []


def _forget_parents_connections() -> None:
    """The sockets are the parent's: a child must neither use them nor say goodbye on them."""
    for pool in _pools:
        _inherited.extend(pool._idle)
        pool._idle.clear()
        pool._unclaimed.clear()


os.register_at_fork(after_in_child=_forget_parents_connections)
