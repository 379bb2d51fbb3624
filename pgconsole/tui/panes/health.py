"""The Health tab."""

from pgconsole.tui.pane import Pane
from pgconsole.tui.panes.health_activity import Activity
from pgconsole.tui.panes.health_audit import Audit
from pgconsole.tui.panes.health_charts import Charts
from pgconsole.tui.panes.health_headroom import Headroom
from pgconsole.tui.panes.health_problems import Problems

PANES: tuple[type[Pane], ...] = (Problems, Charts, Activity, Headroom, Audit)
