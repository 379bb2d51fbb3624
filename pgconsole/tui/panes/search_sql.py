"""The view that explains typed SQL."""

from typing import ClassVar

import psycopg
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import TextArea

from pgconsole.db.failures import explain
from pgconsole.errors import Error
from pgconsole.search.results import Explained
from pgconsole.tui.panes.search_plan import PLAN_KEYS, PlanPane, PlanPanel
from pgconsole.tui.text import Span, hints, muted

_WELCOME = (
    [
        Span("/", "key"),
        muted(" to type or paste one statement, then "),
        Span("enter", "key"),
        muted(" to plan it."),
    ],
    "",
    [hints(("a", "also runs it: read-only, on a connection of its own, for at most 10s."))],
    muted("  A write, or a function with side effects, is only ever planned."),
)


class ExplainSql(PlanPane):
    """The plan of any one statement, and what is wrong with it."""

    NAME = "Explain SQL"
    REFRESH_SECONDS = 3600
    DEFAULT_CSS = """
    ExplainSql TextArea { height: auto; min-height: 3; max-height: 30%; margin: 0 0 1 1; background: $surface; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(
            "enter", "explain(False)", "plan", priority=True, tooltip="plan the statement without running it"
        ),
        Binding("slash,e", "edit", "edit", key_display="/", tooltip="edit the statement"),
        Binding("a,ctrl+r", "explain(True)", "analyze", tooltip="run it read-only, and show actual figures"),
        Binding("ctrl+j", "new_line", "new line"),
        *PLAN_KEYS,
    ]

    def panels(self) -> ComposeResult:
        self._editor = TextArea(compact=True, placeholder="SELECT …", highlight_cursor_line=False)
        self.plan = PlanPanel(details=True)
        self.plan.show_note(*_WELCOME)
        yield from (self._editor, self.plan)

    async def load(self) -> None:
        """A statement is explained when asked for, never on a timer."""

    def focus_first(self) -> None:
        self.screen.set_focus(self.plan, scroll_visible=False)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "new_line":
            return self._editor.has_focus
        return super().check_action(action, parameters)

    def action_edit(self) -> None:
        self.screen.set_focus(self._editor, scroll_visible=False)

    def action_new_line(self) -> None:
        self._editor.insert("\n")

    def action_back(self) -> None:
        if self._editor.has_focus:
            self.focus_first()
        elif self.workers.cancel_group(self, "explain"):
            self.plan.show_note(muted("Stopped."))
        else:
            super().action_back()

    def action_explain(self, analyze: bool) -> None:
        if self._editor.text.strip():
            self._explain(analyze)
        else:
            self.action_edit()

    @work(group="explain", exclusive=True)
    async def _explain(self, analyze: bool) -> None:
        self.focus_first()
        self.plan.show_note([muted("Running…  " if analyze else "Planning…  "), hints(("esc", "stop"))])
        try:
            plan = await self.pg.plans.explain(self._editor.text, analyze=analyze)
            self.plan.show_plans([Explained("", plan)])
        except (Error, psycopg.Error) as error:
            self.plan.show_note(Span(f"✗ {explain(error)}", "bad"))
            self.action_edit()
