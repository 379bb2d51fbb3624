"""Does an operation's work for a caller that blocks."""

import os
import queue
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from pgconsole.db.borrowed import run_borrowed
from pgconsole.db.housekeeper import Housekeeper
from pgconsole.db.link import Link
from pgconsole.db.pool import Pool
from pgconsole.db.work import Call, Committed, Merged, Pause, Session, Statement, Work, drive
from pgconsole.errors import Unavailable

T = TypeVar("T")
LONGEST_WAIT_FOR_CONNECTION = 30.0


def all_busy(size: int) -> Unavailable:
    return Unavailable(f"all {size} connections stayed busy; raise pool_size, or look for a slow statement")


class Runner:
    def __init__(self, pool: Pool, size: int, housekeeper: Housekeeper) -> None:
        self.pool = pool
        self.database = pool.database
        self.housekeeper = housekeeper
        self._size = size
        self._patience = self.database.timeout or LONGEST_WAIT_FOR_CONNECTION
        self._issue_permits()
        _runners.add(self)

    def _issue_permits(self) -> None:
        # A semaphore, at a tenth of the cost of threading's.
        self._permits: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(self._size):
            self._permits.put(None)

    def run(self, work: Work[T], link: Link | None = None) -> T:
        """Do the work on pooled connections, or all of it on `link`."""
        result: Any = None
        if isinstance(work, Statement):
            if work.conn is not None:
                self.housekeeper.start()
                result = run_borrowed(work)
            else:
                result = link.run(work) if link else self._on_pooled_link(Link.run, work)
        elif isinstance(work, Merged):
            result = self.run((work.alone or work.statement)([work.item]), link)[0]
        elif isinstance(work, Pause):
            time.sleep(work.seconds)
        elif isinstance(work, Call):
            result = work.function()
        elif isinstance(work, Session):
            result = self._run_session(work)
        elif not isinstance(work, Committed):
            result = drive(iter(work), lambda step: self.run(step, link))
        return result  # type: ignore[no-any-return]

    def _on_pooled_link(self, use: Callable[[Link, Any], T], work: Work[Any]) -> T:
        permits = self._permits
        try:
            permits.get(True, self._patience)
        except queue.Empty:
            raise all_busy(self._size) from None
        link = None
        try:
            link = self.pool.take_idle()
            if link is None:
                self.housekeeper.start()
                link = self.pool.open()
            return use(link, work)
        finally:
            if link:
                self.pool.give_back(link)
            permits.put(None)

    def _run_session(self, session: Session[T]) -> T:
        if not session.throwaway:
            return self._on_pooled_link(lambda link, _: self.run(session.work, link), session)
        link = self.pool.open()
        try:
            return self.run(session.work, link)
        finally:
            link.close()


_runners: weakref.WeakSet[Runner] = weakref.WeakSet()


def _reissue_permits() -> None:
    """Threads that held permits in the parent do not exist in the child."""
    for runner in _runners:
        runner._issue_permits()


os.register_at_fork(after_in_child=_reissue_permits)
