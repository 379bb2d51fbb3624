"""A limit, checked once and ready to be applied to any number of keys."""

import functools
import hashlib
import struct
from itertools import starmap
from typing import get_args

from pgconsole.db.link import Encoded
from pgconsole.db.work import Merged, Row, Statement, one
from pgconsole.errors import InvalidInput
from pgconsole.limits.rates import LARGEST_QUOTA, Rate, to_rate
from pgconsole.limits.records import Algorithm, Decision, Window

LONGEST_KEY, LONGEST_POLICY = 1000, 200
_LIMIT = "$2::integer, $3::interval, $4::integer, $5::text, $6::text, $7::integer"
_HIT = f"SELECT pgconsole.limit_hit($1::text, {_LIMIT})"
_HIT_MANY = f"SELECT * FROM pgconsole.limit_hit_many($1::text[], {_LIMIT})"
# As a subquery, so that it runs before the function does.
_IMPATIENTLY = " WHERE (SELECT pg_catalog.set_config('lock_timeout', '100ms', true)) IS NOT NULL"
_PEEK = f"SELECT pgconsole.limit_peek($1::text, {_LIMIT})"
_WINDOW = f"""
    SELECT k.at, pgconsole.limit_remaining(k), k.full_at, k.log_ends[1],
        k.log_tokens[1]::integer, k.log_tokens[2]::integer
    FROM pgconsole.limit_inspect(pgconsole.limit_identify($1::text, {_LIMIT})) k"""

# PostgreSQL's binary forms. Converting through text, and spreading a decision over columns, would add
# a fifth to the time of a hit. In a record, each field follows its type and length.
_INTEGER = struct.Struct("!i")
_INTERVAL = struct.Struct("!q8x")
_TEXT_ARRAY, _TEXT_OID = struct.Struct("!5i"), 25  # Dimensions, flags, type, length, first index.
_DECISION = struct.Struct("!4x 8x? 8xi 8xd 8xd 8xi 4xi")


def _decision(rows: list[Row]) -> Decision:
    record = rows[0][0]
    allowed, remaining, retry_after, reset_after, capacity, length = _DECISION.unpack_from(record)
    rule = None if length < 0 else record[_DECISION.size :][:length].decode()
    return Decision(allowed, remaining, retry_after, reset_after, capacity, rule)


def _decisions(rows: list[Row]) -> list[Decision]:
    return list(starmap(Decision, rows))


def _only_decision(rows: list[Row]) -> list[Decision]:
    return [_decision(rows)]


class Limit:
    """The database checks all this too. Here it keeps one bad call from failing those that it is merged with."""

    def __init__(
        self, rate: str | Rate, cost: int, policy: str, algorithm: Algorithm, burst: int | None
    ) -> None:
        rate = to_rate(rate)
        if algorithm not in get_args(Algorithm):
            choices = ", ".join(get_args(Algorithm))
            raise InvalidInput(f"there is no algorithm {algorithm!r}; choose from {choices}")
        if burst is not None and not (type(burst) is int and 1 <= burst <= LARGEST_QUOTA):
            raise InvalidInput(f"burst must be a whole number from 1 to {LARGEST_QUOTA:,}, not {burst!r}")
        if burst is not None and algorithm != "token_bucket":
            raise InvalidInput(f"only a token bucket has a burst, and this is a {algorithm}")
        if type(cost) is not int or cost < 1:
            raise InvalidInput(
                f"cost must be a whole number from 1, not {cost!r}; peek looks without counting"
            )
        if cost > (burst or rate.quota):
            raise InvalidInput(f"a cost of {cost} can never pass a limit of {burst or rate.quota}")
        self._params = (
            _INTEGER.pack(rate.quota),
            _INTERVAL.pack(round(rate.period * 1_000_000)),
            _INTEGER.pack(cost),
            encode_name(policy, "policy", LONGEST_POLICY),
            algorithm.encode(),
            None if burst is None else _INTEGER.pack(burst),
        )

    def hit(self, key: str) -> Statement[Decision]:
        return Statement(_HIT, Encoded((encode_name(key), *self._params)), _decision)

    def merged_hit(self, key: str) -> Merged[Decision]:
        return Merged(self._hit_merged, encode_name(key), self.hit_many)

    def _hit_merged(self, keys: list[bytes]) -> Statement[list[Decision]]:
        statement = self.hit_many(keys)
        statement.sql += _IMPATIENTLY
        return statement

    def hit_many(self, keys: list[bytes]) -> Statement[list[Decision]]:
        if len(keys) == 1:
            return Statement(_HIT, Encoded((keys[0], *self._params)), _only_decision)
        array = _TEXT_ARRAY.pack(1, 0, _TEXT_OID, len(keys), 1)
        array += b"".join([_INTEGER.pack(len(key)) + key for key in keys])
        return Statement(_HIT_MANY, Encoded((array, *self._params)), _decisions)

    def peek(self, key: str) -> Statement[Decision]:
        return Statement(_PEEK, Encoded((encode_name(key), *self._params)), _decision)

    def window(self, key: str) -> Statement[Window]:
        return Statement(_WINDOW, Encoded((encode_name(key), *self._params)), one(Window))


limit_of = functools.lru_cache(maxsize=1024, typed=True)(Limit)
"""The same arguments give the same `Limit`, which is what lets their calls be merged."""


def encode_name(name: str, kind: str = "key", longest: int = LONGEST_KEY) -> bytes:
    if not isinstance(name, str):
        raise InvalidInput(f"a {kind} must be text, not {type(name).__name__}")
    try:
        encoded = name.encode()
    except UnicodeEncodeError:
        raise InvalidInput(f"a {kind} cannot hold a lone surrogate") from None
    if not 1 <= len(encoded) <= longest:
        raise InvalidInput(f"a {kind} takes 1 to {longest} bytes, not {len(encoded)}")
    if "\0" in name:
        raise InvalidInput(f"a {kind} cannot hold a NUL character")
    return encoded


def storable(name: str, longest: int = LONGEST_KEY) -> str:
    """The name, or a digest of one that cannot be stored, so that no visitor escapes a limit by its choice of name."""
    try:
        return encode_name(name, longest=longest).decode()
    except InvalidInput:
        return "sha256-" + hashlib.sha256(str(name).encode(errors="surrogatepass")).hexdigest()
