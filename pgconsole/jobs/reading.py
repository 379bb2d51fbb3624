"""Finding and watching jobs."""

import builtins
import dataclasses
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec

from pgconsole import printable, units
from pgconsole.db.api import Api, R, operation
from pgconsole.db.values import from_json, pretty_json
from pgconsole.db.work import Pause, Row, Statement, Steps, column, each, scalar
from pgconsole.errors import InvalidInput, NotFound, Timeout
from pgconsole.jobs.feed import EventPage, read_feed
from pgconsole.jobs.filter import JobFilter, as_filter, check_id
from pgconsole.jobs.records import FailureGroup, Job, JobError, JobRow, KnownTask, RecentFailure
from pgconsole.jobs.secrets import mask, mask_column
from pgconsole.jobs.stuck import Stuck, stuck_jobs
from pgconsole.units import Duration, to_seconds

T = TypeVar("T")

_PREVIEW_LENGTH = 160
_AGES = """
    CASE state
        WHEN 'scheduled' THEN pgconsole.seconds_between(statement_timestamp(), run_at)
        WHEN 'ready' THEN pgconsole.seconds_between(run_at, statement_timestamp())
        ELSE pgconsole.seconds_between(coalesce(finished_at, started_at), statement_timestamp())
    END,
    pgconsole.seconds_between(started_at, CASE state WHEN 'running' THEN statement_timestamp() ELSE finished_at END)
"""
_JOB = f"""
    SELECT id, task, queue, state, priority, attempt, max_attempts, date_part('epoch', timeout),
        payload::text, coalesce(result::text, 'null'),
        unique_key, created_at, run_at, started_at, finished_at, worker, worker_id, progress, cancel_requested, {_AGES},
        errors
    FROM pgconsole.all_jobs WHERE id = $1::bigint
"""
_PAGE = f"""
    SELECT id, task, queue, state, attempt, max_attempts, {_AGES},
        error_type || coalesce(': ' || nullif(left(error_message, 300), ''), ''), worker, progress, cancel_requested,
        pgconsole.payload_glimpse(payload)::text
    FROM pgconsole.find_jobs($1::jsonb, $2::integer, $3::bigint) found (job_id),
        LATERAL (SELECT * FROM pgconsole.all_jobs WHERE id = job_id LIMIT 1) job
    ORDER BY id DESC
"""
_UNFINISHED = "SELECT state FROM pgconsole.jobs WHERE id = $1::bigint"
# A plan made while the tables were empty would read them whole.
_BY_INDEX = {"enable_seqscan": "off", "jit": "off"}


