"""Who changed what."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pgconsole import units
from pgconsole.db.work import Statement, each
from pgconsole.errors import InvalidInput

MOST_ENTRIES = 100_000
_SUBJECTS = frozenset({"index", "jobs", "key", "name", "pid", "queue", "role", "target", "task"})


@dataclass(frozen=True, slots=True)
class AuditEntry:
    id: int
    at: datetime
    actor: str
    """What the client said of itself."""
    role: str
    """The database role that it logged in as."""
    action: str
    arguments: dict[str, Any]
    count: int
    finished: bool
    """False while it runs, and if it died midway. Its last batch may then be missing from `count`."""

    @property
    def detail(self) -> str:
        """The arguments on one line, starting with what was acted on."""
        names = sorted(self.arguments.keys() - {"seen_at"}, key=lambda name: (name not in _SUBJECTS, name))
        return ("" if self.finished else "(unfinished) ") + " ".join(
            f"{name}={self.arguments[name]}" for name in names if self.arguments[name] not in ("", "False")
        )


def read_audit(
    text: str, since: units.Duration | None, before: int | None, limit: int
) -> Statement[list[AuditEntry]]:
    if not 1 <= limit <= MOST_ENTRIES:
        raise InvalidInput(f"limit must be from 1 to {MOST_ENTRIES:,}, not {limit}")
    return Statement(
        """SELECT id, at, actor, role, action,
                  CASE WHEN jsonb_typeof(arguments) = 'object' THEN arguments
                       ELSE jsonb_build_object('with', arguments) END,
                  count, finished
           FROM pgconsole.audit_log
           WHERE ($2::float8 IS NULL OR at >= now() - $2::float8 * interval '1 second')
             AND ($3::bigint IS NULL OR id < $3::bigint)
             AND NOT EXISTS (
                 SELECT FROM unnest($1::text[]) word
                 WHERE strpos(lower(concat_ws(' ', actor, role, action, arguments)), lower(word)) = 0)
           ORDER BY id DESC LIMIT $4::integer""",
        (text.split(), None if since is None else units.to_seconds(since, "since"), before, limit),
        each(AuditEntry),
        prepare=False,
    )
