"""Browse, inspect and delete cache keys."""

import asyncio
import functools
from typing import ClassVar

from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from pgconsole import units
from pgconsole.cache.encoding import from_typed
from pgconsole.cache.figures import CATCH_ALL_NAMESPACES, KeyInfo
from pgconsole.db.values import pretty_json
from pgconsole.jobs.secrets import mask
from pgconsole.tui.dialogs import Field, Form, Values
from pgconsole.tui.pane import Pane, flow
from pgconsole.tui.panel import Reader
from pgconsole.tui.table import Column, Table
from pgconsole.tui.text import Line, facts, hints, moment, muted, paragraph, strong

_PAGE = 200
_BYTES_SHOWN, _BYTES_A_LINE = 1024, 8
_KEYS_NAMED = 5
_LARGEST_MASKED = 128 * 1024

COLUMNS: list[Column[KeyInfo]] = [
    Column("key", lambda info: info.key, grow=True, narrowest=24),
    Column("kind", lambda info: muted(info.kind), drop=2),
    Column("size", lambda info: units.size(info.bytes), right=True),
    Column(
        "expires in",
        lambda info: muted("never") if info.expires_in is None else units.age(info.expires_in),
        right=True,
    ),
    Column("age", lambda info: units.age(info.age), right=True, drop=1),
]


def _hex_dump(data: bytes) -> list[Line]:
    lines: list[Line] = []
    for start in range(0, min(len(data), _BYTES_SHOWN), _BYTES_A_LINE):
        piece = data[start : start + _BYTES_A_LINE]
        letters = "".join(chr(byte) if 32 <= byte < 127 else "·" for byte in piece)
        lines.append([piece.hex(" ").ljust(3 * _BYTES_A_LINE + 1), muted(letters)])
    rest = len(data) - _BYTES_SHOWN
    return [*lines, muted(f"… {rest:,} more bytes")] if rest > 0 else lines


