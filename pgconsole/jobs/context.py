"""What a running task can see and say."""

from contextvars import ContextVar
from typing import Any, Protocol

from pgconsole.errors import Error
from pgconsole.units import Duration, to_seconds


class Fail(Exception):
    """Raise in a task to fail for good, with no more attempts."""


class Snooze(Exception):
    """Raise in a task to run again later, at no cost in attempts."""

    def __init__(self, delay: Duration) -> None:
        super().__init__(delay)
        self.seconds = to_seconds(delay, "a snooze")


class CurrentJob(Protocol):
    id: int
    task: str
    queue: str
    attempt: int
    """From 1."""
    max_attempts: int

    @property
    def payload(self) -> dict[str, Any]: ...

    @property
    def cancelled(self) -> bool:
        """Time to stop: the job was cancelled, timed out or given to another worker, or this one must exit."""

    @property
    def conn(self) -> Any:
        """In a transactional task, the psycopg connection (async, if the task is) that completes the job."""

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Say how far the task has come. It returns at once; the next heartbeat stores the latest."""


running_job: ContextVar[CurrentJob] = ContextVar("pgconsole_job")


def current_job() -> CurrentJob:
    """The job that the calling task is running."""
    try:
        return running_job.get()
    except LookupError:
        raise Error(
            "current_job() works only inside a task that a worker, or pg.run_jobs(), is running"
        ) from None
