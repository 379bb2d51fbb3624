"""Operations on the installation as a whole: the sweep and the settings."""

from collections import Counter
from dataclasses import dataclass

from pgconsole.db.work import Committed, Row, Statement, Steps, column, each

_SWEEP = "SELECT action, count, more FROM pgconsole.sweep($1::text, $2::boolean)"


@dataclass(frozen=True, slots=True)
class Setting:
    name: str
    value: str
    description: str


def settings() -> Statement[list[Setting]]:
    return Statement(
        "SELECT name, value, description FROM pgconsole.settings ORDER BY name", (), each(Setting)
    )


def _batch(part: str, *, if_due: bool) -> Statement[list[Row]]:
    return Statement(_SWEEP, (part, if_due), list)


def sweep() -> Steps[dict[str, int]]:
    """Every part until it has nothing left, a transaction a batch."""
    counts: Counter[str] = Counter()
    for part in (yield from Statement("SELECT name FROM pgconsole.sweep_parts ORDER BY name", (), column)):
        more = True
        while more:
            rows = yield from _batch(part, if_due=False)
            yield Committed(sum(count for _, count, _ in rows))
            counts.update({action: count for action, count, _ in rows})
            more = any(row[2] for row in rows)
    return dict(counts)


def sweep_due() -> Steps[bool]:
    """One batch of each part that is due. True if any has more to do."""
    due = "SELECT name FROM pgconsole.sweep_parts WHERE unfinished OR swept_at + every <= now() ORDER BY swept_at"
    more = False
    for part in (yield from Statement(due, (), column)):
        more |= any(row[2] for row in (yield from _batch(part, if_due=True)))
    return more


def describe_sweep(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {action}" for action, count in counts.items() if count) or "nothing to do"
