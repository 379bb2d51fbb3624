"""A client's background chores, so that an application that runs no worker still tidies up after itself."""

import atexit
import contextlib
import logging
import os
import random
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import psycopg

from pgconsole.db.database import Database
from pgconsole.db.link import Link
from pgconsole.db.work import Statement, Step, Work, drive
from pgconsole.errors import Error

log = logging.getLogger("pgconsole")
_TICK_SECONDS = 0.5
_random = random.SystemRandom()  # The shared generator belongs to the application, which may have seeded it.


@dataclass(slots=True)
class _Chore:
    work: Callable[[], Work[Any] | None]
    every: float
    on_close: bool
    due: float


class Housekeeper:
    """One thread with one connection. Both start when first needed."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._chores: list[_Chore] = []
        self._reset()
        _housekeepers.add(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._stop: threading.Event | None = None
        self._link: Link | None = None

    def add(self, work: Callable[[], Work[Any] | None], every: float, *, on_close: bool = False) -> None:
        """Every so often, run the statements of `work()`, if any. A truthy result means: again, soon."""
        if not self._database.read_only:
            self._chores.append(_Chore(work, every, on_close, time.monotonic() + every))

    def start(self) -> None:
        if self._stop is None and self._chores:
            self._stop = threading.Event()
            arguments = (weakref.ref(self), self._stop)
            threading.Thread(target=_tick, args=arguments, name="pgconsole-housekeeper", daemon=True).start()

    def close(self) -> None:
        """Do the last chores. The next use of the client starts the thread again."""
        stop, self._stop = self._stop, None
        if stop is None:
            return
        stop.set()
        with self._lock:
            for chore in self._chores:
                if chore.on_close:
                    self._do(chore)
            self._drop_link()

    def _do_due_chores(self, stop: threading.Event) -> None:
        for chore in self._chores:
            with self._lock:
                if time.monotonic() >= chore.due and not stop.is_set():
                    again = self._do(chore)
                    # Jitter keeps a fleet that started together from arriving together.
                    chore.due = time.monotonic() + (0 if again else chore.every * _random.uniform(0.8, 1.2))

    def _do(self, chore: _Chore) -> bool:
        work = chore.work()
        if work is None:
            return False
        try:
            if self._link and (not self._link.idle or self._link.hung_up):
                self._drop_link()
            self._link = self._link or self._database.open_link()
            return bool(drive(iter(work), self._run))
        except (Error, psycopg.Error) as error:
            # The application's own calls report an absent database or a missing grant.
            log.debug("housekeeping failed: %s", error)
            return False

    def _run(self, step: Step[Any]) -> Any:
        assert self._link and isinstance(step, Statement)
        return self._link.run(step)

    def _drop_link(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()


def _tick(reference: weakref.ref[Housekeeper], stop: threading.Event) -> None:
    """Holds the housekeeper weakly, so that the thread ends with a client that was dropped unclosed."""
    while not stop.wait(_TICK_SECONDS) and (housekeeper := reference()):
        housekeeper._do_due_chores(stop)
        del housekeeper


_housekeepers: weakref.WeakSet[Housekeeper] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for housekeeper in list(_housekeepers):
        with contextlib.suppress(KeyboardInterrupt):
            housekeeper.close()


def _reset_all() -> None:
    for housekeeper in _housekeepers:
        housekeeper._reset()


os.register_at_fork(after_in_child=_reset_all)
