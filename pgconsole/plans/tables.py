"""What the catalog knows about the tables in a plan."""

from collections.abc import Mapping
from dataclasses import dataclass

from pgconsole.db.values import to_json
from pgconsole.db.work import Row, Statement
from pgconsole.plans.tree import Branch


@dataclass(frozen=True, slots=True)
class Table:
    name: str
    """As it is written in SQL. For a partition, that of the whole table."""
    is_partition: bool
    rows: float
    has_statistics: bool
    changed_rows: int
    """Since it was last analyzed."""
    growth: float
    """Its size now, over its size when it was last analyzed or vacuumed."""
    columns: Mapping[str, str]
    """Their types, by their names as written in SQL."""
    index_keys: Mapping[str, str]
    """The name of a whole-table index for each `method first-key`, such as `btree email`."""
    lossy_indexes: list[str]
    """Those that only ever point at pages."""


Tables = Mapping[tuple[str, str], Table]


def key(branch: Branch) -> tuple[str, str]:
    return branch["Schema"], branch["Relation Name"]


def look_up(top: Branch) -> Statement[Tables]:
    def decode(rows: list[Row]) -> Tables:
        return {(schema, name): Table(*facts) for schema, name, *facts in rows}

    wanted = list({key(branch) for branch in top.walk() if branch["Relation Name"]})
    return Statement(
        "SELECT * FROM pgconsole.plan_tables($1::jsonb)", (to_json(wanted, "tables"),), decode, prepare=False
    )
