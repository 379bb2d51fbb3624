"""`pg.schedules`."""

import builtins
import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Protocol, Self, TypeVar

from pgconsole.db.api import Api, R, action, operation
from pgconsole.db.work import Statement, Steps, each, nothing, one, scalar
from pgconsole.errors import InvalidInput
from pgconsole.jobs.cron import next_time
from pgconsole.jobs.enqueue import encode_payload
from pgconsole.jobs.secrets import mask

log = logging.getLogger("pgconsole")

_LONGEST_SLEEP = 2.0
_NOW = Statement("SELECT clock_timestamp()", (), scalar)
_SCHEDULES = """
    SELECT name, cron, timezone, task, queue, payload, priority, overlap, declared, paused, due_at, last_at,
        last_job_id, pgconsole.seconds_between(statement_timestamp(), due_at),
        pgconsole.seconds_between(last_at, statement_timestamp())
    FROM pgconsole.schedules, LATERAL (SELECT CASE WHEN NOT paused THEN next_at END) due (due_at)
"""
_SET = """SELECT pgconsole.set_schedule($1::text, $2::text, $3::text, $4::jsonb, $5::text, $6::text, $7::integer,
    $8::boolean, $9::boolean, $10::timestamptz)"""
_COMING = """
    SELECT name, cron, timezone, next_at, declared, task, clock_timestamp() FROM pgconsole.schedules
    WHERE NOT paused AND (next_at IS NULL OR next_at < clock_timestamp() + make_interval(secs => $1::float8))
"""
_ADVANCE = "SELECT pgconsole.advance_schedule($1::text, $2::text, $3::text, $4::timestamptz, $5::timestamptz)"
# A minute's wait leaves it to any worker of another release that still declares it.
_RETIRE = """DELETE FROM pgconsole.schedules
    WHERE name = $1::text AND declared AND next_at < clock_timestamp() - interval '1 minute'"""


class _Named(Protocol):
    @property
    def name(self) -> str: ...


NamedTask = TypeVar("NamedTask", bound=_Named)


@dataclass(frozen=True, slots=True)
class Schedule:
    name: str
    cron: str
    timezone: str
    task: str
    queue: str | None
    """None is the task's own."""
    payload: dict[str, Any]
    priority: int | None
    overlap: bool
    declared: bool
    """It comes from the application's code."""
    paused: bool
    next_at: datetime | None
    last_at: datetime | None
    last_job_id: int | None
    seconds_until: float | None
    """Negative when it is overdue, which means that no worker is firing it."""
    seconds_since: float | None

    def masked(self) -> Self:
        return replace(self, payload=mask(self.payload))


@dataclass(frozen=True, slots=True)
class _Definition:
    name: str
    cron: str
    task: str
    payload: str
    timezone: str
    queue: str | None
    priority: int | None
    overlap: bool
    declared: bool

    def store(self) -> Steps[None]:
        due = next_time(self.cron, self.timezone, (yield from _NOW))
        fields = (self.name, self.cron, self.task, self.payload, self.timezone, self.queue, self.priority)
        yield Statement(_SET, (*fields, self.overlap, self.declared, due), nothing)