class Reading(Api[R]):
    """Wherever a filter is taken, so is its text: `"state:failed queue:mail"`."""

    @operation
    def get(self, job_id: int) -> Steps[Job]:
        rows = yield from Statement(_JOB, (check_id(job_id),), builtins.list, settings=_BY_INDEX)
        if not rows:
            raise NotFound(f"there is no job {job_id}; it may have been deleted or pruned")
        job = Job(*rows[0])
        stored: Any = job  # Three of its fields are still to be decoded.
        return dataclasses.replace(
            job,
            payload=from_json(stored.payload, "stored JSON", exact=True),
            result=from_json(stored.result, "stored JSON", exact=True),
            errors=_errors(stored.errors),
        )

    @operation
    def wait(self, job_id: int, timeout: Duration | None = None) -> Steps[Job]:
        """The job, once it has succeeded, failed for good or been cancelled. Raises `Timeout` otherwise."""
        began = time.monotonic()
        patience = float("inf") if timeout is None else to_seconds(timeout, "timeout")
        while True:
            live = yield from Statement(_UNFINISHED, (check_id(job_id),), column, settings=_BY_INDEX)
            if not live and (job := (yield from Reading.get.work(self, job_id))).finished:
                return job
            waited = time.monotonic() - began
            if live and waited >= patience:
                raise Timeout(f"job {job_id} is still {live[0]} after {units.duration(patience)}")
            yield Pause(max(min(0.003 + waited / 10, 0.5, patience - waited), 0))

    @operation
    def count(self, filter: JobFilter | str | None = None) -> Statement[int]:
        """Exact. By state, queue and task it reads no job."""
        return Statement("SELECT pgconsole.count_jobs($1::jsonb)", (as_filter(filter).to_json(),), scalar)

    @operation
    def pin(self, filter: JobFilter | str | None = None) -> Statement[tuple[JobFilter, int]]:
        """The filter narrowed to the jobs that exist now, and its count: what to confirm before a bulk action."""
        chosen = as_filter(filter)

        def narrowed(rows: builtins.list[Row]) -> tuple[JobFilter, int]:
            newest, count = rows[0]
            limit = newest if chosen.max_id is None else min(newest, chosen.max_id)
            return dataclasses.replace(chosen, max_id=limit), count

        sql = "SELECT pgconsole.newest_job_id(), pgconsole.count_jobs($1::jsonb)"
        return Statement(sql, (chosen.to_json(),), narrowed)

    @operation
    def failures(self, filter: JobFilter | str | None = None) -> Statement[builtins.list[FailureGroup]]:
        """Failed and retrying jobs by queue, task and exception: the 1,000 largest groups, largest first."""
        sql = "SELECT * FROM pgconsole.failure_groups($1::jsonb)"
        return Statement(sql, (as_filter(filter).to_json(),), _with_message(FailureGroup, 3))

    @operation
    def recent_failures(self) -> Statement[builtins.list[RecentFailure]]:
        """Each queue and task with failed jobs or recent errors, latest first. It reads no job."""
        return Statement("SELECT * FROM pgconsole.recent_failures()", (), _with_message(RecentFailure, 8))

    @operation
    def stuck(self) -> Statement[builtins.list[Stuck]]:
        return stuck_jobs()

    @operation
    def tasks(self) -> Statement[builtins.list[KnownTask]]:
        """The tasks that workers have declared."""
        return Statement(
            "SELECT name, queue, example FROM pgconsole.tasks ORDER BY name", (), each(KnownTask)
        )

    @operation
    def events(self, cursor: str | None = None, *, limit: int = 200) -> Statement[EventPage]:
        """What happened since an earlier page's cursor, or lately. Past `limit`, failures and the newest are kept."""
        return read_feed(cursor, limit)

    @operation
    def stack(self, job_id: int, *, timeout: Duration = 5) -> Steps[str]:
        """Where a running job is in its code, as its worker reports it, without local variables."""
        deadline = time.monotonic() + to_seconds(timeout, "timeout")
        worker = yield from Statement(
            "SELECT pgconsole.request_stack($1::bigint)", (check_id(job_id),), scalar
        )
        sql = "SELECT stack FROM pgconsole.stack_requests WHERE job_id = $1::bigint"
        while answers := (yield from Statement(sql, (job_id,), column)):
            if answers[0] is not None:
                return str(answers[0])
            if time.monotonic() >= deadline:
                raise Timeout(
                    f"worker {worker} sent no stack; it may be frozen, or in C code that holds the GIL"
                )
            yield Pause(0.03)
        raise InvalidInput(f"job {job_id} stopped running before its worker sent a stack")

    @operation
    def list(
        self, filter: JobFilter | str | None = None, *, limit: int = 100, before: int | None = None
    ) -> Statement[builtins.list[JobRow]]:
        """Newest first. For the next page, pass the last row's id as `before`."""
        arguments = (as_filter(filter).to_json(), limit, None if before is None else check_id(before))
        return Statement(_PAGE, arguments, _with_message(_job_row, 8), settings=_BY_INDEX)


def _with_message(record: Callable[..., T], index: int) -> Callable[[list[Row]], list[T]]:
    return lambda rows: each(record)(mask_column(rows, index))


def _job_row(*row: Any) -> JobRow:
    fields: list[Any] = [*row[:-1], _preview(row[-1])]
    return JobRow(*fields)


def _preview(glimpse: str | None) -> str:
    try:
        payload = from_json(glimpse or "", "the payload", exact=True)
    except InvalidInput:  # It is too large to glimpse, or holds a number that Python cannot.
        return "{…}"
    return printable.line(pretty_json(mask(payload), one_line=True), _PREVIEW_LENGTH)


def _errors(stored: Any) -> list[JobError]:
    """Workers in other languages may leave fields out."""
    return [
        JobError(
            error.get("attempt"),
            _moment(error.get("at")),
            error.get("worker"),
            error.get("type") or "",
            error.get("message") or "",
            error.get("traceback") or "",
        )
        for error in (stored if isinstance(stored, list) else ())
        if isinstance(error, dict)
    ]


def _moment(text: object) -> datetime | None:
    try:
        return msgspec.convert(text, datetime).astimezone(UTC)
    except msgspec.ValidationError:
        return None
