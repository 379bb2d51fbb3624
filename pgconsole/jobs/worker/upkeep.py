"""The chores that workers share, so that there is no other process to deploy: rescues, cron and the sweep."""

import math
import time
from collections.abc import Callable

from pgconsole import units
from pgconsole.db.database import Database
from pgconsole.db.upkeep import sweep_due
from pgconsole.db.work import Work
from pgconsole.jobs.worker import protocol
from pgconsole.jobs.worker.line import DATABASE_ERRORS, Line, log
from pgconsole.jobs.worker.options import Options
from pgconsole.jobs.worker.state import State

Cron = Callable[[], Work[float]]
"""Fires the schedules that are due, and gives the seconds until it should be called again."""
_BETWEEN_SWEEPS, _BETWEEN_BATCHES = 1.0, 0.05


class Upkeep:
    def __init__(self, database: Database, options: Options, state: State, cron: Cron | None) -> None:
        self._options, self._state, self._cron = options, state, cron
        self._line = Line(database, "upkeep", timeout=60)

    def before_a_burst(self) -> None:
        """A worker that stops when idle would be gone before the chores found it any work."""
        self._rescue(patient=False)
        self._fire_schedules()

    def run(self) -> None:
        chores: list[Callable[[], float]] = [self._rescue, self._fire_schedules, self._sweep]
        due = dict.fromkeys(chores, 0.0)
        while not self._state.over.wait(min(due.values()) - time.monotonic()):
            chore = min(due, key=due.__getitem__)
            try:
                wait = chore()
            except DATABASE_ERRORS as error:
                self._line.failed(error)
                wait = self._options.beat
            due[chore] = time.monotonic() + wait
        self._line.close()

    def _rescue(self, *, patient: bool = True) -> float:
        if rescued := self._line.run(protocol.rescue(patient=patient)):
            log.warning("rescued %s from a lost worker", units.plural(rescued, "job"))
        return self._options.beat

    def _fire_schedules(self) -> float:
        return self._line.run(self._cron()) if self._cron else math.inf

    def _sweep(self) -> float:
        more = self._line.run(sweep_due())
        self._line.worked()
        return _BETWEEN_BATCHES if more else _BETWEEN_SWEEPS
