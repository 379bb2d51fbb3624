"""Uninstalling."""

import re
from dataclasses import dataclass

from pgconsole.db.install import script
from pgconsole.db.work import Statement, nothing, one


@dataclass(frozen=True, slots=True)
class Removal:
    database: str
    live_jobs: int
    attached_tables: list[str]
    """They keep their rows, and lose the triggers that search gave them."""
    obstacles: list[str]
    """Objects that pgconsole did not create, and that would go or break with it."""


def _installed_names() -> list[str]:
    return sorted(set(re.findall(r"\bpgconsole\.(\w+)", script())))


def plan_removal() -> Statement[Removal]:
    return Statement(
        """SELECT current_database()::text,
                  (SELECT coalesce(sum(scheduled + ready + running), 0)::bigint FROM pgconsole.job_lanes),
                  ARRAY(SELECT DISTINCT target::text FROM pgconsole.attached_triggers() ORDER BY 1),
                  ARRAY(SELECT pgconsole.uninstall_obstacles($1::text[]))""",
        (_installed_names(),),
        one(Removal),
        prepare=False,
    )


def remove() -> Statement[None]:
    return Statement(
        "SELECT FROM pgconsole.uninstall($1::text[])", (_installed_names(),), nothing, prepare=False
    )
