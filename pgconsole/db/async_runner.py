"""Does an operation's work for a caller that awaits."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pgconsole.db.borrowed import run_borrowed_async
from pgconsole.db.housekeeper import Housekeeper
from pgconsole.db.link import Link
from pgconsole.db.merge import Merger
from pgconsole.db.pool import Pool
from pgconsole.db.runner import LONGEST_WAIT_FOR_CONNECTION, all_busy
from pgconsole.db.work import Call, Committed, Merged, Pause, Session, Statement, Steps, Work
from pgconsole.errors import InvalidInput, Timeout

T = TypeVar("T")


class _LoopState(threading.local):
    """What belongs to one event loop. Connections do not, so a client may outlive a loop or serve several."""

    loop: asyncio.AbstractEventLoop | None = None
    permits: asyncio.Semaphore
    merger: Merger


class AsyncRunner:
    def __init__(self, pool: Pool, size: int, housekeeper: Housekeeper) -> None:
        self.pool = pool
        self.database = pool.database
        self.housekeeper = housekeeper
        self._size = size
        self._patience = self.database.timeout or LONGEST_WAIT_FOR_CONNECTION
        self._state = _LoopState()

    async def run(self, work: Work[T], link: Link | None = None) -> T:
        """Do the work on pooled connections, or all of it on `link`."""
        result: Any = None
        if isinstance(work, Merged) and link:
            result = (await link.run_async((work.alone or work.statement)([work.item])))[0]
        elif isinstance(work, Merged):
            try:
                result = await self._for_this_loop().merger.submit(work)
            except (Timeout, InvalidInput):
                if work.alone is None:
                    raise
                result = (await self.run(work.alone([work.item])))[0]
        elif isinstance(work, Statement):
            if work.conn is not None:
                self.housekeeper.start()
                result = await run_borrowed_async(work)
            else:
                result = await (link.run_async(work) if link else self._on_pooled_link(Link.run_async, work))
        elif isinstance(work, Pause):
            await asyncio.sleep(work.seconds)
        elif isinstance(work, Call):
            result = work.function()
            if inspect.isawaitable(result):
                result = await result
        elif isinstance(work, Session):
            result = await self._run_session(work)
        elif not isinstance(work, Committed):
            result = await self._run_steps(iter(work), link)
        return result  # type: ignore[no-any-return]

    def _for_this_loop(self) -> _LoopState:
        state, loop = self._state, asyncio.get_running_loop()
        if state.loop is not loop:
            state.loop, state.permits, state.merger = loop, asyncio.Semaphore(self._size), Merger(self.run)
        return state

    async def _on_pooled_link(self, use: Callable[[Link, Any], Awaitable[T]], work: Work[Any]) -> T:
        permits = self._for_this_loop().permits
        try:
            await (
                asyncio.wait_for(permits.acquire(), self._patience) if permits.locked() else permits.acquire()
            )
        except TimeoutError:
            raise all_busy(self._size) from None
        link = None
        try:
            link = self.pool.take_idle()
            if link is None:
                self.housekeeper.start()
                link = await self.open_link()
            return await use(link, work)
        finally:
            if link:
                self.pool.give_back(link)
            permits.release()

    async def open_link(self) -> Link:
        """A connection of the caller's own, to be closed by the caller."""
        return await self.pool.open_async()

    async def _run_session(self, session: Session[T]) -> T:
        if not session.throwaway:
            return await self._on_pooled_link(lambda link, _: self.run(session.work, link), session)
        link = await self.open_link()
        try:
            return await self.run(session.work, link)
        finally:
            link.close()

    async def _run_steps(self, steps: Steps[T], link: Link | None) -> T:
        try:
            step = next(steps)
            while True:
                try:
                    result = await self.run(step, link)
                except GeneratorExit:
                    raise
                except BaseException as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(result)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
