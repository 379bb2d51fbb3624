"""The Limits tab."""

from pgconsole.tui.pane import Pane
from pgconsole.tui.panes.limits_hot import HotKeys, Subnets
from pgconsole.tui.panes.limits_rules import Rules

PANES: tuple[type[Pane], ...] = (HotKeys, Subnets, Rules)
