"""One thing that is wrong, as `doctor`, the Health tab and the Overview show it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Severity = Literal["problem", "warning"]
"""A problem is hurting now, and makes `doctor` exit with 1. A warning will hurt if it is left."""


@dataclass(frozen=True, slots=True)
class Problem:
    check: str
    """Which check found it. With `subject` and `key`, it identifies the row from one look to the next."""
    severity: Severity
    subject: str
    """Short: a queue, a namespace, a table, or "postgres"."""
    summary: str
    """One line, with the figure that matters."""
    fix: str
    """What to do, with the command where there is one."""
    evidence: tuple[str, ...] = ()
    key: str = ""
    jobs: str | None = None
    """A job filter that selects the jobs concerned."""
    job_id: int | None = None
    queue: str | None = None
    task: str | None = None
    backend: int | None = None
    """The PostgreSQL process whose cancellation or termination would end it."""


def worst_first(problems: Iterable[Problem]) -> list[Problem]:
    """Stable, so that checks order their own findings."""
    return sorted(problems, key=lambda problem: problem.severity != "problem")
