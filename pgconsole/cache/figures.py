"""What the cache holds and how well it does: the reading half of `pg.cache`."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pgconsole.cache.encoding import checked_key
from pgconsole.cache.tally import Tally
from pgconsole.db.api import Api, R, operation
from pgconsole.db.work import Row, Statement, Steps, each, one, scalar
from pgconsole.errors import InvalidInput
from pgconsole.units import Duration, to_seconds

_FLUSH_EVERY_SECONDS = 1.0
_NOTABLE_FALL = 0.2
CATCH_ALL_NAMESPACES = ("(none)", "(other)")
"""Where keys without a colon are counted, and those for whose namespace there was no room."""


@dataclass(frozen=True, slots=True)
class NamespaceStats:
    """Counts, `hit_ratio` and `trend` cover the span that was asked for. A ratio is None without reads."""

    namespace: str
    hits: int
    misses: int
    hit_ratio: float | None
    sets: int
    deletes: int
    expiries: int
    evictions: int
    entries: int
    bytes: int
    ratio_now: float | None
    """Over the last minute, as are the two rates."""
    ratio_earlier: float | None
    """Over the hour before that minute."""
    reads_per_second: float
    misses_per_second: float
    trend: list[float | None]
    """Up to 30 hit ratios, oldest first."""

    @property
    def fell(self) -> bool:
        """The ratio is well below what it was, on enough reads for that to be no accident."""
        if self.ratio_now is None or self.ratio_earlier is None:
            return False
        return self.ratio_earlier - self.ratio_now >= _NOTABLE_FALL and self.reads_per_second >= 1

    @property
    def is_catch_all(self) -> bool:
        return self.namespace in CATCH_ALL_NAMESPACES


@dataclass(frozen=True, slots=True)
class Period:
    at: datetime
    seconds: float
    hits: int
    misses: int
    hit_ratio: float | None
    sets: int
    deletes: int
    expiries: int
    evictions: int


@dataclass(frozen=True, slots=True)
class MissedKey:
    namespace: str
    key: str
    seconds_ago: float


@dataclass(frozen=True, slots=True)
class Usage:
    entries: int
    bytes: int
    budget: int
    buffer_hits: int
    """PostgreSQL's own: pages of this database found in shared buffers, since its statistics were reset."""
    buffer_reads: int
    """And pages that were not."""


@dataclass(frozen=True, slots=True)
class KeyInfo:
    key: str
    kind: str
    """`json` or `bytes`."""
    bytes: int
    expires_in: float | None
    written_at: datetime
    age: float
    """Seconds since it was written."""


@dataclass(frozen=True, slots=True)
class Entry(KeyInfo):
    value: Any


_KEY_INFO = """key, CASE WHEN bytes IS NULL THEN 'json' ELSE 'bytes' END, size,
    date_part('epoch', expires_at - clock_timestamp()),
    written_at, date_part('epoch', clock_timestamp() - written_at)"""
_MATCHING = "key ^@ $1::text AND ($2::text IS NULL OR namespace = $2::text)"
_USAGE = """
SELECT coalesce(sum(entries), 0)::bigint, coalesce(sum(bytes), 0)::bigint,
    pg_size_bytes(pgconsole.setting('cache_budget')), min(blks_hit), min(blks_read)
FROM pg_catalog.pg_stat_database LEFT JOIN pgconsole.cache_sizes ON true WHERE datname = current_database()"""


class Figures(Api[R]):
    """None of these counts as a read."""

    def __init__(self, runner: R) -> None:
        super().__init__(runner)
        self._tally = Tally()
        runner.housekeeper.add(self._tally.flush, _FLUSH_EVERY_SECONDS, on_close=True)

    def _with_own_reads(self, statement: Statement[Any]) -> Steps[Any]:
        if flush := self._tally.flush():
            yield flush
        return (yield statement)

    @operation
    def stats(self, span: Duration = 900) -> Steps[list[NamespaceStats]]:
        """Each namespace over the last `span`, up to a day; busiest first."""
        sql = "SELECT * FROM pgconsole.cache_stats(make_interval(secs => $1::float8))"
        return self._with_own_reads(Statement(sql, (to_seconds(span, "span"),), each(NamespaceStats)))

    @operation
    def history(self, span: Duration = 3600, namespace: str | None = None) -> Steps[list[Period]]:
        """One namespace or all together, oldest first.

        A period is 10 seconds for a span of up to 15 minutes, a minute up to 3 hours, and 10 minutes up to a day.
        """
        sql = "SELECT * FROM pgconsole.cache_history(make_interval(secs => $1::float8), $2::text)"
        return self._with_own_reads(Statement(sql, (to_seconds(span, "span"), namespace), each(Period)))

    @operation
    def missed(self, namespace: str | None = None, limit: int = 20) -> Steps[list[MissedKey]]:
        """A sample of the keys that reads did not find, latest first."""
        sql = """
            SELECT namespace, key, date_part('epoch', clock_timestamp() - at) FROM pgconsole.cache_missed_keys
            WHERE $1::text IS NULL OR namespace = $1::text ORDER BY at DESC, key LIMIT $2::bigint"""
        return self._with_own_reads(Statement(sql, (namespace, limit), each(MissedKey)))

    @operation
    def usage(self) -> Statement[Usage]:
        """The cache's size against its budget."""
        return Statement(_USAGE, (), one(Usage))

    @operation
    def browse(
        self, prefix: str = "", *, namespace: str | None = None, after: str = "", limit: int = 100
    ) -> Statement[list[KeyInfo]]:
        """A page of keys in byte order; pass the last one as `after` for the next."""
        sql = f"""
            SELECT {_KEY_INFO} FROM pgconsole.cache_live
            WHERE {_MATCHING} AND key > $3::text ORDER BY key LIMIT $4::bigint"""
        return Statement(sql, (*_matching(prefix, namespace), after, limit), each(KeyInfo), prepare=False)

    @operation
    def count(self, prefix: str = "") -> Statement[int]:
        """How many keys start with `prefix`. It reads them all."""
        sql = f"SELECT count(*) FROM pgconsole.cache_live WHERE {_MATCHING}"
        return Statement(sql, _matching(prefix, None), scalar, prepare=False)

    @operation
    def inspect(self, key: str) -> Statement[Entry | None]:
        """A value with its size and lifetime."""

        def decode(rows: list[Row]) -> Entry | None:
            if not rows:
                return None
            key, kind, size, expires_in, written_at, age, document, blob = rows[0]
            return Entry(key, kind, size, expires_in, written_at, age, document if blob is None else blob)

        sql = f"SELECT {_KEY_INFO}, document, bytes FROM pgconsole.cache_live WHERE key = $1::text"
        return Statement(sql, (checked_key(key),), decode, prepare=False)


def _matching(prefix: str, namespace: str | None) -> tuple[str, str | None]:
    """A named namespace is a range of the index; only the catch-alls need a scan."""
    if not isinstance(prefix, str):
        raise InvalidInput(f"a prefix is text, not {type(prefix).__name__}")
    if namespace is None or namespace in CATCH_ALL_NAMESPACES:
        return prefix, namespace
    start = f"{namespace}:"
    if start.startswith(prefix) or prefix.startswith(start):
        return max(prefix, start, key=len), None
    return prefix, namespace
