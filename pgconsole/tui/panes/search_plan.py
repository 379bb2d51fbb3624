"""The panel that shows plans, and its keys, for searches and for typed SQL."""

from collections.abc import Sequence

from textual.binding import Binding

from pgconsole import units
from pgconsole.db.values import pretty_json
from pgconsole.search.results import Explained
from pgconsole.tui.pane import Pane
from pgconsole.tui.panel import Reader
from pgconsole.tui.plan_text import raw_of, sql_of, titled_plans
from pgconsole.tui.text import Line, Span, muted

PLAN_KEYS = (
    Binding("c", "copy_sql", "copy SQL", tooltip="copy the plan's SQL"),
    Binding("C", "copy_raw", "copy raw plan", tooltip="copy the plan as EXPLAIN's JSON"),
    Binding("v", "details", "details", tooltip="show or hide each plan node's conditions"),
)
_NARROWEST = 50


class PlanPanel(Reader):
    def __init__(self, *, details: bool) -> None:
        super().__init__("Plan")
        self.plans: Sequence[Explained] = ()
        self.details = details

    def show_plans(self, plans: Sequence[Explained]) -> None:
        self.plans = plans
        found = sum(len(each.plan.findings) for each in plans)
        findings = Span(f", {units.plural(found, 'finding')}" if found else "", "warn")
        self.retitle(note=[muted(f"{len(plans)} statements"), findings] if len(plans) > 1 else "")
        self.on_resize()
        self.refresh_bindings()

    def show_note(self, *lines: Line) -> None:
        self.show_plans(())
        self.show(lines)

    def on_resize(self) -> None:
        if self.plans:
            lines = titled_plans(self.plans, max(self.size.width - 2, _NARROWEST), details=self.details)
            self.show(lines, subject=sql_of(self.plans))

    def show_details(self, shown: bool) -> None:
        self.details = shown
        self.on_resize()


class PlanPane(Pane):
    """Subclasses bind `PLAN_KEYS`."""

    plan: PlanPanel

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("copy_sql", "copy_raw", "details"):
            return bool(self.plan.plans)
        return super().check_action(action, parameters)

    def action_copy_sql(self) -> None:
        self.app.copy_to_clipboard(sql_of(self.plan.plans))

    def action_copy_raw(self) -> None:
        self.app.copy_to_clipboard(pretty_json(raw_of(self.plan.plans)))

    def action_details(self) -> None:
        self.plan.show_details(not self.plan.details)
