"""The Workers tab."""

from pgconsole.tui.pane import Pane

PANES: tuple[type[Pane], ...] = ()
