"""Adding jobs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from pgconsole import units
from pgconsole.db.api import Api, R, action
from pgconsole.db.values import from_json, to_json
from pgconsole.db.work import Statement, scalar
from pgconsole.errors import InvalidInput
from pgconsole.units import Duration, to_seconds

if TYPE_CHECKING:
    from pgconsole.jobs.tasks import Task

LARGEST_PAYLOAD = 4 * 2**20
_LARGEST_BATCH = 32 * 2**20
# However short they are, PostgreSQL needs about 800 bytes to parse each payload and 130 for each value.
_MOST_JOBS, _MOST_VALUES = 1_000_000, 3_000_000
_OPTIONS = """$3::text, $4::integer, pg_catalog.make_interval(secs => $5::float8), $6::timestamptz, $7::integer,
    pg_catalog.make_interval(secs => $8::float8)"""
_ENQUEUE = f"SELECT pgconsole.enqueue($1::text, $2::jsonb, {_OPTIONS}, $9::text)"
_ENQUEUE_MANY = f"SELECT pgconsole.enqueue_many($1::text, $2::jsonb, {_OPTIONS}, $9::text[])"


class JobOptions(TypedDict, total=False):
    """What is left out, or None, comes from the task's declaration."""

    queue: str | None
    priority: int | None
    """Higher runs first."""
    delay: Duration | None
    run_at: datetime | None
    max_attempts: int | None
    timeout: Duration | None
    conn: object
    """The caller's own connection: the job exists only if its transaction commits."""


@dataclass(frozen=True, slots=True)
class Defaults:
    """What a task declares for its jobs."""

    queue: str | None = None
    priority: int | None = None
    max_attempts: int | None = None
    timeout: float | None = None


_UNDECLARED = Defaults()
_OPTION_NAMES = JobOptions.__optional_keys__


def encode_payload(payload: object) -> str:
    """JSON text for a job's payload. The database checks its shape."""
    return within(LARGEST_PAYLOAD, to_json({} if payload is None else payload, "the payload"), "the payload")


def read_payload(text: str, name: str = "the payload") -> dict[str, Any]:
    """A payload as a person typed it."""
    payload = from_json(text, name, exact=True)
    if not isinstance(payload, dict):
        raise InvalidInput(f'{name} must be a JSON object, such as {{"to": "a@example.com"}}')
    return payload


def _encode_batch(payloads: list[Mapping[str, Any]]) -> str:
    batch = within(_LARGEST_BATCH, to_json(payloads, "a payload"), "this batch of payloads")
    if len(payloads) > _MOST_JOBS or batch.count(",") >= _MOST_VALUES:
        raise InvalidInput(
            f"one call takes up to {_MOST_JOBS:,} jobs and {_MOST_VALUES:,} JSON values; send them in parts"
        )
    return batch


def within(limit: int, text: str, name: str) -> str:
    if len(text) > limit:
        raise InvalidInput(f"{name} is {units.size(len(text))}, over the limit of {units.size(limit)}")
    return text


class Enqueueing(Api[R]):
    """Adding jobs."""

    def __init__(self, runner: R) -> None:
        super().__init__(runner)
        self.declared: dict[str, Task[R, ..., Any]] = {}
        """The tasks of `@pg.task`, by name."""

    @action("enqueue job")
    def enqueue(
        self,
        task: str,
        payload: Mapping[str, Any] | None = None,
        *,
        unique_key: str | None = None,
        **options: Unpack[JobOptions],
    ) -> Statement[int]:
        """Add a job and return its id.

        While a job of this task with the same `unique_key` is scheduled, ready or running, add nothing
        and return that job's id.
        """
        params = (task, encode_payload(payload), *self._settle(task, options), unique_key)
        return Statement(_ENQUEUE, params, scalar, options.get("conn"))

    @action("enqueue jobs", count=len)
    def enqueue_many(
        self,
        task: str,
        payloads: Iterable[Mapping[str, Any]],
        *,
        unique_keys: Sequence[str | None] | None = None,
        **options: Unpack[JobOptions],
    ) -> Statement[list[int]]:
        """Add a job for each payload, all or none, and return their ids in the same order."""
        if isinstance(payloads, Mapping | str) or isinstance(unique_keys, str):
            raise InvalidInput("enqueue_many takes a list of payloads, and a list of unique_keys if any")
        batch = _encode_batch(list(payloads))
        keys = None if unique_keys is None else list(unique_keys)
        return Statement(
            _ENQUEUE_MANY, (task, batch, *self._settle(task, options), keys), scalar, options.get("conn")
        )

    def _settle(self, task: str, options: JobOptions) -> tuple[object, ...]:
        if not isinstance(task, str):
            raise InvalidInput(f"task must be a task's name, not {type(task).__name__}")
        declared = self.declared.get(task)
        defaults = declared.defaults if declared else _UNDECLARED
        if not options:
            return defaults.queue, defaults.priority, None, None, defaults.max_attempts, defaults.timeout
        if unknown := options.keys() - _OPTION_NAMES:
            raise InvalidInput(f"a job has no option {min(unknown)!r}; a task's arguments go in the payload")
        queue, priority, attempts = options.get("queue"), options.get("priority"), options.get("max_attempts")
        delay, run_at, timeout = options.get("delay"), options.get("run_at"), options.get("timeout")
        if run_at is not None and (not isinstance(run_at, datetime) or run_at.utcoffset() is None):
            raise InvalidInput(f"run_at must be a datetime with a time zone, not {run_at!r}")
        return (
            defaults.queue if queue is None else queue,
            defaults.priority if priority is None else priority,
            None if delay is None else to_seconds(delay, "delay"),
            run_at,
            defaults.max_attempts if attempts is None else attempts,
            defaults.timeout if timeout is None else to_seconds(timeout, "timeout"),
        )
