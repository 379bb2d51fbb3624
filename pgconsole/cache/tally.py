"""A client's hits and misses, kept in memory and written out every second or so. A read writes nothing."""

import os
import random
import threading
import weakref
from collections import Counter, deque

from pgconsole.db.values import to_json
from pgconsole.db.work import Statement, nothing

_MOST_UNSORTED = 20_000
_MOST_PREFIXES = 500
_MISSED_SAMPLES = 20
_USED_SAMPLES = 1_000
_OVERFLOW = "(other):"

_RECORD = """
SELECT (SELECT count(pgconsole.cache_count_reads(key, hits, misses, sample))
        FROM json_to_recordset($1::json) counted (key text, hits bigint, misses bigint, sample text)),
    pgconsole.cache_mark_used(ARRAY(SELECT json_array_elements_text($2::json)))"""


class Tally:
    def __init__(self) -> None:
        self._reset()
        _tallies.add(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        # Appending is all that a read pays for, and needs no lock.
        self._hit_keys: deque[str] = deque()
        self._missed_keys: deque[str] = deque()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._hits: Counter[str] = Counter()
        self._misses: Counter[str] = Counter()
        self._used: list[str] = []
        self._missed: list[str] = []

    def count(self, key: str, hit: bool) -> None:
        keys = self._hit_keys if hit else self._missed_keys
        keys.append(key)
        if len(keys) > _MOST_UNSORTED:
            with self._lock:
                self._sort()

    def flush(self) -> Statement[None] | None:
        """Hands over what has been counted so far, if anything."""
        with self._lock:
            self._sort()
            hits, misses, used, missed = self._hits, self._misses, self._used, self._missed
            self._start_afresh()
        # Busiest first, so that they get a name while there are names to be had.
        rows = [
            {"key": prefix, "hits": hits[prefix], "misses": misses[prefix]}
            for prefix, _ in (hits + misses).most_common()
        ]
        rows += [{"key": key, "hits": 0, "misses": 0, "sample": "missed"} for key in missed]
        return Statement(_RECORD, (to_json(rows, "keys"), to_json(used, "keys")), nothing) if rows else None

    def _sort(self) -> None:
        self._used = _sample([*self._used, *_drain(self._hit_keys, self._hits)], _USED_SAMPLES)
        self._missed = _sample([*self._missed, *_drain(self._missed_keys, self._misses)], _MISSED_SAMPLES)


def _drain(waiting: deque[str], by_prefix: Counter[str]) -> list[str]:
    """Counts the waiting keys by their text up to the first colon, and returns them."""
    keys = [waiting.popleft() for _ in range(len(waiting))]
    by_prefix.update([key[: key.find(":") + 1] for key in keys])
    if len(by_prefix) > _MOST_PREFIXES:
        rare = [prefix for prefix, _ in by_prefix.most_common()[_MOST_PREFIXES:]]
        overflow = sum(map(by_prefix.pop, rare))
        by_prefix[_OVERFLOW] += overflow
    return keys


def _sample(keys: list[str], size: int) -> list[str]:
    distinct = list(set(keys))
    return distinct if len(distinct) <= size else _random.sample(distinct, size)


_random = random.Random()  # Our own, which leaves an application's seeded sequence alone.
_tallies: weakref.WeakSet[Tally] = weakref.WeakSet()


def _leave_to_the_parent() -> None:
    for tally in _tallies:
        tally._reset()


os.register_at_fork(after_in_child=_leave_to_the_parent)
