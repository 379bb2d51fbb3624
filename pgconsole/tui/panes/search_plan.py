"""The panel that shows plans, and its keys, for searches and for typed SQL."""

from collections.abc import Mapping
from typing import ClassVar

from textual.binding import Binding, BindingType

from pgconsole.db.values import pretty_json
from pgconsole.plans.model import Plan
from pgconsole.tui.pane import Pane
from pgconsole.tui.panel import Reader
from pgconsole.tui.plan_text import titled_plans
from pgconsole.tui.text import Line

_NARROWEST = 50


class PlanPanel(Reader):
    def __init__(self, *, details: bool) -> None:
        super().__init__("Plan")
        self.plans: Mapping[str, Plan] = {}
        """By title."""
        self._details = details

    def show_plans(self, plans: Mapping[str, Plan]) -> None:
        self.plans = plans
        self.on_resize()
        self.refresh_bindings()

    def show_note(self, *lines: Line) -> None:
        self.show_plans({})
        self.show(lines)

    def on_resize(self) -> None:
        if self.plans:
            lines = titled_plans(self.plans, max(self.size.width - 2, _NARROWEST), details=self._details)
            self.show(lines, subject=[plan.sql for plan in self.plans.values()])

    def toggle_details(self) -> None:
        self._details = not self._details
        self.on_resize()


class PlanPane(Pane):
    plan: PlanPanel

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("c", "copy_sql", "copy SQL", tooltip="copy the plan's SQL"),
        Binding("C", "copy_raw", "copy raw plan", tooltip="copy the plan as EXPLAIN's JSON"),
        Binding("v", "details", "conditions", tooltip="show or hide each plan node's conditions"),
    ]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("copy_sql", "copy_raw", "details"):
            return bool(self.plan.plans)
        return super().check_action(action, parameters)

    def action_copy_sql(self) -> None:
        self.app.copy_to_clipboard("\n;\n".join(plan.sql for plan in self.plan.plans.values()))

    def action_copy_raw(self) -> None:
        self.app.copy_to_clipboard(
            pretty_json([part for plan in self.plan.plans.values() for part in plan.raw])
        )

    def action_details(self) -> None:
        self.plan.toggle_details()
