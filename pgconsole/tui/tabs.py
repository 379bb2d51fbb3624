"""The tabs, in the order of their number keys, each with its views."""

from pgconsole.tui.pane import Pane
from pgconsole.tui.panes import cache, health, jobs, limits, overview, search, workers

TABS: dict[str, tuple[type[Pane], ...]] = {
    "Overview": overview.PANES,
    "Jobs": jobs.PANES,
    "Workers": workers.PANES,
    "Limits": limits.PANES,
    "Cache": cache.PANES,
    "Search": search.PANES,
    "Health": health.PANES,
}
