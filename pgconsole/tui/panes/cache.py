"""The Cache tab."""

from pgconsole.tui.pane import Pane
from pgconsole.tui.panes.cache_keys import CacheKeys
from pgconsole.tui.panes.cache_ratios import HitRatios
from pgconsole.tui.panes.cache_views import MaterializedViews

PANES: tuple[type[Pane], ...] = (HitRatios, CacheKeys, MaterializedViews)
