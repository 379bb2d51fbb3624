"""Questions and answers in a box over the pane."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import psycopg
from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.suggester import SuggestFromList
from textual.widgets import Button, Input, Label, TextArea

from pgconsole import printable
from pgconsole.db.failures import explain
from pgconsole.errors import Error
from pgconsole.tui.panel import Reader
from pgconsole.tui.text import Line, Span, hints, muted

T = TypeVar("T")


class Dialog(ModalScreen[T | None]):
    """Escape dismisses it with None."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss", show=False)]

    def __init__(self, title: str) -> None:
        super().__init__()
        self._title = title

    def box(self) -> Vertical:
        box = Vertical(classes="box")
        box.border_title = Content(printable.line(self._title, 70))
        return box


def _note(lines: Sequence[Line] = (), id: str | None = None) -> Reader:
    reader = Reader(lines=lines, id=id, classes="note")
    reader.can_focus = False
    return reader


def _buttons(verb: str) -> Horizontal:
    return Horizontal(
        Button("Back" if verb.startswith("Cancel") else "Cancel", id="cancel", compact=True),
        Button(Content(verb), id="go", compact=True),
        classes="buttons",
    )


class Confirm(Dialog[bool]):
    AUTO_FOCUS = "#cancel"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "dismiss(True)", show=False),
        Binding("n,q", "dismiss", show=False),
        Binding("left,h,right,l", "app.focus_next", show=False),
    ]

    def __init__(self, question: str, detail: Sequence[Line], verb: str) -> None:
        super().__init__(question)
        self._detail, self._verb = detail, verb

    def compose(self) -> ComposeResult:
        with self.box():
            yield _note([*self._detail, "", hints(("y", self._verb.lower()), ("esc", "leave it"))])
            yield _buttons(self._verb)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.dismiss(event.button.id == "go")


