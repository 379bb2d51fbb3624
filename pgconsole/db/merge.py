"""Calls that arrive while a statement is in flight go out together as the next one: no timer, no added wait."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pgconsole.db.work import Merged, Statement

T = TypeVar("T")
_Build = Callable[[list[Any]], Statement[list[Any]]]
_Waiting = list[tuple[Any, asyncio.Future[Any]]]
_LARGEST_BATCH = 256


class Merger:
    def __init__(self, run: Callable[[Statement[list[Any]]], Awaitable[list[Any]]]) -> None:
        self._run = run
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[_Build, _Waiting] = {}
        self._senders: set[asyncio.Task[None]] = set()

    def submit(self, call: Merged[T]) -> asyncio.Future[T]:
        answer: asyncio.Future[T] = self._loop.create_future()
        waiting = self._waiting.get(call.statement)
        if waiting is None:
            waiting = self._waiting[call.statement] = []
            sender = self._loop.create_task(self._send_all(call.statement, waiting))
            self._senders.add(sender)
            sender.add_done_callback(self._senders.discard)
        waiting.append((call.item, answer))
        return answer

    async def _send_all(self, build: _Build, waiting: _Waiting) -> None:
        try:
            while waiting:
                batch = [call for call in waiting[:_LARGEST_BATCH] if not call[1].cancelled()]
                del waiting[:_LARGEST_BATCH]
                if batch:
                    await self._send(build, batch)
        finally:
            del self._waiting[build]
            for _, answer in waiting:
                answer.cancel()

    async def _send(self, build: _Build, batch: _Waiting) -> None:
        try:
            results = await self._run(build([item for item, _ in batch]))
            for (_, answer), result in zip(batch, results, strict=True):
                if not answer.done():
                    answer.set_result(result)
        except Exception as error:
            for _, answer in batch:
                if not answer.done():
                    answer.set_exception(error)
        except BaseException:
            for _, answer in batch:
                answer.cancel()
            raise
