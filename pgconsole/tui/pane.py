"""What every view of the console is built on: loading, filtering, asking and acting."""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, ParamSpec, TypeVar, cast

import psycopg
from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.widgets import Input, Label, TextArea

from pgconsole import printable, units
from pgconsole.client import AsyncClient
from pgconsole.db.failures import explain
from pgconsole.errors import Error, SchemaError, Unavailable
from pgconsole.tui.dialogs import Confirm, Dialog, Field, Form, Progress, Values
from pgconsole.tui.export import export
from pgconsole.tui.panel import Panel
from pgconsole.tui.table import Table
from pgconsole.tui.text import Line, Tone

if TYPE_CHECKING:
    from pgconsole.tui.app import Console

P = ParamSpec("P")
T = TypeVar("T")
AnyPane = TypeVar("AnyPane", bound="Pane")
_LONGEST_USUAL_REST = 3.0


def flow(
    method: Callable[Concatenate[AnyPane, P], Coroutine[Any, Any, None]],
) -> Callable[Concatenate[AnyPane, P], None]:
    """For an action that asks or waits. It runs beside the screen, and an error becomes a message."""

    @work(group="flow", description=method.__name__)
    async def run(pane: AnyPane, /, *args: P.args, **kwargs: P.kwargs) -> None:
        try:
            await method(pane, *args, **kwargs)
        except (Error, psycopg.Error) as error:
            pane.say(explain(error), "bad")
        pane.reload()

    def start(pane: AnyPane, /, *args: P.args, **kwargs: P.kwargs) -> None:
        run(pane, *args, **kwargs)

    return functools.update_wrapper(start, method, assigned=("__name__", "__qualname__", "__doc__"))


