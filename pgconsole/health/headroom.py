"""How much of the database each primitive uses. Every figure is PostgreSQL's own measurement."""

from dataclasses import dataclass, replace

from pgconsole import units
from pgconsole.db.work import Row, Statement, each

NO_SIGNS = "No primitive shows a sign of outgrowing this database."
_DEDICATED = {
    "queue": "a database of its own, or a broker such as Kafka",
    "limiter": "a database of its own, or Redis",
    "cache": "a database of its own, or Redis",
    "search": "a database of its own, or Elasticsearch",
}
_MANY_WRITES_PER_SECOND = 10_000
_MANY_MISSES_PER_SECOND = 1_000
_LARGE_BYTES = 50 << 30


@dataclass(frozen=True, slots=True)
class Share:
    part: str
    """`queue`, `limiter`, `cache`, `search` or `everything else`."""
    bytes: int
    size_share: float | None
    writes: int
    """Rows inserted, updated and deleted."""
    write_share: float | None
    pages: int
    """Pages of its tables and indexes that statements asked for."""
    page_share: float | None
    buffer_hit_ratio: float | None
    """How many of those were in shared buffers."""
    seconds: float | None
    """The work is that of the last so many seconds, up to an hour. None: since the statistics began."""
    signs: tuple[str, ...] = ()
    """That it is time for a dedicated system."""

    def per_second(self, count: float) -> float:
        """Zero while there is no sample to measure from."""
        return count / self.seconds if self.seconds else 0


@dataclass(frozen=True, slots=True)
class CostlyStatement:
    id: str
    part: str | None
    """The primitive that it calls, if any."""
    role: str
    calls: int
    seconds: float
    """In all, since pg_stat_statements was last reset."""
    share: float | None
    rows: int
    query: str | None
    """None for another role's, without pg_read_all_stats."""

    @property
    def statement(self) -> str:
        """`query` on one line."""
        return " ".join((self.query or "(hidden without pg_read_all_stats)").split())


def period(shares: list[Share]) -> str:
    seconds = shares[0].seconds
    return "since the statistics began" if seconds is None else f"over the last {units.age(seconds)}"


def read_shares() -> Statement[list[Share]]:
    return Statement("SELECT * FROM pgconsole.health_shares()", (), _shares)


def read_statements(limit: int) -> Statement[list[CostlyStatement]]:
    return Statement(
        "SELECT * FROM pgconsole.costliest_statements($1::integer)", (limit,), each(CostlyStatement)
    )


def _ratio(part: int, whole: int) -> float | None:
    return min(part / whole, 1) if whole else None


def _shares(rows: list[Row]) -> list[Share]:
    all_bytes, all_writes, all_pages = (sum(row[column] for row in rows) for column in (1, 2, 3))
    shares = (
        Share(
            part,
            size,
            _ratio(size, all_bytes),
            writes,
            _ratio(writes, all_writes),
            pages,
            _ratio(pages, all_pages),
            _ratio(hits, pages),
            seconds,
        )
        for part, size, writes, pages, hits, seconds in rows
    )
    return [replace(share, signs=_signs(share)) if share.part in _DEDICATED else share for share in shares]


def _signs(share: Share) -> tuple[str, ...]:
    signs = []
    writes = share.per_second(share.writes)
    miss_ratio = 0 if share.buffer_hit_ratio is None else 1 - share.buffer_hit_ratio
    misses = share.per_second(share.pages * miss_ratio)
    if writes >= _MANY_WRITES_PER_SECOND and (share.write_share or 0) > 0.5:
        signs.append(
            f"it writes {units.rate(writes)} rows a second, {units.percent(share.write_share)} of all writes"
        )
    if misses >= _MANY_MISSES_PER_SECOND and miss_ratio > 0.1:
        signs.append(
            f"it has outgrown shared buffers: {units.rate(misses)} pages a second are read from outside them"
        )
    if share.bytes >= _LARGE_BYTES and (share.size_share or 0) > 0.5:
        signs.append(f"it takes {units.size(share.bytes)}, {units.percent(share.size_share)} of the database")
    return tuple(f"{sign}; consider {_DEDICATED[share.part]}" for sign in signs)
