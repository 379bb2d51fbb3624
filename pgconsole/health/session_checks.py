"""Checks of what PostgreSQL's sessions are doing: locks, old transactions, connections and notifications."""

from collections import Counter
from dataclasses import dataclass

from pgconsole import units
from pgconsole.db.work import Statement, each, scalar
from pgconsole.health.backends import Backend, read_backends
from pgconsole.health.examination import Context, Examination, Findings
from pgconsole.health.problem import Problem, Severity, Skipped

_MOST_LISTED = 5
_MOST_WAL_KEPT = 1 << 30


@dataclass(frozen=True, slots=True)
class _Holder:
    kind: str
    name: str
    quoted: str
    active: bool
    seconds: float | None
    vacuum_lag: int | None
    wal_bytes: float | None
    database: str | None


def _read_backends(_: object) -> Statement[list[Backend]]:
    return read_backends()


def _read_holders(_: object) -> Statement[list[_Holder]]:
    return Statement("SELECT * FROM pgconsole.health_holders()", (), each(_Holder))


def _how_to_end(backend: Backend) -> str:
    if backend.state == "active":
        return f"Let it finish, or stop its statement: `pgconsole backends cancel {backend.pid}`"
    return f"Have its client commit, or end it and roll its work back: `pgconsole backends terminate {backend.pid}`"


def blocking(examination: Examination) -> Findings:
    backends = yield from examination.once(_read_backends)
    problems = []
    for index, head in enumerate(backends):
        if head.depth:
            continue
        # Waiting for an advisory lock is how an application takes turns on purpose.
        waiters = [
            backend
            for backend in backends[index : index + head.blocks + 1]
            if backend.here and backend.lock and backend.lock != "an advisory lock"
        ]
        longest = max((waiter.lock_seconds or 0 for waiter in waiters), default=0)
        if not waiters or longest < examination.context.lock_wait:
            continue
        waits = [
            f"backend {waiter.pid} has waited {units.age(waiter.lock_seconds)} for {waiter.lock}"
            + (f": {waiter.statement}" if waiter.query else "")
            for waiter in waiters[:_MOST_LISTED]
        ]
        blocks = f"blocks {units.plural(len(waiters), 'session')} for up to {units.age(longest)}"
        if 0 in head.blocked_by:
            fix = "Find it in pg_prepared_xacts, then COMMIT PREPARED or ROLLBACK PREPARED"
            summary = f"a prepared transaction {blocks}"
            problems.append(
                Problem("blocking", "problem", "postgres", summary, fix, tuple(waits), str(head.pid))
            )
        elif head.blocks and not head.lock:
            problems.append(
                Problem(
                    "blocking",
                    "problem",
                    "postgres",
                    f"backend {head.pid} ({head.doing}) {blocks}",
                    _how_to_end(head),
                    (*head.describe(), *waits),
                    key=str(head.pid),
                    backend=head.pid,
                    seen_at=head.seen_at,
                )
            )
    return problems


def _harm(context: Context, seconds: float | None, lag: int) -> Severity | None:
    """An old transaction hurts by how much has happened since it began."""
    old = seconds is not None and seconds >= context.transaction_age
    if lag >= context.transaction_lag and (old or seconds is None):
        return "problem"
    return "warning" if old else None


def _cannot_remove(lag: int) -> str:
    return f"vacuum cannot remove what the last {units.plural(lag, 'transaction')} left dead, so tables grow"


