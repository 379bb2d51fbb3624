"""The storage operations of the `limits` package, in terms of the limiter. Both storages run these."""

import re
from dataclasses import dataclass
from ipaddress import ip_address

from limits.limits import GRANULARITIES

from pgconsole.db.api import Api, R, operation
from pgconsole.db.work import Statement, Steps, Work, nothing
from pgconsole.errors import Error, InvalidInput
from pgconsole.limits.api import Limits, reset_in_batches
from pgconsole.limits.limit import LONGEST_POLICY, limit_of, storable
from pgconsole.limits.rates import Rate
from pgconsole.limits.records import Algorithm, Window

_PREFIX = "limits:"
_NAME = re.compile(r"(?P<path>.*)/(?P<quota>\d+)/(?P<multiples>\d+)/(?P<unit>\w+)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class _Counter:
    key: str
    policy: str
    quota: int
    seconds: int

    @classmethod
    def named(cls, name: str) -> "_Counter":
        """`LIMITER/203.0.113.7/login/5/1/minute` is the key `203.0.113.7` under the policy `limits:*/login`."""
        found = _NAME.fullmatch(name)
        if not found or found["unit"] not in GRANULARITIES:
            raise InvalidInput(f"{name!r:.200} names no rate; use a key from RateLimitItem.key_for")
        parts, key = found["path"].split("/"), "all"
        if len(parts) > 1:
            # The visitor comes first after the namespace, or second if the application has a key prefix.
            place = 2 if len(parts) > 2 and not _is_address(parts[1]) and _is_address(parts[2]) else 1
            key, parts[place] = parts[place], "*"
        scope = storable("/".join(parts).removeprefix("LIMITER/"), LONGEST_POLICY - len(_PREFIX))
        seconds = int(found["multiples"]) * GRANULARITIES[found["unit"]].GRANULARITY.seconds
        return cls(storable(key), _PREFIX + scope, int(found["quota"]), seconds)

    @property
    def rate(self) -> Rate:
        # `limits` allows a quota of 0, under which nothing is ever counted.
        return Rate(max(self.quota, 1), self.seconds)

    def used(self, remaining: int) -> int:
        return max(self.quota - remaining, 0)

    def window(self, algorithm: Algorithm) -> Statement[Window]:
        return limit_of(self.rate, 1, self.policy, algorithm, None).window(self.key)

    def take(self, amount: int, algorithm: Algorithm) -> Steps[int]:
        """The count with this amount in it, which is above the quota exactly when the hit was refused."""
        if not 1 <= amount <= self.quota:
            return self.used((yield from self.window(algorithm)).remaining) + amount
        decision = yield from limit_of(self.rate, amount, self.policy, algorithm, None).merged_hit(self.key)
        used = self.used(decision.remaining)
        return used if decision.allowed else max(used + amount, self.quota + 1)


def _is_address(text: str) -> bool:
    try:
        ip_address(text)
    except ValueError:
        return False
    return True


class Counters(Api[R]):
    @operation
    def incr(self, name: str, amount: int) -> Steps[int]:
        return _Counter.named(name).take(amount, "fixed_window")

    @operation
    def acquire(self, name: str, amount: int, algorithm: Algorithm) -> Steps[bool]:
        counter = _Counter.named(name)
        return (yield from counter.take(amount, algorithm)) <= counter.quota

    @operation
    def get(self, name: str) -> Steps[int]:
        counter = _Counter.named(name)
        return counter.used((yield from counter.window("fixed_window")).remaining)

    @operation
    def get_expiry(self, name: str) -> Steps[float]:
        counter = _Counter.named(name)
        window = yield from counter.window("fixed_window")
        return window.full_at if counter.used(window.remaining) else window.now

    @operation
    def moving_window(self, name: str) -> Steps[tuple[float, int]]:
        """The time of the oldest hit, and the count."""
        counter = _Counter.named(name)
        window = yield from counter.window("sliding_window")
        start = window.first_ends - counter.seconds if window.first_ends else window.now
        return start, counter.used(window.remaining)

    @operation
    def sliding_window(self, name: str) -> Steps[tuple[int, float, int, float]]:
        """The count and the seconds to live of the earlier window, then of the current one."""
        counter = _Counter.named(name)
        window = yield from counter.window("sliding_counter")
        lives = window.full_at - window.now
        current = max(counter.used(window.remaining) - (window.earlier_weight or 0), 0)
        return window.earlier or 0, lives - counter.seconds if window.earlier else 0.0, current, lives

    @operation
    def clear(self, name: str) -> Work[int]:
        counter = _Counter.named(name)
        return Limits.reset.work(self, counter.key, counter.rate, policy=counter.policy)

    @operation
    def reset(self) -> Steps[int]:
        """Only the counters of the `limits` package."""
        return reset_in_batches(None, None, _PREFIX)

    @operation
    def check(self) -> Steps[bool]:
        try:
            yield Statement("SELECT FROM pgconsole.limit_keys LIMIT 0", (), nothing)
        except Error:
            return False
        return True
