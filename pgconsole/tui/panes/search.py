"""The Search tab."""

from pgconsole.tui.pane import Pane
from pgconsole.tui.panes.search_sql import ExplainSql

PANES: tuple[type[Pane], ...] = (ExplainSql,)
