"""Computes a missing value once, however many processes want it."""

import contextlib
import os
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pgconsole.cache.encoding import encode
from pgconsole.cache.statements import COMPUTING, MISSING, read
from pgconsole.db.work import Call, Merged, Pause, Statement, Steps, nothing, scalar
from pgconsole.errors import Error, ReadOnly

LEASE_SECONDS = 8.0
"""How long the others wait for a process that has died. A live one renews its lease."""
RENEW_EVERY_SECONDS = 1.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.1

_CLAIM = """
SELECT outcome, lease::text, document, bytes FROM pgconsole.cache_claim($1::text, make_interval(secs => $2::float8))"""
_FILL = (
    "SELECT pgconsole.cache_fill($1::text, $2::uuid, $3::json, $4::bytea, make_interval(secs => $5::float8))"
)
_RENEW = "SELECT pgconsole.cache_renew($1::text, $2::uuid, make_interval(secs => $3::float8))"
_random = random.SystemRandom()  # Differs in every process, whatever was seeded or forked.


@dataclass(frozen=True, slots=True, eq=False)
class _Lease:
    key: str
    token: str
    process: int
    started: float
    patience: float


def jittered(ttl: float | None, jitter: float) -> float | None:
    """Shorter by up to `jitter` of itself, so that values cached together do not expire together."""
    return None if ttl is None else ttl * (1 - jitter * _random.random())


class Recomputes:
    """The computations that one client has under way."""

    def __init__(self) -> None:
        self._leases: set[_Lease] = set()

    def obtain(self, key: str, compute: Callable[[], Any], ttl: float | None, patience: float) -> Steps[Any]:
        """The value of a key that a read has just found absent."""
        value: Any = MISSING
        pause = _FIRST_PAUSE
        while True:
            if value is MISSING:
                try:
                    claim = Statement(_CLAIM, (key, min(LEASE_SECONDS, patience)), lambda rows: rows[0])
                    outcome, token, document, blob = yield from claim
                except ReadOnly:
                    return (yield Call(compute))
                if outcome == "hit":
                    return document if blob is None else blob
                if outcome == "changing":
                    return (yield Call(compute))
                if outcome == "compute":
                    lease = _Lease(key, token, os.getpid(), time.monotonic(), patience)
                    return (yield from self._compute(lease, compute, ttl))
            elif value is not COMPUTING:
                return value
            yield Pause(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)
            value = yield Merged(read, key)

    def _compute(self, lease: _Lease, compute: Callable[[], Any], ttl: float | None) -> Steps[Any]:
        self._leases.add(lease)
        try:
            try:
                value = yield Call(compute)
                encoded = encode(value)
            finally:
                self._leases.discard(lease)
        except GeneratorExit:
            raise
        except BaseException:
            with contextlib.suppress(Error):  # The lease then runs out by itself.
                yield Statement(_RENEW, (lease.key, lease.token, 0.0), nothing)
            raise
        yield Statement(_FILL, (lease.key, lease.token, *encoded, ttl), scalar)
        return value

    def renew(self) -> Steps[None] | None:
        """Extends the leases of slow computations, up to their patience."""
        now = time.monotonic()
        slow = [
            lease
            for lease in self._leases.copy()
            if lease.process == os.getpid() and RENEW_EVERY_SECONDS < now - lease.started < lease.patience
        ]
        return self._renew(slow, now) if slow else None

    def _renew(self, leases: list[_Lease], now: float) -> Steps[None]:
        for lease in leases:
            if lease in self._leases:
                seconds = min(LEASE_SECONDS, lease.started + lease.patience - now)
                yield Statement(_RENEW, (lease.key, lease.token, seconds), nothing)
