"""PostgreSQL's sessions, and who blocks whom."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from pgconsole import units
from pgconsole.db.work import Statement, each


@dataclass(frozen=True, slots=True)
class Backend:
    pid: int
    role: str | None
    database: str | None
    application: str | None
    client: str | None
    kind: str | None
    state: str | None
    waiting_for: str | None
    query: str | None
    """The running statement, or the last one."""
    transaction_seconds: float | None
    state_seconds: float | None
    lock: str | None
    """What it is waiting to lock."""
    lock_seconds: float | None
    blocked_by: list[int]
    """0 stands for a prepared transaction."""
    vacuum_lag: int | None
    """By how many transactions it holds vacuum back."""
    here: bool
    """In this database."""
    hidden: bool
    """Another role's, whose details need pg_read_all_stats."""
    seen_at: datetime
    depth: int = 0
    """How far down a chain of waits it is."""
    blocks: int = 0
    """How many sessions are listed beneath it."""

    @property
    def who(self) -> str:
        name = self.role or self.kind or "the server"
        return name + (f" ({self.application})" if self.application else "")

    @property
    def doing(self) -> str:
        if self.lock:
            return f"waits for {self.lock}"
        return self.state or ("hidden" if self.hidden else "starting")

    @property
    def quiet(self) -> bool:
        """Idle, as far as can be seen, and in nobody's way."""
        idle = self.state == "idle" or (self.hidden and self.vacuum_lag is None)
        return idle and not (self.blocks or self.depth or self.lock)

    @property
    def branch(self) -> str:
        """The pid, indented beneath its blocker."""
        return f"{'  ' * min(self.depth - 1, 3)}└ {self.pid}" if self.depth else str(self.pid)

    def describe(self) -> tuple[str, ...]:
        """Evidence, for someone who is deciding whether to end it."""
        place = f" from {self.client}" if self.client else ""
        lines = [
            f"backend {self.pid}: {self.who}{place}"
            + ("" if self.here else f", in {self.database or 'no database'}")
        ]
        if self.hidden:
            return (*lines, "its state and statement are hidden from a role without pg_read_all_stats")
        opened = self.transaction_seconds
        lines.append(
            f"{self.doing} for {units.age(self.state_seconds)}"
            + ("" if opened is None else f"; the transaction began {units.age(opened)} ago")
        )
        if self.query:
            lines.append(f"{'running' if self.state == 'active' else 'last ran'}: {self.statement}")
        return tuple(lines)

    @property
    def statement(self) -> str:
        """`query` on one line."""
        return " ".join((self.query or "").split())


def read_backends() -> Statement[list[Backend]]:
    return Statement("SELECT * FROM pgconsole.backends()", (), lambda rows: _in_chains(each(Backend)(rows)))


def _in_chains(backends: Sequence[Backend]) -> list[Backend]:
    """Each blocker followed by those that wait for it. The longest chain comes first, then the oldest transaction."""
    by_pid = {backend.pid: backend for backend in backends}
    waiters: defaultdict[int | None, list[Backend]] = defaultdict(list)
    for backend in sorted(backends, key=lambda backend: -(backend.lock_seconds or 0)):
        blockers = [by_pid[pid] for pid in backend.blocked_by if pid in by_pid]
        # Of several, the one that does not wait itself, or else has waited longest, is nearest the cause.
        first = max(blockers, key=lambda other: (not other.lock, other.lock_seconds or 0), default=None)
        waiters[first.pid if first else None].append(backend)
    placed: set[int] = set()

    def chain(head: Backend) -> list[Backend]:
        members, pending = [], [(head, 0)]
        while pending:
            backend, depth = pending.pop()
            if backend.pid not in placed:
                placed.add(backend.pid)
                members.append((backend, depth))
                pending += [(waiter, depth + 1) for waiter in reversed(waiters[backend.pid])]
        sizes: Counter[int] = Counter()
        for backend, _ in reversed(members):
            sizes[backend.pid] = 1 + sum(sizes[waiter.pid] for waiter in waiters[backend.pid])
        return [replace(backend, depth=depth, blocks=sizes[backend.pid] - 1) for backend, depth in members]

    # What no head leads to is in a deadlock, which PostgreSQL is about to break.
    chains = [members for head in (*waiters[None], *backends) if (members := chain(head))]
    chains.sort(key=lambda c: (-len(c), c[0].state == "idle", -(c[0].transaction_seconds or 0), c[0].pid))
    return [backend for members in chains for backend in members]