class CacheKeys(Pane):
    """The cached keys in order, and the selected one's value. Looking does not count as a hit."""

    NAME = "Keys"
    FILTER_HINT = "how the keys start, such as user:4"
    CHANGING = frozenset({"delete", "delete_matching", "new"})
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("d", "delete", "delete", tooltip="delete this key, or the marked ones"),
        Binding("D", "delete_matching", "delete all", tooltip="delete every key that starts with the filter"),
        Binding("n", "new", "set", tooltip="store a value"),
        Binding("right,l", "turn(1)", "next page", key_display="→"),
        Binding("left,h", "turn(-1)", "previous page", key_display="←", show=False),
        Binding("v", "reveal", "reveal", tooltip="show or hide the fields that look like secrets"),
    ]
    DEFAULT_CSS = """
    CacheKeys Horizontal#browser { height: 1fr; }
    CacheKeys Table { width: 5fr; }
    CacheKeys Reader { width: 4fr; margin-left: 2; }
    """

    def __init__(self) -> None:
        super().__init__()
        self._page_starts = [""]
        self._more = False
        self._revealed: str | None = None
        self._shown: object = None
        self._one_at_a_time = asyncio.Lock()

    def panels(self) -> ComposeResult:
        self.table = Table(
            "Keys",
            COLUMNS,
            key=lambda info: info.key,
            empty="No keys here. Press / to look under another prefix.",
            markable=True,
        )
        self.value = Reader("Value")
        yield Horizontal(self.table, self.value, id="browser")

    async def load(self) -> None:
        catch_all = self.filter_text if self.filter_text in CATCH_ALL_NAMESPACES else None
        with self.filling(self.table):
            found = await self.pg.cache.browse(
                "" if catch_all else self.filter_text,
                namespace=catch_all,
                after=self._page_starts[-1],
                limit=_PAGE + 1,
            )
            self._more, page = len(found) > _PAGE, len(self._page_starts)
            self.table.show(found[:_PAGE])
            paged = f"page {page}" + (", → for more" if self._more else "")
            self.table.retitle(note=muted(paged if self._more or page > 1 else ""))
        await self._load_value()

    async def _load_value(self) -> None:
        async with self._one_at_a_time:
            await self._load_current_value()

    async def _load_current_value(self) -> None:
        """Fetches a value once for each time it is written, since it may be 16 MB."""
        info = self.table.current
        revealed = info is not None and info.key == self._revealed
        wanted = info and (info.key, info.written_at, revealed)
        if wanted == self._shown:
            return
        with self.filling(self.value):
            lines: list[Line] = []
            if info:
                size = f"{units.size(info.bytes)} of {info.kind}"
                about = facts(("written", moment(info.written_at)), ("size", size))
                lines = [strong(info.key), *about, "", *await self._value_lines(info, revealed)]
            self.value.show(lines, info and info.key)
            self._shown = wanted

    async def _value_lines(self, info: KeyInfo, revealed: bool) -> list[Line]:
        # Secrets cannot be found in bytes, nor quickly in a large value.
        if not revealed and (info.kind == "bytes" or info.bytes > _LARGEST_MASKED):
            return [hints(("v", "shows it, with nothing masked"))]
        entry = await self.pg.cache.inspect(info.key)
        if entry is None:
            return [muted("It has just expired or been deleted.")]
        if isinstance(entry.value, bytes):
            return _hex_dump(entry.value)
        # The key says what a bare value is, as in "reset_token:42".
        value = entry.value if revealed else mask({entry.key: entry.value})[entry.key]
        return paragraph(pretty_json(value))

    def action_reveal(self) -> None:
        info = self.table.current
        self._revealed = info.key if info and info.key != self._revealed else None
        self.reload()

    def filter_changed(self) -> None:
        self._page_starts = [""]
        self.table.reset()

    @on(Table.Highlighted)
    def _follow_cursor(self) -> None:
        self._revealed = None
        self._catch_up()

    # Not exclusive: cancelling a load would cost a connection for each key that the cursor passes.
    @work(group="value", exit_on_error=False)
    async def _catch_up(self) -> None:
        await self._load_value()

    @on(Table.Opened)
    def _read_value(self) -> None:
        self.value.focus()

    def action_back(self) -> None:
        if self.value.has_focus:
            self.table.focus()
        else:
            super().action_back()

    def action_turn(self, pages: int) -> None:
        if pages > 0 and self._more and self.table.records:
            self._page_starts.append(self.table.records[-1].key)
        elif pages < 0 and len(self._page_starts) > 1:
            self._page_starts.pop()
        else:
            return
        self.table.reset()
        self.reload()

    @flow
    async def action_delete(self) -> None:
        keys = [info.key for info in self.table.chosen]
        rest = [muted(f"and {len(keys) - _KEYS_NAMED:,} more")] if len(keys) > _KEYS_NAMED else []
        question = f"Delete {units.plural(len(keys), 'key')}?"
        if keys and await self.confirm(question, [*keys[:_KEYS_NAMED], *rest], "Delete"):
            deleted = await self.pg.cache.delete_many(keys)
            gone = f", {len(keys) - deleted:,} already gone" if deleted < len(keys) else ""
            self.say(f"{deleted:,} deleted{gone}")

    @flow
    async def action_delete_matching(self) -> None:
        prefix = self.filter_text
        if prefix in CATCH_ALL_NAMESPACES:
            self.say(f"the keys of {prefix} share no prefix; mark them, or filter by one", "warn")
            return
        total = await self.pg.cache.count(prefix)
        if not total:
            self.say("no keys to delete", "warn")
            return
        detail: list[Line] = [
            ["Every key that starts with ", strong(prefix)] if prefix else strong("The whole cache."),
            muted("Reads will miss until the application fills them again."),
        ]
        if await self.confirm(f"Delete {units.plural(total, 'key')}?", detail, "Delete"):
            async with self.progress("Deleting") as advance:
                cache = self.pg.cache
                delete = functools.partial(cache.delete_prefix, prefix) if prefix else cache.clear
                deleted = await delete(progress=lambda done, _: advance(done, total))
            self.say(f"{deleted:,} deleted")

    @flow
    async def action_new(self) -> None:
        async def store(values: Values) -> str:
            ttl = units.parse_duration(values["ttl"]) if values["ttl"].strip() else None
            await self.pg.cache.set(values["key"], from_typed(values["value"]), ttl)
            return values["key"]

        fields = [
            Field("key", "" if self.filter_text in CATCH_ALL_NAMESPACES else self.filter_text, "user:42"),
            Field("value", hint="JSON, or plain text", multiline=True),
            Field("ttl", "5m", "empty keeps it until it is evicted"),
        ]
        if key := await self.ask(Form("Set a key", fields, "Set", store)):
            self.say(f"set {key}")
