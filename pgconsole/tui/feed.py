"""Follows the queue's events for as long as the console is open."""

import asyncio
import dataclasses
import itertools
from collections.abc import Callable

import psycopg

from pgconsole.client import AsyncClient
from pgconsole.db.failures import explain
from pgconsole.db.listen import Listener
from pgconsole.errors import Error, SchemaError, Unavailable
from pgconsole.jobs.feed import EVENTS_CHANNEL, Event, seconds_to_next_look

_KEPT = 300
_ROUTINE = frozenset({"enqueued", "ready", "scheduled", "started", "succeeded"})
# The busier the queue, the longer the feed rests between looks; a quiet one is followed at once.
_REST_PER_JOB = 0.001
_LONGEST_REST = 0.5


@dataclasses.dataclass(frozen=True, slots=True)
class Entry(Event):
    serial: int

    @property
    def routine(self) -> bool:
        return self.kind in _ROUTINE


class Feed:
    def __init__(self, pg: AsyncClient) -> None:
        self._pg = pg
        self._listener = Listener(pg.database, [EVENTS_CHANNEL])
        self._serials = itertools.count()
        self._cursor: str | None = None
        self._entries: dict[int, Entry] = {}
        self._this_second: dict[tuple[object, ...], int] = {}
        self.problem: str | None = None
        self.on_change: Callable[[], None] = lambda: None

    @property
    def obstacle(self) -> str | None:
        """Why events come by polling, or None while the database announces them."""
        return self._listener.obstacle

    @property
    def entries(self) -> list[Entry]:
        """Newest first."""
        return list(reversed(self._entries.values()))

    async def follow(self) -> None:
        quiet_looks = 0
        try:
            while True:
                rang = await self._listener.wait_async(seconds_to_next_look(quiet_looks))
                news = await self._look()
                quiet_looks = 0 if rang or news else quiet_looks + 1
                await asyncio.sleep(min(sum(event.count for event in news) * _REST_PER_JOB, _LONGEST_REST))
        finally:
            self._listener.close()

    async def _look(self) -> list[Event]:
        before, news = self.problem, []
        try:
            page = await self._pg.jobs.events(self._cursor, limit=_KEPT)
            self._cursor, self.problem, news = page.cursor, None, page.events
        except (Unavailable, SchemaError):
            pass  # The header reports it, and the cursor picks up what was missed.
        except (Error, psycopg.Error) as error:
            self.problem = explain(error)
        for event in news:
            self._add(event)
        self._trim()
        if news or self.problem != before:
            self.on_change()
        return news

    def _add(self, event: Event) -> None:
        """Like events of the same second share a line."""
        likeness = (event.at.replace(microsecond=0), event.kind, event.queue, event.task, event.detail)
        serial = self._this_second.setdefault(likeness, next(self._serials))
        count = event.count + (self._entries[serial].count if serial in self._entries else 0)
        self._entries[serial] = Entry(
            event.at, event.kind, count, event.queue, event.task, event.job_id, event.detail, serial
        )

    def _trim(self) -> None:
        """Routine events never push out the others."""
        if len(self._entries) > 2 * _KEPT:
            routine = [entry.serial for entry in self._entries.values() if entry.routine]
            notable = [entry.serial for entry in self._entries.values() if not entry.routine]
            for serial in routine[: -_KEPT // 2] + notable[:-_KEPT]:
                del self._entries[serial]
        if len(self._this_second) > 2 * _KEPT:
            self._this_second = dict(list(self._this_second.items())[-_KEPT:])
