"""PostgreSQL's sessions."""

from collections.abc import Sequence
from datetime import datetime
from typing import ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from pgconsole import units
from pgconsole.health.backends import Backend
from pgconsole.tui.pane import Pane, flow
from pgconsole.tui.panel import Reader
from pgconsole.tui.table import Column, Table
from pgconsole.tui.text import Line, Span, facts, figure, muted, paragraph

ENDING_KEYS = (
    Binding("c", "cancel", "cancel", tooltip="cancel the backend's statement"),
    Binding("x", "terminate", "terminate", tooltip="terminate the backend"),
)


async def end_backend(
    pane: Pane, pid: int, seen_at: datetime | None, evidence: Sequence[str], *, terminate: bool
) -> None:
    """Only in a `flow`."""
    question = f"Terminate backend {pid}?" if terminate else f"Cancel the statement of backend {pid}?"
    effect = "Its connection closes and its" if terminate else "Its statement fails and its"
    detail: list[Line] = [*(muted(line[:200]) for line in evidence[:3]), "", f"{effect} transaction is lost."]
    if await pane.confirm(question, detail, "Terminate" if terminate else "Stop it"):
        await (pane.pg.health.terminate if terminate else pane.pg.health.cancel)(pid, seen_at)
        pane.say(f"terminated backend {pid}" if terminate else f"cancelled the statement of backend {pid}")


def _state(backend: Backend) -> Span:
    if backend.lock:
        return Span(backend.doing, "warn")
    return (
        muted(backend.doing) if backend.quiet else Span(backend.doing, "bad" if backend.blocks else "plain")
    )


_COLUMNS: Sequence[Column[Backend]] = (
    Column("pid", lambda b: Span(b.branch, "strong" if b.blocks else "plain")),
    Column("who", lambda b: b.who, widest=24, drop=1),
    Column("database", lambda b: muted(b.database or "–"), widest=16, drop=3),
    Column("state", _state, widest=28),
    Column("for", lambda b: figure(units.age(b.lock_seconds or b.state_seconds)), right=True),
    Column("transaction", lambda b: figure(units.age(b.transaction_seconds)), right=True, drop=2),
    Column("blocks", lambda b: figure(str(b.blocks), "bad"), right=True),
    Column("statement", lambda b: Span(b.statement[:300], "muted" if b.quiet else "plain"), grow=True),
)


class Activity(Pane):
    """PostgreSQL's sessions, and who blocks whom."""

    NAME = "Activity"
    FILTER_HINT = "a pid, role, application, state or part of a statement"
    CHANGING = frozenset({"cancel", "terminate"})
    BINDINGS: ClassVar[list[BindingType]] = [
        *ENDING_KEYS,
        Binding("i", "idle", "idle", tooltip="show or hide idle sessions"),
    ]
    DEFAULT_CSS = "Activity Reader { height: 35%; min-height: 7; }"

    def panels(self) -> ComposeResult:
        self._with_idle = False
        self.table = Table(
            "Sessions", _COLUMNS, lambda b: b.pid, empty="No session is busy. Press i to see idle ones."
        )
        self.detail = Reader("Session")
        yield from (self.table, self.detail)

    async def load(self) -> None:
        with self.filling(self.table):
            backends = await self.pg.health.backends()
            words = self.filter_text.lower().split()
            self.table.show(
                [b for b in backends if _mentions(b, words) and (words or self._with_idle or not b.quiet)]
            )
            self.table.retitle(note=_tally(backends))
            self._show_detail()

    @on(Table.Highlighted)
    def _show_detail(self) -> None:
        backend = self.table.current
        self.detail.show(_detail(backend) if backend else [], backend and backend.pid)

    def action_idle(self) -> None:
        self._with_idle = not self._with_idle
        self.reload()

    @flow
    async def action_cancel(self) -> None:
        if (backend := self.table.current) and (backend.state or "").startswith("idle"):
            self.say(f"backend {backend.pid} is running no statement; x ends its session", "warn")
        elif backend:
            await end_backend(self, backend.pid, backend.seen_at, backend.describe(), terminate=False)

    @flow
    async def action_terminate(self) -> None:
        if backend := self.table.current:
            await end_backend(self, backend.pid, backend.seen_at, backend.describe(), terminate=True)


def _mentions(backend: Backend, words: list[str]) -> bool:
    text = f"{backend.pid} {backend.who} {backend.database} {backend.doing} {backend.query or ''}".lower()
    return all(word in text for word in words)


def _tally(backends: Sequence[Backend]) -> Line:
    waiting = sum(bool(backend.lock) for backend in backends)
    hidden = sum(backend.hidden and backend.role is not None for backend in backends)
    return [
        muted(f"{len(backends)} in all, {sum(not backend.quiet for backend in backends)} busy"),
        Span(f", {waiting} blocked", "warn") if waiting else "",
        muted(f", {hidden} hidden without pg_read_all_stats" if hidden else ""),
    ]


def _detail(backend: Backend) -> list[Line]:
    blockers = ", ".join(str(pid or "a prepared transaction") for pid in backend.blocked_by)
    lag = backend.vacuum_lag
    return [
        *backend.describe()[:2],
        *facts(
            ("blocked by", blockers or None),
            ("wait event", backend.waiting_for if backend.state == "active" else None),
            ("holds vacuum back by", units.plural(lag, "transaction") if lag else None),
        ),
        *paragraph(backend.query or "", "accent"),
    ]
