"""The Search tab."""

from pgconsole.tui.pane import Pane
from pgconsole.tui.panes.search_indexes import Indexes
from pgconsole.tui.panes.search_query import Query
from pgconsole.tui.panes.search_sql import ExplainSql

PANES: tuple[type[Pane], ...] = (Query, Indexes, ExplainSql)
