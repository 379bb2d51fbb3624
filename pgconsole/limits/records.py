"""What the limiter's operations return. Times are in seconds."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pgconsole import units
from pgconsole.limits.rates import Rate

Action = Literal["block", "allow", "rate"]
Algorithm = Literal["token_bucket", "fixed_window", "sliding_window", "sliding_counter"]


@dataclass(frozen=True, slots=True)
class Decision:
    """True if the hit is allowed."""

    allowed: bool
    remaining: int
    retry_after: float
    """Until the same hit would pass; 0 if it did."""
    reset_after: float
    """Until the whole quota is back."""
    capacity: int
    """What `remaining` is at its highest."""
    rule: Action | None
    """The action of the rule that applied."""

    def __bool__(self) -> bool:
        return self.allowed


@dataclass(frozen=True, slots=True)
class Window:
    """The inside of a key's window, for adapters. Its times are epoch seconds."""

    now: float
    remaining: int
    full_at: float
    first_ends: float | None
    """When a sliding window gives back its oldest hit."""
    earlier: int | None
    """A sliding counter's count for the window before, of which `earlier_weight` still counts."""
    earlier_weight: int | None


@dataclass(frozen=True, slots=True)
class HotKey:
    """One key under one limit, over the last five minutes."""

    key: str
    policy: str
    hits: int
    """Denied ones included."""
    denied: int
    remaining: int
    capacity: int
    quota: int
    period: float
    algorithm: Algorithm
    rule: Action | None
    trend: list[int]
    """Hits in each minute, oldest first. The last minute is still running."""
    id: int
    """Tells apart the rows of one key and policy, and stays the same from call to call."""

    @property
    def rate(self) -> Rate:
        """The rate in force, which a rule may have set."""
        return Rate(self.quota, self.period)


@dataclass(frozen=True, slots=True)
class HotSubnet:
    subnet: str
    keys: int
    """An address counts once for each limit that it hit."""
    hits: int
    denied: int
    rule: Action | None
    """The action of a rule that covers the whole subnet."""


@dataclass(frozen=True, slots=True)
class Rule:
    target: str | None
    """A key, an address or a network. None is every key."""
    policy: str | None
    """None is every policy."""
    action: Action
    quota: int | None
    period: float | None
    reason: str
    created_at: datetime
    expires_in: float | None

    @property
    def effect(self) -> str:
        """`block`, `allow`, or the rate."""
        return str(Rate(self.quota, self.period)) if self.quota and self.period else self.action

    @property
    def term(self) -> str:
        lasting = self.expires_in
        return "until it is removed" if lasting is None else f"for {units.duration(round(lasting, 1))}"


@dataclass(frozen=True, slots=True)
class Reach:
    """What a rule would cover of the last five minutes' traffic."""

    target: str | None
    """As it would be saved: an IPv6 address becomes its /64."""
    several: bool
    """Whether it can cover more than one key."""
    keys: int
    hits: int


@dataclass(frozen=True, slots=True)
class Minute:
    minute: datetime
    hits: int
    denied: int


@dataclass(frozen=True, slots=True)
class ProxySuspect:
    """A policy that sees only a few private addresses, so that all its visitors share a quota."""

    policy: str
    addresses: list[str]
    hits: int
    denied: int


def describe_target(target: str | None, policy: str | None) -> str:
    return (target or "every key") + (f" under {policy}" if policy else "")
