"""LISTEN that outlives its connection."""

import asyncio
import functools
import select
import time
from collections.abc import Iterable
from dataclasses import dataclass

import psycopg
from psycopg import sql

from pgconsole.db.database import Database
from pgconsole.db.link import Link, socket_ready
from pgconsole.db.pool import close_unwanted
from pgconsole.db.work import Statement, nothing
from pgconsole.errors import Error

_RETRY_SECONDS = 1.0
# A pooler or a standby will not start to deliver soon, but a promotion changes that.
_RECHECK_SECONDS = 30.0


@dataclass(frozen=True, slots=True)
class Notification:
    channel: str
    payload: str


class Listener:
    """A doorbell: look at the tables each time `wait` returns, whether or not it rang.

    `wait` also returns as soon as listening starts or resumes, since anything may have been missed
    until then. It never raises for a lost connection. Where LISTEN cannot work, it only sleeps.
    """

    def __init__(self, database: Database, channels: Iterable[str]) -> None:
        self._database = database
        self._channels = tuple(channels)
        self._link: Link | None = None
        self._next_try = 0.0
        self.obstacle: str | None = "not connected yet"
        """Why nothing is being heard, or None while listening."""

    def wait(self, timeout: float) -> list[Notification]:
        if self._link:
            poller = select.poll()
            poller.register(self._link.connection.fileno(), select.POLLIN)
            return self._read() or (self._read() if self._link and poller.poll(timeout * 1000) else [])
        if time.monotonic() >= self._next_try:
            try:
                self._adopt(self._open())
            except (Error, psycopg.Error) as error:
                self._postpone(str(error), _RETRY_SECONDS)
        if not self._link:
            time.sleep(self._nap(timeout))
        return []

    async def wait_async(self, timeout: float) -> list[Notification]:
        if self._link:
            socket = self._link.connection.fileno()
            return self._read() or (
                self._read() if self._link and await socket_ready(socket, timeout) else []
            )
        if time.monotonic() >= self._next_try:
            opening = asyncio.get_running_loop().run_in_executor(None, self._open)
            try:
                self._adopt(await asyncio.shield(opening))
            except (Error, psycopg.Error) as error:
                self._postpone(str(error), _RETRY_SECONDS)
            except asyncio.CancelledError:
                opening.add_done_callback(close_unwanted)
                raise
        if not self._link:
            await asyncio.sleep(self._nap(timeout))
        return []

    def close(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()

    def _open(self) -> Link:
        link = self._database.open_link(direct=True, needs_schema=False)
        if link.direct and not link.standby:
            listen = functools.partial(Statement, params=(), decode=nothing, prepare=False)
            try:
                for channel in self._channels:
                    link.run(listen(sql.SQL("LISTEN {}").format(sql.Identifier(channel)).as_string()))
            except BaseException:
                link.close()
                raise
        return link

    def _adopt(self, link: Link) -> None:
        self._link, self.obstacle = link, None
        if link.standby:
            self._postpone("a standby cannot LISTEN", _RECHECK_SECONDS)
        elif not link.direct:
            self._postpone("a pooler cannot LISTEN; set PGCONSOLE_DIRECT_DSN", _RECHECK_SECONDS)

    def _postpone(self, obstacle: str, seconds: float) -> None:
        self.close()
        self.obstacle, self._next_try = obstacle, time.monotonic() + seconds

    def _nap(self, timeout: float) -> float:
        return max(min(timeout, self._next_try - time.monotonic()), 0)

    def _read(self) -> list[Notification]:
        assert self._link
        pgconn, heard = self._link.connection.pgconn, []
        try:
            pgconn.consume_input()
        except psycopg.OperationalError:
            self._postpone("lost the connection", 0)
            return []
        while note := pgconn.notifies():
            heard.append(Notification(note.relname.decode(), note.extra.decode()))
        return heard