class Schedules(Api[R]):
    """Workers fire schedules. Times missed while none was running are made up for by one job."""

    def __init__(self, runner: R) -> None:
        super().__init__(runner)
        self._declared: dict[str, _Definition] = {}
        self._stored: builtins.set[str] = set()
        self._complaints: builtins.set[str] = set()

    def cron(
        self,
        cron: str,
        *,
        payload: dict[str, Any] | None = None,
        timezone: str = "UTC",
        name: str | None = None,
        queue: str | None = None,
        priority: int | None = None,
        overlap: bool = True,
    ) -> Callable[[NamedTask], NamedTask]:
        """Decorates a `@pg.task` with a schedule, named after it by default, which workers store as they start."""
        if not isinstance(cron, str):
            raise InvalidInput('give the times, as in @pg.schedules.cron("0 3 * * *")')
        if not isinstance(payload, dict | None):
            raise InvalidInput(f"the payload must be a JSON object, not {type(payload).__name__}")
        next_time(cron, timezone, datetime.now(UTC))
        encoded = encode_payload(payload)

        def declare(task: NamedTask) -> NamedTask:
            if not hasattr(task, "name"):
                raise InvalidInput("put @pg.schedules.cron above @pg.task")
            definition = _Definition(
                name or task.name, cron, task.name, encoded, timezone, queue, priority, overlap, True
            )
            if self._declared.setdefault(definition.name, definition) != definition:
                raise InvalidInput(f"two schedules are named {definition.name!r}; give one of them a name=")
            return task

        return declare

    @action("set schedule")
    def set(
        self,
        name: str,
        cron: str,
        task: str,
        payload: dict[str, Any] | None = None,
        *,
        timezone: str = "UTC",
        queue: str | None = None,
        priority: int | None = None,
        overlap: bool = True,
    ) -> Steps[Schedule]:
        """Create or replace a schedule. With `overlap=False` it adds no job while its last one is still live."""
        encoded = encode_payload(payload)
        yield from _Definition(name, cron, task, encoded, timezone, queue, priority, overlap, False).store()
        return (yield from Statement(_SCHEDULES + "WHERE name = $1::text", (name,), one(Schedule)))

    @action("pause schedule", count=int)
    def pause(self, name: str) -> Statement[bool]:
        """False if it was paused already."""
        return _pause(name, True)

    @action("resume schedule", count=int)
    def resume(self, name: str) -> Steps[bool]:
        """Carry on from now, without the times that passed meanwhile. False if it was not paused."""
        changed = yield from _pause(name, False)
        sql = """SELECT cron, timezone, clock_timestamp() FROM pgconsole.schedules
            WHERE name = $1::text AND next_at IS NULL"""
        for cron, timezone, now in (yield from Statement(sql, (name,), builtins.list)):
            yield _advance(name, cron, timezone, None, now)
        return changed

    @action("run schedule")
    def run_now(self, name: str) -> Statement[int]:
        """Enqueue its job, paused or not, and return the id. Its next time stays as it is."""
        return Statement("SELECT pgconsole.run_schedule($1::text)", (name,), scalar)

    @action("delete schedule")
    def delete(self, name: str) -> Statement[None]:
        """One that is declared in code returns when a worker next starts."""
        return Statement("SELECT pgconsole.delete_schedule($1::text)", (name,), nothing)

    @operation
    def tick(self, tasks: Collection[str] = ()) -> Steps[float]:
        """Fire what is due, for a worker that knows `tasks`. Returns the seconds until it should be called again."""
        for name in self._declared.keys() - self._stored:
            try:
                yield from self._declared[name].store()
            except InvalidInput as error:
                self._complain(f"schedule {name!r} cannot be stored: {error}")
            self._stored.add(name)
        sleep = _LONGEST_SLEEP
        for name, cron, timezone, due, declared, task, now in (
            yield from Statement(_COMING, (_LONGEST_SLEEP,), builtins.list)
        ):
            if declared and name not in self._declared:
                if task in tasks:
                    yield Statement(_RETIRE, (name,), nothing)
                continue
            try:
                if due is None or due <= now:
                    yield _advance(name, cron, timezone, due, now)
                    due = next_time(cron, timezone, now)
                sleep = min(sleep, (due - now).total_seconds())
            except InvalidInput as error:
                self._complain(f"schedule {name!r} cannot fire: {error}")
        return sleep

    def _complain(self, message: str) -> None:
        if message not in self._complaints:
            self._complaints.add(message)
            log.error("%s", message)

    @operation
    def list(self) -> Statement[builtins.list[Schedule]]:
        return Statement(_SCHEDULES + "ORDER BY name", (), each(Schedule))


def _pause(name: str, paused: bool) -> Statement[bool]:
    return Statement("SELECT pgconsole.pause_schedule($1::text, $2::boolean)", (name, paused), scalar)


def _advance(name: str, cron: str, timezone: str, due: datetime | None, now: datetime) -> Statement[None]:
    return Statement(_ADVANCE, (name, cron, timezone, due, next_time(cron, timezone, now)), nothing)
