"""`pg.views`: materialized views, the other cache."""

import builtins
from dataclasses import dataclass
from datetime import datetime

from pgconsole import units
from pgconsole.db.api import Api, R, action, operation
from pgconsole.db.work import Statement, each, one

_LIST = """
SELECT name, bytes, estimated_rows, populated, concurrent, refreshing, refreshed_at,
    date_part('epoch', clock_timestamp() - refreshed_at), date_part('epoch', took)
FROM pgconsole.materialized_views ORDER BY name"""


@dataclass(frozen=True, slots=True)
class View:
    name: str
    """With its schema, quoted as SQL needs it."""
    bytes: int
    estimated_rows: int | None
    populated: bool
    concurrent: bool
    """Whether it can be read during a refresh, which takes a unique index."""
    refreshing: bool
    refreshed_at: datetime | None
    """When the last refresh through pgconsole began. PostgreSQL keeps no record of others."""
    refreshed_seconds_ago: float | None
    refresh_seconds: float | None

    @property
    def outlook(self) -> str:
        """Completes "a refresh …"."""
        if self.refreshing:
            return "is under way"
        if not self.populated:
            return "is needed before it can be read"
        return "lets readers carry on" if self.concurrent else "blocks readers"


@dataclass(frozen=True, slots=True)
class Refresh:
    name: str
    concurrent: bool
    seconds: float

    @property
    def summary(self) -> str:
        how = " concurrently" if self.concurrent else ""
        return f"refreshed {self.name}{how} in {units.duration(self.seconds)}"


class Views(Api[R]):
    @operation
    def list(self) -> Statement[builtins.list[View]]:
        return Statement(_LIST, (), each(View))

    @action("refresh view")
    def refresh(self, name: str, *, conn: object = None) -> Statement[Refresh]:
        """Concurrently where PostgreSQL can, so that readers carry on. `name` is written as in SQL."""
        sql = "SELECT name, concurrent, date_part('epoch', took) FROM pgconsole.refresh_view($1::text)"
        return Statement(sql, (name,), one(Refresh), conn)
