"""Writes an action to the audit log."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pgconsole import printable
from pgconsole.db.values import to_json
from pgconsole.db.work import Committed, Statement, Step, Steps, Work, scalar, substituted

T = TypeVar("T")

# Arguments that carry users' data, or mean nothing to a reader of the audit log.
_UNRECORDED = frozenset({"self", "conn", "payload", "payloads", "value", "values", "documents", "progress"})
_RECORD = """
    SELECT pgconsole.record_action($1::text, $2::text, $3::jsonb, $4::bigint, $5::boolean, $6::bigint)"""


def recorded(
    work: Work[T], actor: str, action: str, arguments: Mapping[str, object], count: Callable[[T], int]
) -> Steps[T]:
    """The work, with its entry brought up to date after each batch, so that one that dies midway leaves a record."""
    shown = {
        name: printable.line(value, 300)
        for name, value in arguments.items()
        if name not in _UNRECORDED and value is not None
    }
    summary = to_json(shown, "arguments")
    entry: int | None = None
    so_far = 0

    def record(changed: int, *, finished: bool) -> Statement[int]:
        params = (actor, action, summary, int(changed), finished, entry)
        return Statement(_RECORD, params, scalar)

    def noted(step: Step[Any]) -> Steps[Any]:
        nonlocal entry, so_far
        if isinstance(step, Committed):
            so_far += step.count
            entry = yield from record(so_far, finished=False)
        return (yield step)

    result = yield from substituted(work, noted)
    yield record(count(result), finished=True)
    return result
