"""The statements that read and write entries. Each takes a list, so that async calls can share one."""

import enum
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from pgconsole.db.values import to_json
from pgconsole.db.work import Merged, Row, Statement, scalar

T = TypeVar("T")
Stored: TypeAlias = tuple[str, str | None, bytes | None, float | None]
"""Key, JSON text, bytes, seconds to live."""
Increment: TypeAlias = tuple[str, int, float | None]
"""Key, amount, seconds to live."""


class Absent(enum.Enum):
    """What a read gives in place of a value."""

    MISSING = enum.auto()
    COMPUTING = enum.auto()


MISSING, COMPUTING = Absent.MISSING, Absent.COMPUTING

READ_ONE = "SELECT * FROM pgconsole.cache_read_one($1::text)"
READ_ONE_PREPARED = "SELECT * FROM pgconsole.cache_read_prepared($1::text)"
_READ = "SELECT place, computing, document, bytes FROM pgconsole.cache_read($1::json)"
_STORE_ONE = """
SELECT pgconsole.cache_store(
    ARRAY[$1::text], ARRAY[$2::json], ARRAY[$3::bytea], ARRAY[make_interval(secs => $4::float8)], $5::boolean)"""
_STORE = """
SELECT pgconsole.cache_store(array_agg(key), array_agg(document::json), array_agg(decode(bytes, 'base64')),
    array_agg(make_interval(secs => ttl)), $2::boolean)
FROM json_to_recordset($1::json) given (key text, document text, bytes text, ttl float8)"""
_INCREMENT = """
SELECT counter.* FROM (
    SELECT array_agg(key) AS keys, array_agg(amount) AS amounts, array_agg(make_interval(secs => ttl)) AS ttls
    FROM json_to_recordset($1::json) given (key text, amount bigint, ttl float8)
) given, pgconsole.cache_incr_many(keys, amounts, ttls) counter"""
_KEYS = "ARRAY(SELECT json_array_elements_text($1::json))"


def read(keys: list[str], conn: object = None) -> Statement[list[Any]]:
    """Each key's value, or an `Absent`. Counts nothing."""

    def decode(rows: list[Row]) -> list[Any]:
        values: list[Any] = [MISSING] * len(keys)
        for place, computing, document, blob in rows:
            values[place] = COMPUTING if computing else document if blob is None else blob
        return values

    return Statement(_READ, (to_json(keys, "keys"),), decode, conn)


def store(entries: list[Stored], conn: object = None, *, if_absent: bool = False) -> Statement[list[bool]]:
    """Whether each was stored."""
    decode = _each_among([entry[0] for entry in entries])
    if len(entries) == 1:  # Spares a large value the escaping.
        return Statement(_STORE_ONE, (*entries[0], if_absent), decode, conn)
    rows = [{"key": key, "document": text, "bytes": blob, "ttl": ttl} for key, text, blob, ttl in entries]
    return Statement(_STORE, (to_json(rows, "values"), if_absent), decode, conn)


def delete(keys: list[str], conn: object = None) -> Statement[list[bool]]:
    """Whether each had a value."""
    sql = f"SELECT pgconsole.cache_delete_many({_KEYS})"
    return Statement(sql, (to_json(keys, "keys"),), _each_among(keys), conn)


def touch(keys: list[str], ttl: float | None, conn: object = None) -> Statement[list[bool]]:
    """Whether each has a value."""
    sql = f"SELECT pgconsole.cache_touch_many({_KEYS}, make_interval(secs => $2::float8))"
    return Statement(sql, (to_json(keys, "keys"), ttl), _each_among(keys), conn)


def increment(increments: list[Increment], conn: object = None) -> Statement[list[tuple[int, bool]]]:
    """Each counter after its own increment, as if they were made in order, and whether it lives on."""

    def decode(rows: list[Row]) -> list[tuple[int, bool]]:
        counters = {key: (value, live) for key, value, live in rows}
        results = []
        for key, amount, _ in reversed(increments):
            value, live = counters[key]
            results.append((value, live))
            counters[key] = (value - amount, live)
        return results[::-1]

    given = [{"key": key, "amount": amount, "ttl": ttl} for key, amount, ttl in increments]
    return Statement(_INCREMENT, (to_json(given, "amounts"),), decode, conn)


def _each_among(keys: list[str]) -> Callable[[list[Row]], list[bool]]:
    """Decodes an array of keys as an answer for each of `keys`. Only the first of a repeated key is True."""

    def decode(rows: list[Row]) -> list[bool]:
        unclaimed = dict.fromkeys(scalar(rows), True)
        return [unclaimed.pop(key, False) for key in keys]

    return decode


def _merged(build: Callable[[list[Any]], Statement[list[T]]]) -> Callable[[Any], Merged[T]]:
    def impatiently(items: list[Any]) -> Statement[list[T]]:
        statement = build(items)
        statement.settings = {"lock_timeout": "50ms"}
        return statement

    return lambda item: Merged(impatiently, item, build)


merged_store, merged_delete, merged_increment = _merged(store), _merged(delete), _merged(increment)
