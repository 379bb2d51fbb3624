"""What reading jobs gives back. Ages are seconds on the database's clock."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

from pgconsole.jobs.filter import JobFilter
from pgconsole.jobs.secrets import mask


@dataclass(frozen=True, slots=True)
class JobError:
    attempt: int | None
    at: datetime | None
    worker: str | None
    type: str
    message: str
    traceback: str


@dataclass(frozen=True, slots=True)
class Job:
    id: int
    task: str
    queue: str
    state: str
    priority: int
    attempt: int
    max_attempts: int
    timeout: float | None
    payload: dict[str, Any]
    result: Any
    unique_key: str | None
    created_at: datetime
    run_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    worker: str | None
    """`host:pid` of the latest attempt."""
    worker_id: int | None
    progress: dict[str, Any] | None
    """`done`, `total` and `message`, as the task last reported them."""
    cancel_requested: bool
    seconds: float | None
    """Time in this state; for a scheduled job, time until it is due."""
    run_seconds: float | None
    errors: list[JobError]
    """Oldest first."""

    @property
    def finished(self) -> bool:
        return self.finished_at is not None

    def masked(self) -> Self:
        """Without what looks like a secret in its payload, result and errors."""
        errors = [replace(e, message=mask(e.message), traceback=mask(e.traceback)) for e in self.errors]
        return replace(self, payload=mask(self.payload), result=mask(self.result), errors=errors)


@dataclass(frozen=True, slots=True)
class JobRow:
    """A line of a list."""

    id: int
    task: str
    queue: str
    state: str
    attempt: int
    max_attempts: int
    seconds: float | None
    """Time in this state; for a scheduled job, time until it is due."""
    run_seconds: float | None
    """How long a running job has run, or a finished one's last attempt took."""
    error: str | None
    """The last one, as `Type: message`."""
    worker: str | None
    progress: dict[str, Any] | None
    cancel_requested: bool
    preview: str
    """The start of the payload, with secrets masked."""


@dataclass(frozen=True, slots=True)
class FailureGroup:
    queue: str
    task: str
    error_type: str
    message: str
    """The latest."""
    failed: int
    retrying: int
    first_seen: datetime | None
    last_seen: datetime | None
    first_seconds_ago: float | None
    last_seconds_ago: float | None
    example_id: int

    @property
    def filter(self) -> JobFilter:
        return JobFilter(state="failing", queue=self.queue, task=self.task, error_type=self.error_type)


@dataclass(frozen=True, slots=True)
class RecentFailure:
    queue: str
    task: str
    failed: int
    """Jobs that are failed now."""
    recent_attempts: int
    """Attempts that failed in the last 15 minutes, whatever became of their jobs."""
    since: datetime | None
    last_seen: datetime | None
    seconds_ago: float | None
    error_type: str | None
    message: str | None
    example_id: int | None

    @property
    def filter(self) -> JobFilter:
        return JobFilter(state="failed" if self.failed else "retrying", queue=self.queue, task=self.task)


@dataclass(frozen=True, slots=True)
class KnownTask:
    name: str
    queue: str
    example: dict[str, Any]
    """A payload with every parameter."""
