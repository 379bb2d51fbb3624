"""Jobs that will not end by themselves soon, each with its reason and its remedy."""

import difflib
import functools
from dataclasses import dataclass

from pgconsole.db.work import Row, Statement
from pgconsole.jobs.filter import JobFilter
from pgconsole.units import age, duration

_STUCK = """
    SELECT s.*, CASE WHEN s.kind = 'unknown_task' AND row_number() OVER (PARTITION BY s.kind ORDER BY s.ordinality) = 1
        THEN ARRAY(SELECT DISTINCT unnest(tasks) FROM pgconsole.worker_presence WHERE serving) END
    FROM pgconsole.stuck_jobs() WITH ORDINALITY s ORDER BY s.ordinality
"""


@dataclass(frozen=True, slots=True)
class Stuck:
    kind: str
    """`lost`, `timeout` or `slow` for a running job; `unserved_queue` or `unknown_task` for ready ones."""
    job_id: int
    """The oldest, where the row stands for all of a task's ready jobs in a queue."""
    count: int
    queue: str
    task: str
    seconds: float
    """How long its worker has been silent, it has run, or it has waited."""
    worker_id: int | None
    worker: str | None
    expected_seconds: float | None
    """Its worker's lease, its timeout, or its task's usual run time."""
    suggestion: str | None
    """A task that workers do know, named much like this unknown one."""
    reason: str
    remedy: str

    @property
    def filter(self) -> JobFilter:
        if self.kind in ("unserved_queue", "unknown_task"):
            return JobFilter(state="ready", queue=self.queue, task=self.task)
        return JobFilter(ids=(self.job_id,))


def stuck_jobs() -> Statement[list[Stuck]]:
    return Statement(_STUCK, (), _decode)


def _decode(rows: list[Row]) -> list[Stuck]:
    known = next((frozenset(row[-1]) for row in rows if row[-1]), frozenset())
    found = []
    for kind, job_id, count, queue, task, seconds, worker_id, worker, expected, *_ in rows:
        suggestion = _closest(task, known) if kind == "unknown_task" else None
        if kind == "lost":
            advice = _lost(worker, seconds, expected)
        elif kind in ("timeout", "slow"):
            advice = _overdue(kind, seconds, expected)
        else:
            advice = _unserved(kind, queue, task, suggestion, task in known)
        found.append(
            Stuck(kind, job_id, count, queue, task, seconds, worker_id, worker, expected, suggestion, *advice)
        )
    return found


@functools.lru_cache(1024)
def _closest(task: str, known: frozenset[str]) -> str | None:
    return (
        None if task in known else next(iter(difflib.get_close_matches(task, known, n=1, cutoff=0.75)), None)
    )


def _lost(worker: str | None, silent: float, lease: float | None) -> tuple[str, str]:
    if lease is None:
        return "Its worker is gone.", "Sweep to run it again."
    reason = f"Its worker {worker} has been silent for {age(silent)}."
    if silent < lease:
        return (
            reason,
            f"It returns to the queue in about {age(lease - silent + 1)}; retry it now if the worker is dead.",
        )
    return reason, "The lease has ended: sweep to run it again."


def _overdue(kind: str, seconds: float, expected: float | None) -> tuple[str, str]:
    if kind == "timeout":
        reason = f"It has run for {age(seconds)}, past its timeout of {duration(expected)}."
    elif expected is None:
        reason = f"It has run for {age(seconds)}, with no timeout."
    else:
        reason = f"It has run for {age(seconds)}; this task usually takes {duration(expected)}."
    return reason, "Look at its stack, then retry or cancel it. If it will not stop, restart its worker."


def _unserved(
    kind: str, queue: str, task: str, suggestion: str | None, known_elsewhere: bool
) -> tuple[str, str]:
    if kind == "unserved_queue":
        return f"No live worker serves queue {queue}.", f"Start a worker for queue {queue}."
    reason = f"No live worker on queue {queue} knows task {task}."
    if suggestion:
        return reason, f"If {suggestion} was meant, edit and retry; otherwise deploy a worker that knows it."
    if known_elsewhere:
        return reason, "Workers on other queues do: edit and retry to move it there."
    return reason, "Deploy a worker that knows it, or cancel."
