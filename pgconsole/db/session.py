"""Who and where a client is."""

from dataclasses import dataclass
from datetime import datetime

from pgconsole.db.work import Statement, one


@dataclass(frozen=True, slots=True)
class Identity:
    database: str
    role: str
    standby: bool
    may_write: bool
    now: datetime


def identify() -> Statement[Identity]:
    return Statement(
        """SELECT current_database()::text, current_user::text, pg_is_in_recovery(),
                  has_table_privilege('pgconsole.jobs', 'INSERT, UPDATE, DELETE'), clock_timestamp()""",
        (),
        one(Identity),
    )
