"""The Health tab."""

from pgconsole.tui.pane import Pane

PANES: tuple[type[Pane], ...] = ()
