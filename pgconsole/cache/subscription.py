"""What `pg.subscribe` returns."""

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Self

from pgconsole.db.database import Database
from pgconsole.db.listen import Listener, Notification
from pgconsole.errors import InvalidInput, Unavailable
from pgconsole.units import Duration, to_seconds

_LONGEST_WAIT_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Message:
    channel: str
    payload: str
    missed: bool = False
    """Nobody sent this one: the connection is back, and whatever was published meanwhile is gone."""


class _Subscription:
    def __init__(self, database: Database, channels: tuple[str, ...]) -> None:
        if not channels or not all(map(_is_channel, channels)):
            raise InvalidInput("subscribe takes one or more channel names, each 1 to 63 bytes long")
        self._channels = tuple(dict.fromkeys(channels))
        self._listener = Listener(database, self._channels)
        self._messages: deque[Message] = deque()
        self._in_use = threading.Lock()
        self._started = self._closed = self._interrupted = False

    def close(self) -> None:
        """Stop listening, which ends a loop over the messages within a second, in any thread or task."""
        self._closed = True
        if self._in_use.acquire(blocking=False):  # Else whoever waits on the socket closes it.
            self._listener.close()
            self._in_use.release()

    @contextlib.contextmanager
    def _listening(self) -> Iterator[None]:
        if not self._in_use.acquire(blocking=False):
            raise InvalidInput("a subscription has one reader at a time; subscribe again for another")
        try:
            yield
        finally:
            self._in_use.release()
            if self._closed:
                self.close()

    def _confirm_start(self) -> None:
        if self._listener.obstacle:
            raise Unavailable(f"cannot subscribe: {self._listener.obstacle}")
        self._started = True

    def _keep(self, heard: list[Notification]) -> None:
        if self._interrupted and not self._listener.obstacle:
            self._messages.extend(Message(channel, "", missed=True) for channel in self._channels)
        self._interrupted = self._listener.obstacle is not None
        self._messages.extend(Message(note.channel, note.payload) for note in heard)

    def _waits(self, timeout: Duration | None) -> Iterator[float]:
        """How long to listen for next, until there is a message, the time is up or the subscription closed."""
        deadline = time.monotonic() + (math.inf if timeout is None else to_seconds(timeout, "timeout"))
        while not self._messages and not self._closed:
            left = max(deadline - time.monotonic(), 0)
            yield min(left, _LONGEST_WAIT_SECONDS)
            if not left:
                return

    def _next(self) -> Message | None:
        return self._messages.popleft() if self._messages else None


def _is_channel(name: object) -> bool:
    return isinstance(name, str) and name.isprintable() and 0 < len(name.encode()) <= 63


class Subscription(_Subscription):
    """Listens from the moment it is made."""

    def __init__(self, database: Database, channels: tuple[str, ...]) -> None:
        super().__init__(database, channels)
        self._listener.wait(0)
        self._confirm_start()

    def get(self, timeout: Duration | None = None) -> Message | None:
        """The next message, or None after `timeout`."""
        for seconds in self._waits(timeout):
            with self._listening():
                self._keep(self._listener.wait(seconds))
        return self._next()

    def __iter__(self) -> Iterator[Message]:
        return iter(self.get, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncSubscription(_Subscription):
    """Listens from `async with`, or else from the first wait for a message."""

    async def _start(self) -> None:
        if not self._started and not self._closed:
            await self._listener.wait_async(0)
            self._confirm_start()

    async def get(self, timeout: Duration | None = None) -> Message | None:
        """The next message, or None after `timeout`."""
        await self._start()
        for seconds in self._waits(timeout):
            with self._listening():
                self._keep(await self._listener.wait_async(seconds))
        return self._next()

    async def __aiter__(self) -> AsyncIterator[Message]:
        while message := await self.get():
            yield message

    async def __aenter__(self) -> Self:
        await self._start()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
