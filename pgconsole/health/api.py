"""`pg.health`."""

from datetime import datetime

from pgconsole import units
from pgconsole.db.api import Api, R, action, operation
from pgconsole.db.work import Statement, Steps, each, nothing
from pgconsole.health.audit import AuditEntry, read_audit
from pgconsole.health.backends import Backend, read_backends
from pgconsole.health.checks import CHECKS
from pgconsole.health.examination import examine, impatient
from pgconsole.health.headroom import CostlyStatement, Share, read_shares, read_statements
from pgconsole.health.metrics import Metric, read_metrics
from pgconsole.health.problem import Diagnosis, Problem
from pgconsole.health.removal import Removal, plan_removal, remove
from pgconsole.health.roles import Grant, Level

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

    @operation
    def headroom(self) -> Steps[list[Share]]:
        """Each primitive's share of the database's size and work, and any sign that it has outgrown it."""
        return impatient(read_shares())

    @operation
    def statements(self, limit: int = 20) -> Statement[list[CostlyStatement]]:
        """This database's costliest statements by total time. Raises `NotFound` without pg_stat_statements."""
        return read_statements(limit)

    @operation
    def metrics(self) -> Steps[list[Metric]]:
        """The console's figures as gauges. Those that this role or a standby cannot read are left out."""
        return read_metrics(self)

    @action("grant")
    def grant(self, role: str, level: Level) -> Statement[None]:
        """Give a role what `level` needs and no more, in place of whatever it had in the schema."""
        return Statement("SELECT FROM pgconsole.grant_role($1::text, $2::text)", (role, level), nothing)

    @action("revoke")
    def revoke(self, role: str) -> Statement[None]:
        return Statement("SELECT FROM pgconsole.revoke_role($1::text)", (role,), nothing)

    @operation
    def grants(self) -> Statement[list[Grant]]:
        return Statement("SELECT role, level FROM pgconsole.role_grants ORDER BY role", (), each(Grant))

    @operation
    def removal(self) -> Statement[Removal]:
        """What `uninstall` would remove, and what stands in its way."""
        return plan_removal()

    @operation
    def uninstall(self) -> Statement[None]:
        """Drop the schema with all its data, and the triggers that search attached. Extensions stay."""
        return remove()