def old_transactions(examination: Examination) -> Findings:
    context = examination.context
    backends = yield from examination.once(_read_backends)
    # Autovacuum's own ANALYZE is nobody's to end, and a session that is blocked is a victim.
    holders = [
        b for b in backends if b.vacuum_lag is not None and b.kind != "autovacuum worker" and not b.lock
    ]
    holders.sort(key=lambda backend: (-(backend.vacuum_lag or 0), -(backend.transaction_seconds or 0)))
    findings: list[Problem | Skipped] = []
    for backend in holders:
        lag, seconds = backend.vacuum_lag or 0, backend.transaction_seconds
        if len(findings) < _MOST_LISTED and (severity := _harm(context, seconds, lag)):
            standby = backend.database is None
            extent = f"by {units.count(lag)} transactions" if seconds is None else f"for {units.age(seconds)}"
            findings.append(
                Problem(
                    "old transactions",
                    severity,
                    "postgres",
                    f"{'a standby behind ' if standby else ''}backend {backend.pid} has held vacuum back {extent}",
                    "End the long query on that standby" if standby else _how_to_end(backend),
                    (*backend.describe(), _cannot_remove(lag)),
                    key=str(backend.pid),
                    backend=None if standby else backend.pid,
                    seen_at=backend.seen_at,
                )
            )
    for holder in (yield from examination.once(_read_holders)):
        lag = holder.vacuum_lag or 0
        if holder.kind == "prepared" and (severity := _harm(context, holder.seconds, lag)):
            findings.append(
                Problem(
                    "old transactions",
                    severity,
                    "postgres",
                    f"prepared transaction {holder.quoted} has held vacuum back for {units.age(holder.seconds)}",
                    f"In database {holder.database}: COMMIT PREPARED or ROLLBACK PREPARED {holder.quoted}",
                    (_cannot_remove(lag),),
                    key=holder.name,
                )
            )
    if any(backend.hidden and backend.role for backend in backends):
        reason = (
            f"cannot see how old other roles' transactions are; GRANT pg_read_all_stats TO {context.role}"
        )
        findings.append(Skipped("old transactions", reason))
    return findings


def replication_slots(examination: Examination) -> Findings:
    problems = []
    for slot in (yield from examination.once(_read_holders)):
        lag, wal = slot.vacuum_lag or 0, slot.wal_bytes or 0
        # A slot that nobody reads can only fall further behind, so it is reported early.
        behind = lag >= examination.context.transaction_lag / (1 if slot.active else 100) and lag > 0
        if slot.kind != "slot" or not (behind or (not slot.active and wal >= _MOST_WAL_KEPT)):
            continue
        harm = (
            f"holds vacuum back by {units.count(lag)} transactions"
            if behind
            else f"keeps {units.size(wal)} of WAL"
        )
        problems.append(
            Problem(
                "replication slots",
                "problem" if lag >= examination.context.transaction_lag else "warning",
                "postgres",
                f"{'' if slot.active else 'inactive '}replication slot {slot.name} {harm}",
                "End the long query on its standby, or find out why its reader is behind"
                if slot.active
                else f"Start its reader, or if that is gone for good: SELECT pg_drop_replication_slot({slot.quoted})",
                (*([_cannot_remove(lag)] if lag else []), f"{units.size(wal)} of WAL stays on disk for it"),
                key=slot.name,
            )
        )
    return problems


_RAISE_THE_CAP = {
    "server": "raise max_connections",
    "database": "raise the database's CONNECTION LIMIT",
    "role": "raise the role's CONNECTION LIMIT",
}


def connections(examination: Examination) -> Findings:
    problems = []
    for scope, name, used, cap in (
        yield from Statement("SELECT * FROM pgconsole.health_connections()", (), list)
    ):
        if used < 0.8 * cap:
            continue
        users = Counter(
            f"{backend.who}, {backend.state or 'state hidden'}"
            for backend in (yield from examination.once(_read_backends))
            if backend.role and name in (None, backend.database if scope == "database" else backend.role)
        )
        problems.append(
            Problem(
                "connections",
                "problem" if used >= 0.95 * cap else "warning",
                "postgres",
                f"{used} of {cap} connections are in use" + (f" for {scope} {name}" if name else ""),
                f"Shrink the largest pools, put PgBouncer in front, or {_RAISE_THE_CAP[scope]}",
                tuple(f"{count} × {who}" for who, count in users.most_common(_MOST_LISTED)),
                key=f"{scope} {name}",
            )
        )
    return problems


def notify_queue(examination: Examination) -> Findings:
    usage = yield from Statement("SELECT pg_catalog.pg_notification_queue_usage()", (), scalar)
    # Listeners that keep up leave it empty. Half a percent is 40 MB of unread notifications.
    if usage < 0.005:
        return []
    backends = yield from examination.once(_read_backends)
    oldest = max(backends, key=lambda backend: backend.transaction_seconds or 0, default=None)
    suspect = (
        ("the oldest open transaction:", *oldest.describe()) if oldest and oldest.transaction_seconds else ()
    )
    return [
        Problem(
            "notify queue",
            "problem" if usage >= 0.25 else "warning",
            "postgres",
            f"the NOTIFY queue is {usage:.1%} full",
            "End the session that ran LISTEN and then stayed in a transaction, or stopped reading",
            (
                "once it is full, every transaction that notifies fails, and that includes enqueueing",
                *suspect,
            ),
        )
    ]