class Page(Dialog[None]):
    """Something long to read."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("q,enter,question_mark", "dismiss", show=False)]

    def __init__(self, title: str, lines: Sequence[Line]) -> None:
        super().__init__(title)
        self._lines = lines

    def compose(self) -> ComposeResult:
        with self.box() as box:
            box.border_subtitle = "j k scroll · y copy · esc close"
            yield Reader(lines=self._lines)


class Progress(Dialog[None]):
    """Pass `advance` as an operation's `progress`. Escape stops it after the current batch."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "stop", show=False)]

    def __init__(self, title: str) -> None:
        super().__init__(title)
        self._carry_on = True
        self._bar = _note(["", "", hints(("esc", "stop after this batch"))])

    def compose(self) -> ComposeResult:
        with self.box():
            yield self._bar

    def advance(self, done: int, total: int | None) -> bool:
        filled = min(30 * done // total, 30) if total else 0
        bar = [Span("█" * filled, "accent"), Span("░" * (30 - filled), "rule")]
        last = hints(("esc", "stop after this batch")) if self._carry_on else muted("stopping")
        self._bar.show([[bar, f"  {done:,}", muted(f" of {total:,}" if total else "")], "", last])
        return self._carry_on

    def action_stop(self) -> None:
        self._carry_on = False


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    value: str = ""
    hint: str = ""
    choices: Sequence[str] = ()
    """Offered as the user types, and by the up and down keys."""
    multiline: bool = False


Values = dict[str, str]


class Form(Dialog[T]):
    """Stays open, showing the error, until `submit` succeeds; then it is dismissed with that result."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+s", "submit", show=False, priority=True),
        Binding("y", "submit", show=False),  # Only from the buttons: a field takes it as text.
        Binding("down", "offer(1)", show=False),
        Binding("up", "offer(-1)", show=False),
    ]

    def __init__(
        self,
        title: str,
        fields: Sequence[Field],
        verb: str,
        submit: Callable[[Values], Awaitable[T]],
        *,
        intro: Sequence[Line] = (),
        preview: Callable[[Values], Awaitable[Sequence[Line]]] | None = None,
        derive: Callable[[Values], Values] | None = None,
        cautious: bool = False,
    ) -> None:
        """`preview` says what submitting would do. `derive` fills in fields that the user has not touched.

        A `cautious` form is a confirmation too, so it starts on Cancel.
        """
        super().__init__(title)
        self._fields = {field.name: field for field in fields}
        self._verb, self._submit, self._intro, self._preview, self._derive = (
            verb,
            submit,
            intro,
            preview,
            derive,
        )
        self._editors = {field.name: _editor(field) for field in fields}
        self._prefilled = self._typed()
        self._feedback = _note(id="feedback")
        self._submitting = False
        self._submitted: Values | None = None
        self._cautious = cautious

    def compose(self) -> ComposeResult:
        with self.box() as box:
            keys = "y or ctrl+s" if self._cautious else "ctrl+s"
            box.border_subtitle = f"tab next · {keys} {self._verb.lower()} · esc cancel"
            if self._intro:
                yield _note([*self._intro, ""])
            for name, editor in self._editors.items():
                yield Horizontal(Label(Content(name)), editor, classes="field")
            yield self._feedback
            yield _buttons(self._verb)

    def on_mount(self) -> None:
        if self._cautious:
            self.query_one("#cancel").focus()
        self._changed()

    def _typed(self) -> Values:
        return {name: e.text if isinstance(e, TextArea) else e.value for name, e in self._editors.items()}

    def _values(self) -> Values:
        """A prefilled value is shown in printable form; left alone, it stands for the original."""
        return {
            name: self._fields[name].value if text == _shown(self._fields[name]) else text
            for name, text in self._typed().items()
        }

    @on(Input.Changed)
    @on(TextArea.Changed)
    def _changed(self) -> None:
        typed = self._typed()
        for name, value in (self._derive(self._values()) if self._derive else {}).items():
            editor = self._editors[name]
            if typed[name] == self._prefilled[name] and not editor.has_focus:
                text = self._prefilled[name] = _shown(
                    Field(name, value, multiline=isinstance(editor, TextArea))
                )
                if text != typed[name]:
                    setattr(editor, "text" if isinstance(editor, TextArea) else "value", text)
        if self._values() != self._submitted:  # Or the preview would replace the error.
            self._show_preview()

    @work(exclusive=True)
    async def _show_preview(self) -> None:
        try:
            self._feedback.show(await self._preview(self._values()) if self._preview else ())
        except (Error, psycopg.Error) as error:
            self._feedback.show([muted(explain(error))])

    def action_offer(self, step: int) -> None:
        editor = self.focused
        if isinstance(editor, Input) and (
            choices := list(map(printable.line, self._fields[editor.name or ""].choices))
        ):
            index = choices.index(editor.value) + step if editor.value in choices else min(step, 0)
            editor.value = choices[index % len(choices)]
            editor.cursor_position = len(editor.value)
        else:
            (self.focus_next if step > 0 else self.focus_previous)()

    @on(Button.Pressed, "#cancel")
    def _cancel(self) -> None:
        self.dismiss()

    @on(Input.Submitted)
    @on(Button.Pressed, "#go")
    def action_submit(self) -> None:
        if not self._submitting:
            self._submitting, self._submitted = True, self._values()
            self.workers.cancel_node(self)
            self.run_worker(self._try_to_submit(), group="submit")

    async def _try_to_submit(self) -> None:
        try:
            self.dismiss(await self._submit(self._values()))
        except (Error, psycopg.Error) as error:
            self._feedback.show([Span(f"✗ {explain(error)}", "bad")])
            self._submitting = False


def _shown(field: Field) -> str:
    return (printable.block if field.multiline else printable.line)(field.value, len(field.value))


def _editor(field: Field) -> Input | TextArea:
    if field.multiline:
        return TextArea(
            _shown(field), name=field.name, compact=True, placeholder=field.hint, highlight_cursor_line=False
        )
    suggester = SuggestFromList(map(printable.line, field.choices)) if field.choices else None
    return Input(
        _shown(field), printable.line(field.hint), name=field.name, suggester=suggester, compact=True
    )
