"""Runs checks so that none can hang, and one that fails spoils no other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import psycopg

from pgconsole.db.api import Api
from pgconsole.db.failures import explain
from pgconsole.db.work import Statement, Step, Steps, Work, one, substituted
from pgconsole.errors import Error, SchemaError, Timeout, Unavailable
from pgconsole.health.problem import Diagnosis, Problem, Skipped, worst_first

T = TypeVar("T")
Findings: TypeAlias = Steps[Sequence[Problem | Skipped]]

_IMPATIENT = {"lock_timeout": "250ms", "statement_timeout": "5s"}


@dataclass(frozen=True, slots=True)
class Context:
    role: str
    """Quoted for SQL."""
    standby: bool
    queue_wait: float
    lock_wait: float
    transaction_age: float
    transaction_lag: int
    vacuum_delay: float
    unused_index_age: float


_CONTEXT = Statement(
    """SELECT pg_catalog.quote_ident(current_user), pg_catalog.pg_is_in_recovery(),
              extract(epoch FROM pgconsole.setting('health_queue_wait')::interval)::float8,
              extract(epoch FROM pgconsole.setting('health_lock_wait')::interval)::float8,
              extract(epoch FROM pgconsole.setting('health_transaction_age')::interval)::float8,
              pgconsole.setting('health_transaction_lag')::bigint,
              extract(epoch FROM pgconsole.setting('health_vacuum_delay')::interval)::float8,
              extract(epoch FROM pgconsole.setting('health_unused_index_age')::interval)::float8""",
    (),
    one(Context),
)


class Examination:
    """What the checks of one look share."""

    def __init__(self, api: Api[Any], context: Context) -> None:
        self.api = api
        self.context = context
        self._known: dict[object, Any] = {}

    def once(self, read: Callable[[Api[Any]], Work[T]]) -> Steps[T]:
        """The result of `read`, or its failure, fetched for the first check that asks."""
        if read not in self._known:
            try:
                self._known[read] = yield from read(self.api)
            except (Error, psycopg.Error) as error:
                self._known[read] = error
        known: T | Exception = self._known[read]
        if isinstance(known, Exception):
            raise known
        return known


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    run: Callable[[Examination], Findings]
    primary_only: bool = False


def impatient(work: Work[T]) -> Steps[T]:
    """The same work, giving up soon on a lock: whoever diagnoses a pile-up must not join it."""

    def hurried(step: Step[Any]) -> Step[Any]:
        if isinstance(step, Statement):
            return replace(step, settings=_IMPATIENT | dict(step.settings or {}))
        return step

    return substituted(work, hurried)


def examine(api: Api[Any], checks: Sequence[Check]) -> Steps[Diagnosis]:
    examination = Examination(api, (yield from impatient(_CONTEXT)))
    findings: list[Problem | Skipped] = []
    passed = []
    for check in checks:
        found = yield from _run(check, examination)
        findings += found
        if not found:
            passed.append(check.name)
    return Diagnosis(
        worst_first(finding for finding in findings if isinstance(finding, Problem)),
        [finding for finding in findings if isinstance(finding, Skipped)],
        passed,
    )


def _run(check: Check, examination: Examination) -> Findings:
    if check.primary_only and examination.context.standby:
        return [Skipped(check.name, "a standby cannot know this; ask the primary")]
    try:
        return (yield from impatient(check.run(examination)))
    except (Unavailable, SchemaError):
        raise
    except Timeout:
        return [Skipped(check.name, "what it reads is locked, or too slow to answer")]
    except (Error, psycopg.Error) as error:
        return [Skipped(check.name, explain(error))]
