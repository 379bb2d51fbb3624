"""One thing that is wrong, as `doctor`, the Health tab and the Overview show it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pgconsole import units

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
    seen_at: datetime | None = None
    """With `backend`: pass it to `pg.health.cancel` or `terminate`."""


@dataclass(frozen=True, slots=True)
class Skipped:
    """A check that could not look, or could not see everything."""

    check: str
    reason: str
    """With the grant that it needs, where one would help."""


@dataclass(frozen=True, slots=True)
class Diagnosis:
    problems: list[Problem]
    """Worst first."""
    skipped: list[Skipped]
    passed: list[str]
    """The checks that saw everything and found nothing."""

    def __str__(self) -> str:
        """`1 problem, 2 warnings; 12 checks passed`."""
        counts = Counter(problem.severity for problem in self.problems)
        found = ", ".join(units.plural(count, severity) for severity, count in counts.items())
        skipped = f", {len(self.skipped)} skipped" if self.skipped else ""
        return f"{found or 'nothing is wrong'}; {units.plural(len(self.passed), 'check')} passed{skipped}"


def worst_first(problems: Iterable[Problem]) -> list[Problem]:
    """Stable, so that checks order their own findings."""
    return sorted(problems, key=lambda problem: problem.severity != "problem")
