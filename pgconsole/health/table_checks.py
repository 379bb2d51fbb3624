"""Checks of the database's tables and indexes, the application's own included."""

from dataclasses import dataclass

from pgconsole import units
from pgconsole.db.work import Statement, each
from pgconsole.health.examination import Examination, Findings
from pgconsole.health.problem import Problem

_MOST_LISTED = 10


@dataclass(frozen=True, slots=True)
class _DeadRows:
    name: str
    dead: int
    live: int
    enabled: bool
    vacuuming: bool
    vacuumed_seconds: float | None
    due_seconds: float


def dead_rows(examination: Examination) -> Findings:
    delay, problems = examination.context.vacuum_delay, []
    for table in (yield from Statement("SELECT * FROM pgconsole.health_dead_rows()", (), each(_DeadRows))):
        vacuumed = table.vacuumed_seconds
        # A table that churns is due at every look, however well vacuum keeps up.
        if table.vacuuming or (vacuumed is not None and vacuumed < delay):
            continue
        if not table.enabled:
            cause, fix = "autovacuum is off", "turn autovacuum on for the server and the table"
        elif table.due_seconds >= delay:
            cause = f"autovacuum is {units.age(table.due_seconds)} late"
            fix = "raise autovacuum_max_workers and autovacuum_vacuum_cost_limit, or look for a lock on the table"
        else:
            continue
        problems.append(
            Problem(
                "dead rows",
                "problem" if table.dead > max(table.live, 1_000_000) else "warning",
                table.name,
                f"{units.count(table.dead)} dead rows, and {cause}",
                f"Run VACUUM (ANALYZE) {table.name}; then {fix}",
                (
                    f"about {table.dead:,} dead rows and {table.live:,} live ones",
                    "no vacuum on record" if vacuumed is None else f"last vacuumed {units.age(vacuumed)} ago",
                ),
            )
        )
    return problems[:_MOST_LISTED]


def invalid_indexes(examination: Examination) -> Findings:
    rows = yield from Statement("SELECT * FROM pgconsole.health_invalid_indexes()", (), list)
    return [
        Problem(
            "invalid indexes",
            "warning",
            table,
            f"index {name} is invalid",
            f"REINDEX INDEX CONCURRENTLY {name}, or DROP INDEX CONCURRENTLY {name}",
            (
                "a concurrent build failed or was interrupted, so no query can use it",
                *(["it is unique: look for duplicates before building it again"] if unique else []),
            ),
            key=name,
        )
        for name, table, unique in rows[:_MOST_LISTED]
    ]


def unused_indexes(examination: Examination) -> Findings:
    rows = yield from Statement("SELECT * FROM pgconsole.health_unread_indexes()", (), list)
    return [
        Problem(
            "unused indexes",
            "warning",
            table,
            f"index {name} ({units.size(size)}) has not been read in {units.age(seconds)}",
            f"Unless a standby or a rare report reads it: DROP INDEX CONCURRENTLY {name}",
            (
                "it enforces nothing, and writes to the table have to keep it up",
                "reads on standbys are not counted",
            ),
            key=name,
        )
        for name, table, size, seconds in rows
        if seconds >= examination.context.unused_index_age
    ][:_MOST_LISTED]
