"""`pg.cache`."""

import functools
import itertools
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, ParamSpec, TypeVar

from pgconsole import units
from pgconsole.cache import recompute, statements
from pgconsole.cache.encoding import (
    LARGEST_CALL,
    checked_amount,
    checked_key,
    checked_keys,
    checked_ttl,
    encode,
)
from pgconsole.cache.figures import Figures
from pgconsole.cache.memoize import Firsts, Memoized, memoized
from pgconsole.cache.statements import READ_ONE, READ_ONE_PREPARED, Absent, Stored
from pgconsole.db.api import R, action, operation
from pgconsole.db.async_runner import AsyncRunner
from pgconsole.db.link import Encoded
from pgconsole.db.work import Committed, Merged, Progress, Row, Statement, Steps, Work
from pgconsole.errors import InvalidInput, NotFound
from pgconsole.units import Duration

P = ParamSpec("P")
T = TypeVar("T")

_LARGEST_MERGED_VALUE = 64 * 1024
_DELETE_BATCH = 10_000
_DELETE_PREFIX = "SELECT * FROM pgconsole.cache_delete_prefix($1::text, $2::integer, $3::text)"


class Cache(Figures[R]):
    """Values are JSON or bytes. A `ttl` is seconds or a timedelta; None keeps a value until it is evicted.

    With `conn`, a call joins the transaction that is open on that connection.
    """

    def __init__(self, runner: R) -> None:
        super().__init__(runner)
        self._merges = isinstance(runner, AsyncRunner)
        self._prepares: bool | None = None
        self._first_memoized: Firsts = {}
        self._recomputes = recompute.Recomputes()
        runner.housekeeper.add(self._recomputes.renew, recompute.RENEW_EVERY_SECONDS)

    @operation
    def get(self, key: str, default: Any = None, *, conn: object = None) -> Work[Any]:
        """The value, which may be a stored None, or else `default`."""
        key = checked_key(key)
        if self._merges and conn is None:
            return Merged(self._read_merged, (key, default))

        def decode(rows: list[Row]) -> Any:
            self._tally.count(key, bool(rows))
            if not rows:
                return default
            document, blob = rows[0]
            return document if blob is None else blob

        if conn is None and (self._prepares or self._learn_if_prepares()):
            return Statement(READ_ONE_PREPARED, Encoded((key.encode(),)), decode)
        return Statement(READ_ONE, (key,), decode, conn)

    def _learn_if_prepares(self) -> bool:
        """Behind a pooler nothing is prepared. The first connection that comes free tells."""
        if self._prepares is None and (idle := self.runner.pool.take_idle()):
            self._prepares = idle.direct
            self.runner.pool.give_back(idle)
        return bool(self._prepares)

    def _read_merged(self, calls: list[tuple[str, Any]]) -> Statement[list[Any]]:
        """Each call is a key and its default."""
        read = statements.read([key for key, _ in calls])

        def decode(rows: list[Row]) -> list[Any]:
            answers = []
            for (key, default), value in zip(calls, read.decode(rows), strict=True):
                self._tally.count(key, hit := type(value) is not Absent)
                answers.append(value if hit else default)
            return answers

        return Statement(read.sql, read.params, decode)

    @operation
    def get_many(self, keys: Iterable[str], *, conn: object = None) -> Steps[dict[str, Any]]:
        """The keys that have a value, with their values."""
        wanted = list(dict.fromkeys(checked_keys(keys)))
        values = yield from statements.read(wanted, conn)
        found = {key: value for key, value in zip(wanted, values, strict=True) if type(value) is not Absent}
        for key in wanted:
            self._tally.count(key, key in found)
        return found

    @operation
    def get_or_set(
        self,
        key: str,
        compute: Callable[[], Any | Awaitable[Any]],
        ttl: Duration | None = None,
        *,
        jitter: float = 0.1,
        patience: Duration = 60,
    ) -> Steps[Any]:
        """The value; on a miss, one caller in any process runs `compute` while the others wait for its result.

        Args:
            jitter: The value expires early by a random part of `ttl`, up to this fraction.
            patience: When a computation has run this long, one of those waiting starts another.
        """
        key, seconds = checked_key(key), checked_ttl(ttl)
        if not callable(compute):
            raise InvalidInput(
                f"compute must be a function that returns the value, not {type(compute).__name__}"
            )
        if not 0 <= jitter <= 1:
            raise InvalidInput(f"jitter is a fraction of the ttl, from 0 to 1, not {jitter!r}")
        longest = float(units.to_seconds(patience, "patience"))
        value = yield from Cache.get.work(self, key, Absent.MISSING)
        if value is not Absent.MISSING:
            return value
        return (
            yield from self._recomputes.obtain(key, compute, recompute.jittered(seconds, jitter), longest)
        )

    def memoize(
        self,
        ttl: Duration | None = None,
        *,
        namespace: str | None = None,
        key: Callable[..., object] | None = None,
        jitter: float = 0.1,
        patience: Duration = 60,
    ) -> Callable[[Callable[P, T]], Memoized[P, T]]:
        """Decorates a function so that its results go through `get_or_set`.

        Args:
            namespace: Where its reads are counted; by default under the function's own name.
            key: Takes the function's arguments and returns what identifies a call; by default they all do.
        """
        if callable(ttl):
            raise InvalidInput("memoize needs its parentheses: @pg.cache.memoize(ttl=60)")
        cache: Any = self
        return functools.partial(
            memoized,
            namespace=namespace,
            identify=key,
            firsts=self._first_memoized,
            get_or_set=functools.partial(
                cache.get_or_set, ttl=checked_ttl(ttl), jitter=jitter, patience=patience
            ),
            delete=cache.delete,
            delete_prefix=cache.delete_prefix,
        )

    @action("set cache key")
    def set(
        self, key: str, value: object, ttl: Duration | None = None, *, conn: object = None
    ) -> Steps[None]:
        entry: Stored = (checked_key(key), *encode(value), checked_ttl(ttl))
        if self._merges and conn is None and _length(entry) <= _LARGEST_MERGED_VALUE:
            yield from statements.merged_store(entry)
        else:
            yield statements.store([entry], conn)

    @action("set cache keys", count=int)
    def set_many(
        self, values: Mapping[str, object], ttl: Duration | None = None, *, conn: object = None
    ) -> Steps[int]:
        """Stores all of them or none. Returns how many."""
        return sum((yield from statements.store(_entries(values, ttl), conn)))

    @action("add cache key", count=int)
    def add(
        self, key: str, value: object, ttl: Duration | None = None, *, conn: object = None
    ) -> Steps[bool]:
        """Set the key unless it has a value. Of concurrent callers, one gets True."""
        return bool((yield from Cache.add_many.work(self, {checked_key(key): value}, ttl, conn=conn)))

    @action("add cache keys", count=len)
    def add_many(
        self, values: Mapping[str, object], ttl: Duration | None = None, *, conn: object = None
    ) -> Steps[list[str]]:
        """Returns the keys that had no value, and now have."""
        added = yield from statements.store(_entries(values, ttl), conn, if_absent=True)
        return list(itertools.compress(values, added))

    @action("touch cache key", count=int)
    def touch(self, key: str, ttl: Duration | None, *, conn: object = None) -> Steps[bool]:
        """Give a value a new lifetime from now. False if there is no value."""
        return (yield from statements.touch([checked_key(key)], checked_ttl(ttl), conn))[0]

    @action("touch cache keys", count=int)
    def touch_many(self, keys: Iterable[str], ttl: Duration | None, *, conn: object = None) -> Steps[int]:
        """Returns how many had a value."""
        return sum((yield from statements.touch(checked_keys(keys), checked_ttl(ttl), conn)))

    @action("increment cache key")
    def incr(
        self, key: str, by: int = 1, ttl: Duration | None = None, *, create: bool = True, conn: object = None
    ) -> Steps[int]:
        """Add to a counter atomically, and return the sum.

        A key with no value starts from 0 and gets `ttl`, or raises `NotFound` without `create`.
        A counter that exists keeps its expiry.
        """
        # Without `create`, a new counter has expired by the time it is written.
        increment = (checked_key(key), checked_amount(by), checked_ttl(ttl) if create else 0.0)
        value: int
        if self._merges and conn is None and increment[2] != 0:
            value, live = yield from statements.merged_increment(increment)
        else:
            [(value, live)] = yield from statements.increment([increment], conn)
        if not (live or create):
            raise NotFound(f"cache key {key!r} has no value")
        return value

    @action("increment cache keys", count=len)
    def incr_many(
        self, amounts: Mapping[str, int], ttl: Duration | None = None, *, conn: object = None
    ) -> Steps[dict[str, int]]:
        """Returns each counter's new value."""
        if not isinstance(amounts, Mapping):
            raise InvalidInput(f"amounts must be a dict of keys and numbers, not {type(amounts).__name__}")
        keys, seconds = checked_keys(amounts), checked_ttl(ttl)
        increments = [(key, checked_amount(amounts[key]), seconds) for key in keys]
        counters = yield from statements.increment(increments, conn)
        return {key: value for key, (value, _) in zip(keys, counters, strict=True)}

    @action("delete cache key", count=int)
    def delete(self, key: str, *, conn: object = None) -> Steps[bool]:
        """True if it had a value. A computation of the key that is under way will not be stored."""
        key = checked_key(key)
        if self._merges and conn is None:
            return bool((yield from statements.merged_delete(key)))
        return (yield from statements.delete([key], conn))[0]

    @action("delete cache keys", count=int)
    def delete_many(self, keys: Iterable[str], *, conn: object = None) -> Steps[int]:
        """Returns how many had a value."""
        return sum((yield from statements.delete(checked_keys(keys), conn)))

    @action("delete cache prefix", count=int)
    def delete_prefix(
        self, prefix: str, *, conn: object = None, progress: Progress | None = None
    ) -> Steps[int]:
        """Delete the keys that start with this text, in batches. Returns how many."""
        if prefix == "":
            raise InvalidInput("an empty prefix matches every key; clear the cache if that is what you mean")
        return _delete_in_batches(checked_key(prefix), conn, progress)

    @action("clear cache", count=int)
    def clear(self, *, conn: object = None, progress: Progress | None = None) -> Steps[int]:
        """Delete every key, in batches. Returns how many."""
        return _delete_in_batches("", conn, progress)


def _length(entry: Stored) -> int:
    return len(entry[1] or entry[2] or "")


def _entries(values: Mapping[str, object], ttl: Duration | None) -> list[Stored]:
    if not isinstance(values, Mapping):
        raise InvalidInput(f"values must be a dict of keys and values, not {type(values).__name__}")
    seconds, total = checked_ttl(ttl), 0
    entries: list[Stored] = []
    for key, value in zip(checked_keys(values), values.values(), strict=True):
        entries.append((key, *encode(value), seconds))
        total += len(key) + _length(entries[-1])
        if total > LARGEST_CALL:
            raise InvalidInput(f"one call stores {units.size(LARGEST_CALL)} at most")
    return entries


def _delete_in_batches(prefix: str, conn: object, progress: Progress | None) -> Steps[int]:
    total, after = 0, ""
    while True:
        [(deleted, after)] = yield Statement(_DELETE_PREFIX, (prefix, _DELETE_BATCH, after), list, conn)
        yield Committed(deleted)
        total += int(deleted)
        if (progress and not progress(total, None)) or after is None:
            return total
