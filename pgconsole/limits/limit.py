"""A limit, checked once and ready to be applied to any number of keys."""

import functools
import hashlib
from itertools import starmap
from typing import get_args

from pgconsole.db.work import Merged, Row, Statement
from pgconsole.errors import InvalidInput
from pgconsole.limits.rates import LARGEST_QUOTA, Rate, to_rate
from pgconsole.limits.records import Algorithm, Decision

LONGEST_KEY, LONGEST_POLICY = 1000, 200
_LIMIT = "$2::integer, $3::interval, $4::integer, $5::text, $6::text, $7::integer"
_HIT = f"SELECT * FROM pgconsole.limit_hit($1::text, {_LIMIT})"
_HIT_MANY = f"SELECT * FROM pgconsole.limit_hit_many($1::text[], {_LIMIT})"
_PEEK = f"SELECT * FROM pgconsole.limit_peek($1::text, {_LIMIT})"


def _decisions(rows: list[Row]) -> list[Decision]:
    return list(starmap(Decision, rows))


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
        check_name(policy, "policy", LONGEST_POLICY)
        self.params = (rate.quota, rate.interval, cost, policy, algorithm, burst)

    def hit(self, key: str) -> Merged[Decision]:
        return Merged(self.hit_many, check_name(key, "key", LONGEST_KEY))

    def hit_many(self, keys: list[str]) -> Statement[list[Decision]]:
        if len(keys) == 1:
            return Statement(_HIT, (keys[0], *self.params), _decisions)
        return Statement(_HIT_MANY, (keys, *self.params), _decisions)

    def peek(self, key: str) -> Statement[Decision]:
        params = (check_name(key, "key", LONGEST_KEY), *self.params)
        return Statement(_PEEK, params, lambda rows: Decision(*rows[0]))


limit_of = functools.lru_cache(maxsize=1024, typed=True)(Limit)
"""The same arguments give the same `Limit`, which is what lets their calls be merged."""


def check_name(name: str, kind: str, longest: int) -> str:
    if not isinstance(name, str):
        raise InvalidInput(f"a {kind} must be text, not {type(name).__name__}")
    try:
        size = len(name.encode())
    except UnicodeEncodeError:
        raise InvalidInput(f"a {kind} cannot hold a lone surrogate") from None
    if not 1 <= size <= longest:
        raise InvalidInput(f"a {kind} takes 1 to {longest} bytes, not {size}")
    if "\0" in name:
        raise InvalidInput(f"a {kind} cannot hold a NUL character")
    return name


def storable(name: str, longest: int = LONGEST_KEY) -> str:
    """The name, or a digest of one that cannot be stored, so that no visitor escapes a limit by its choice of name."""
    try:
        return check_name(name, "key", longest)
    except InvalidInput:
        return "sha256-" + hashlib.sha256(str(name).encode(errors="surrogatepass")).hexdigest()
