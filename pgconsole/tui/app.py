"""The console: its tabs, its connection and its keys."""

import asyncio
import contextlib
import functools
import inspect
import os
import select
import signal
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any, ClassVar

import psycopg
from rich.traceback import Traceback
from textual import events, work
from textual.app import App, ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.screen import Screen
from textual.timer import Timer
from textual.widget import Widget
from textual.widgets import Input, TextArea

from pgconsole import units
from pgconsole.client import AsyncClient
from pgconsole.db.failures import explain
from pgconsole.db.session import identify
from pgconsole.errors import Error
from pgconsole.tui.chrome import Footer, Header, Subheader, keys
from pgconsole.tui.dialogs import Page
from pgconsole.tui.feed import Feed
from pgconsole.tui.help import help_page
from pgconsole.tui.pane import Pane
from pgconsole.tui.panel import Reader
from pgconsole.tui.tabs import TABS
from pgconsole.tui.text import Span, Tone
from pgconsole.tui.theme import PALETTES

_SIGNS = {"good": "✓", "warn": "!", "bad": "✗"}
_SILENCE_SECONDS = 5


class Console(App[None]):
    TITLE = "pgconsole"
    CSS_PATH = "console.tcss"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (120, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-short"), (36, "-tall")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(str(number), f"tab({number})", show=False) for number in range(1, len(TABS) + 1)),
        Binding("left_square_bracket", "view(-1)", show=False),
        Binding("right_square_bracket", "view(1)", show=False),
        Binding("colon", "command_palette", show=False),
        Binding("t", "toggle_theme", show=False),
        Binding("question_mark", "help", "help", key_display="?"),
        Binding("q", "quit", "quit"),
        Binding("ctrl+c", "quit", show=False),
        Binding("ctrl+q", "quit", show=False, priority=True),
    ]

    def __init__(self, dsn: str | None, *, read_only: bool = False, actor: str | None = None) -> None:
        """Raises if the database cannot be reached now; later outages are waited out."""
        super().__init__(ansi_color=True if os.environ.get("NO_COLOR") else None)
        self.pg = AsyncClient(dsn, read_only=read_only, actor=actor, pool_size=4)
        self._link = self.pg.database.open_link()
        """For the header alone, so that it is never kept waiting by a pane's slow query."""
        self.feed = Feed(self.pg)
        self.tabs = TABS
        self.outage: str | None = None
        """Why the data on screen is stale."""
        self.pane: Pane | None = None
        self.greeting: str | None = None
        """Said at the start, and kept on the help page."""
        self._host = self._link.connection.info.host
        self._identity, self._contact = self._link.run(identify()), time.monotonic()
        self._recheck = asyncio.Event()
        self._panes: dict[type[Pane], Pane] = {}
        self._last_focus: dict[Pane, Widget | None] = {}
        self._came_from: type[Pane] | None = None
        self._body = Container(id="body")
        self._chrome = (Header(), Subheader(), Footer())
        self._message = Reader(id="message")
        self._message.can_focus = self._message.FADES_WHEN_STALE = False
        self._message_timer: Timer | None = None
        self.animation_level = "none"
        for palette in PALETTES.values():
            self.register_theme(palette.theme)
        light_terminal = os.environ.get("PGCONSOLE_THEME") == "light"
        self.theme = "plain" if self.no_color else "light" if light_terminal else "dark"

    @property
    def place(self) -> str:
        return f"{self._identity.database}@{'local' if self._host.startswith('/') else self._host}"

    @property
    def role(self) -> str:
        return self._identity.role

    @property
    def standby(self) -> bool:
        return self._identity.standby

    @property
    def read_only(self) -> bool:
        return self.pg.database.read_only or self.standby or not self._identity.may_write

    @property
    def seconds_since_contact(self) -> float:
        return time.monotonic() - self._contact

    @property
    def now(self) -> datetime:
        """By the database's clock."""
        return self._identity.now + timedelta(seconds=self.seconds_since_contact)

    @property
    def siblings(self) -> tuple[type[Pane], ...]:
        """The views of the tab in view."""
        return next((panes for panes in self.tabs.values() if type(self.pane) in panes), ())

    def compose(self) -> ComposeResult:
        header, subheader, footer = self._chrome
        yield from (header, subheader, self._body, self._message, footer)

    async def on_mount(self) -> None:
        await self._switch(self.tabs["Overview"][0])
        self._watch_connection()
        self.run_worker(self.feed.follow())
        if not self.is_headless:
            self.set_interval(1, _quit_if_terminal_is_gone)
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)
        if self.greeting:
            self.say(self.greeting, "accent")

    async def on_unmount(self) -> None:
        self.workers.cancel_all()
        await self.pg.close()
        self._link.close()

    # The connection

    def check_connection(self) -> None:
        if not self.outage:
            self._recheck.set()

    @work
    async def _watch_connection(self) -> None:
        while True:
            was_out, was_read_only = self.outage, self.read_only
            try:
                async with asyncio.timeout(_SILENCE_SECONDS + 1):
                    if not self._link.idle or self._link.hung_up:
                        self._link.close()
                        self._link = await self.pg.runner.open_link()
                        self._host = self._link.connection.info.host
                    self._identity = await self._link.run_async(identify())
                self._contact, self.outage = time.monotonic(), None
            except TimeoutError:
                self.outage = "the database does not answer"
            except (Error, psycopg.Error) as error:
                self.outage = explain(error)
            if self.outage != was_out or self.read_only != was_read_only:
                self._body.screen.set_class(bool(self.outage), "stale")
                self._body.screen.refresh()
                self._redraw_chrome()
                if self.pane and not self.outage:
                    self.pane.reload()
            self._chrome[0].redraw()
            self._recheck.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._recheck.wait(), 1.02 - self.now.microsecond / 1e6)

    def _redraw_chrome(self) -> None:
        for part in self._chrome:
            part.redraw()

    # Moving about

    async def on_event(self, event: events.Event) -> None:
        """Finish each key's action before the next key is routed.

        Over a slow link keys arrive in bursts, and the letters typed after `/` would otherwise reach the
        table as commands.
        """
        if isinstance(event, events.Key) and not event.is_forwarded:
            bound = self.screen.active_bindings.get(event.key)
            # Textual keeps a binding for "slash" active inside a text box.
            typed = self.focused and self.focused.check_consume_key(event.key, event.character)
            if bound and bound.enabled and not typed:
                await self._finish_typing()
                if await self.run_action(bound.binding.action, bound.node):
                    return
        await super().on_event(event)

    async def _finish_typing(self) -> None:
        """Letters go through the box's own queue, and a key such as Enter must not overtake them."""
        typed = asyncio.Event()
        if isinstance(self.focused, Input | TextArea) and self.focused.call_later(typed.set):
            with contextlib.suppress(TimeoutError):  # The box may be removed meanwhile.
                await asyncio.wait_for(typed.wait(), 1)

    def show_pane(self, kind: type[Pane]) -> None:
        self._came_from = None
        self.call_next(self._switch, kind)

    def go(self, name: str, filter_text: str | None = None) -> None:
        """Jump to the pane with this `NAME`. Escape comes back."""
        kind = next(pane for panes in self.tabs.values() for pane in panes if name == pane.NAME)
        self._came_from = type(self.pane) if self.pane and type(self.pane) is not kind else self._came_from
        self.call_next(self._switch, kind, filter_text)

    def go_back(self) -> None:
        if self._came_from:
            self.show_pane(self._came_from)

    async def _switch(self, kind: type[Pane], filter_text: str | None = None) -> None:
        with self.batch_update():
            if leaving := self.pane:
                self._last_focus[leaving] = self._body.screen.focused
                self._body.screen.set_focus(None)
                leaving.display = False
                leaving.reload()
            if kind not in self._panes:
                self._panes[kind] = kind()
                await self._body.mount(self._panes[kind])
            pane = self.pane = self._panes[kind]
            pane.display = True
            if filter_text is None and (focused := self._last_focus.get(pane)):
                self._body.screen.set_focus(focused, scroll_visible=False)
            else:
                pane.focus_first()
            if filter_text is None:
                pane.reload()
            else:
                pane.set_filter(filter_text)
            self._redraw_chrome()

    def action_tab(self, number: int) -> None:
        panes = list(self.tabs.values())[number - 1]
        if type(self.pane) in panes:
            self.action_view(1)
        else:
            self.show_pane(panes[0])

    def action_view(self, step: int) -> None:
        if self.pane and len(views := self.siblings) > 1:
            self.show_pane(views[(views.index(type(self.pane)) + step) % len(views)])

    def on_descendant_focus(self) -> None:
        # A blinking cursor would keep an idle console repainting.
        if isinstance(self.focused, Input | TextArea):
            self.focused.cursor_blink = False

    # Messages, help and the palette

    def say(self, message: str, tone: Tone = "good") -> None:
        """On the line above the keys, for a while."""
        self._message.show([Span(f"{_SIGNS.get(tone, '·')} {message}", tone)] if message else [])
        if self._message_timer:
            self._message_timer.stop()
        self._message_timer = self.set_timer(15 if tone == "bad" else 8, lambda: self._message.show([]))

    def copy_to_clipboard(self, text: str) -> None:
        super().copy_to_clipboard(text)  # By OSC 52, which also works over SSH.
        self.say(f"copied {units.plural(len(text.splitlines()), 'line')}")

    def action_help(self) -> None:
        assert self.pane
        notes = [self.greeting] if self.greeting else []
        if self.read_only:
            notes.append("This console is read-only, so the keys that change things are unbound.")
        if self.feed.obstacle:
            notes.append(f"Events come by polling, once a second: {self.feed.obstacle}.")
        purpose = inspect.cleandoc(self.pane.__doc__ or "").partition("\n")[0]
        self.push_screen(Page("Help", help_page(self.screen, self.pane.NAME, purpose, notes)))

    def action_toggle_theme(self) -> None:
        self.theme = {"dark": "light", "light": "dark"}.get(self.theme, self.theme)

    def get_system_commands(self, screen: Screen[Any]) -> Iterator[SystemCommand]:
        for key, binding, owner in keys(screen):
            if isinstance(owner, Pane) and binding.action != "back":
                title = (binding.tooltip or binding.description).capitalize()
                yield SystemCommand(title, f"key: {key}", functools.partial(owner.run_action, binding.action))
        for tab, panes in self.tabs.items():
            for pane in panes:
                title = f"Go to {tab}" if tab == pane.NAME else f"Go to {tab}: {pane.NAME}"
                purpose = (pane.__doc__ or "").partition("\n")[0]
                yield SystemCommand(title, purpose, functools.partial(self.show_pane, pane))
        elsewhere = (pane for panes in self.tabs.values() for pane in panes if pane is not type(self.pane))
        for pane in elsewhere:
            for binding in () if self.read_only else pane.changing_keys():
                title = f"{pane.NAME}: {binding.tooltip or binding.description}"
                hint = f"go there, choose a row and press {binding.key_display or binding.key}"
                yield SystemCommand(title, hint, functools.partial(self._lead_to, pane, binding))
        yield SystemCommand("Switch between light and dark", "key: t", self.action_toggle_theme)
        yield SystemCommand("Help", "key: ?", self.action_help)
        yield SystemCommand("Quit", "key: q", self.exit)

    def _lead_to(self, pane: type[Pane], binding: Binding) -> None:
        self.show_pane(pane)
        self.say(
            f"press {binding.key_display or binding.key} to {binding.tooltip or binding.description}",
            "accent",
        )

    def _handle_exception(self, error: Exception) -> None:
        """Textual's own report prints local variables, and with them the DSN and payloads."""
        self._return_code = 1
        if self._exception is None:
            self._exception = error
            self._exception_event.set()
        cause = getattr(error, "error", error)  # A worker's failure wraps the real one.
        self.panic(Traceback.from_exception(type(cause), cause, cause.__traceback__, show_locals=False))


def _quit_if_terminal_is_gone() -> None:
    """A dropped SSH session may send no SIGHUP, and Textual would then spin on end of file."""
    terminal = select.poll()
    terminal.register(0, select.POLLHUP)
    if any(event & select.POLLHUP for _, event in terminal.poll(0)):
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGHUP)
