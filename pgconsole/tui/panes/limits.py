"""The Limits tab."""

from pgconsole.tui.pane import Pane

PANES: tuple[type[Pane], ...] = ()