class Pane(Vertical):
    """Subclasses give `panels` and `load`. Only the pane in view loads."""

    NAME: ClassVar[str]
    """In the header, and for `Console.go`."""
    REFRESH_SECONDS: ClassVar[float] = 1.0
    FILTER_HINT: ClassVar[str | None] = None
    """With one, `/` edits `filter_text`."""
    CHANGING: ClassVar[frozenset[str]] = frozenset()
    """The actions that a read-only console leaves unbound."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "filter", "filter", key_display="/"),
        Binding("escape", "back", "clear the marks, then the filter, then go back", show=False),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.filter_text = ""
        self.loaded = False
        self.loading_since: float | None = None
        """When the load that is under way began, by `time.monotonic`."""
        self.resting_since: float | None = None
        """When the last load ended, if loads are so slow that the next one is put off."""
        self._filter_box = Input(
            placeholder=self.FILTER_HINT or "", compact=True, select_on_focus=False, id="filter"
        )
        self._filter_bar = Horizontal(Label("/"), self._filter_box, id="filter-bar")
        self._filter_bar.display = False

    @classmethod
    def changing_keys(cls) -> list[Binding]:
        bound = (binding for base in cls.__mro__ for binding in vars(base).get("BINDINGS", ()))
        return [b for b in bound if isinstance(b, Binding) and b.action.partition("(")[0] in cls.CHANGING]

    @property
    def console(self) -> "Console":
        return cast("Console", self.app)

    @property
    def pg(self) -> AsyncClient:
        return self.console.pg

    def panels(self) -> ComposeResult:
        raise NotImplementedError

    async def load(self) -> None:
        """Fetch and show the data. Called every `REFRESH_SECONDS`, and cancelled by `reload`."""
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        if self.FILTER_HINT:
            yield self._filter_bar
        yield from self.panels()

    def focus_first(self) -> None:
        for widget in self.query("*"):
            if widget.focusable and widget is not self._filter_box and widget.display:
                self.screen.set_focus(widget, scroll_visible=False)
                return

    def reload(self) -> None:
        """Drop a load that is under way, on the server too, and start again if in view."""
        self.workers.cancel_group(self, "load")
        self.resting_since = None
        if self.display:
            self._keep_loading()

    @work(group="load")
    async def _keep_loading(self) -> None:
        took = 0.0
        while True:
            started = self.loading_since = time.monotonic()
            try:
                await self.load()
            except (Unavailable, SchemaError):
                self.console.check_connection()
            except (Error, psycopg.Error) as error:
                self.say(explain(error), "bad")
            self.loaded, self.loading_since = True, None
            # The busier the database, the less it is asked: a sixtieth of the time, or a fifth for slow queries.
            # One slow load alone may only have waited for a lock.
            took, before = time.monotonic() - started, took
            usual = max(self.REFRESH_SECONDS, min(60 * took, _LONGEST_USUAL_REST))
            rest = max(usual, 4 * min(took, before))
            self.resting_since = time.monotonic() if rest > usual else None
            await asyncio.sleep(rest)
            self.resting_since = None

    @contextlib.contextmanager
    def filling(self, *panels: Panel) -> Iterator[None]:
        """A refusal inside the block, such as a missing grant, shows in these panels and spares the others."""
        try:
            yield
        except (Unavailable, SchemaError):
            raise
        except (Error, psycopg.Error) as error:
            problem: str | None = explain(error)
        else:
            problem = None
        for panel in panels:
            panel.show_problem(problem)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("filter", "edit") and isinstance(self.screen.focused, Input | TextArea):
            return False  # Their key is a slash, which the footer must not offer while it would be typed.
        if action == "filter":
            return self.FILTER_HINT is not None
        return not (action in self.CHANGING and self.console.read_only)

    def set_filter(self, text: str) -> None:
        self._filter_box.value = printable.line(text)
        self._filter_bar.display = bool(text)
        if text != self.filter_text:
            self.filter_text = text
            self.filter_changed()
        self.reload()

    def filter_changed(self) -> None:
        """Forget whatever belonged to the previous filter."""

    def action_filter(self) -> None:
        self._filter_bar.display = True
        self._filter_box.cursor_position = len(self._filter_box.value)
        self.screen.set_focus(self._filter_box, scroll_visible=False)

    @on(Input.Submitted, "#filter")
    def _apply_filter(self, event: Input.Submitted) -> None:
        self.focus_first()
        self.set_filter(event.value.strip())

    def clear_marks(self) -> bool:
        """False if there were none."""
        return sum(table.clear_marks() for table in self.query(Table)) > 0

    def action_back(self) -> None:
        if self._filter_box.has_focus:
            self.focus_first()
            self.set_filter(self.filter_text)
        elif not self.clear_marks():
            self.set_filter("")
            self.console.go_back()

    def say(self, message: str, tone: Tone = "good") -> None:
        self.console.say(message, tone)

    async def ask(self, dialog: Dialog[T]) -> T | None:
        """Only in a `flow`. None if the user backed out."""
        return await self.app.push_screen_wait(dialog)

    async def confirm(self, question: str, detail: Sequence[Line], verb: str) -> bool:
        """Only in a `flow`. Decide what to act on before asking: the list moves on meanwhile."""
        return bool(await self.ask(Confirm(question, detail, verb)))

    @contextlib.asynccontextmanager
    async def progress(self, title: str) -> AsyncIterator[Callable[[int, int | None], bool]]:
        """Gives the `progress` argument of a long operation."""
        dialog = Progress(title)
        await self.app.push_screen(dialog)
        try:
            yield dialog.advance
        finally:
            dialog.dismiss()

    @on(Table.ExportRequested)
    def _export_requested(self, event: Table.ExportRequested) -> None:
        self._export(list(event.table.records))

    @flow
    async def _export(self, records: list[object]) -> None:
        async def write(values: Values) -> Path:
            export(records, path := Path(values["file"]).expanduser())
            return path

        rows = units.plural(len(records), "row")
        name = f"{self.NAME.lower().replace(' ', '-')}-{self.console.now:%Y%m%d-%H%M%S}.csv"
        if path := await self.ask(
            Form(f"Export {rows}", [Field("file", name, "name.csv or name.json")], "Export", write)
        ):
            self.say(f"wrote {rows} to {path.resolve()}")
