"""`pg.health`."""

from datetime import datetime

from pgconsole import units
from pgconsole.db.api import Api, R, action, operation
from pgconsole.db.work import Statement, Steps, nothing
from pgconsole.health.audit import AuditEntry, read_audit
from pgconsole.health.backends import Backend, read_backends
from pgconsole.health.checks import CHECKS
from pgconsole.health.examination import examine
from pgconsole.health.problem import Diagnosis, Problem

_SIGNAL = "SELECT FROM pgconsole.signal_backend($1::integer, $2::boolean, $3::timestamptz)"


class Health(Api[R]):
    """`pg.health`."""

    @operation
    def check(self) -> Steps[list[Problem]]:
        """What is wrong, worst first."""
        return (yield from examine(self, CHECKS)).problems

    @operation
    def diagnose(self) -> Steps[Diagnosis]:
        """`check`, with the checks that passed and those that could not look."""
        return examine(self, CHECKS)

    @operation
    def backends(self) -> Statement[list[Backend]]:
        """The server's sessions, each blocker followed by those that wait for it."""
        return read_backends()

    @action("cancel backend")
    def cancel(self, pid: int, seen_at: datetime | None = None) -> Statement[None]:
        """Stop the statement that a session is running.

        With the `seen_at` of a `Backend` or `Problem`, raises `NotFound` rather than touch a
        session or a transaction that began later.
        """
        return Statement(_SIGNAL, (pid, False, seen_at), nothing)

    @action("terminate backend")
    def terminate(self, pid: int, seen_at: datetime | None = None) -> Statement[None]:
        """End a session, which rolls its transaction back. `seen_at` is as for `cancel`."""
        return Statement(_SIGNAL, (pid, True, seen_at), nothing)

    @operation
    def audit(
        self,
        text: str = "",
        *,
        since: units.Duration | None = None,
        before: int | None = None,
        limit: int = 100,
    ) -> Statement[list[AuditEntry]]:
        """Recorded actions that mention every word of `text`, newest first. `before` is an entry's id."""
        return read_audit(text, since, before, limit)
