"""`pg.limits`."""

import difflib
from collections.abc import Iterable

from pgconsole.db.api import Api, R, action, operation
from pgconsole.db.async_runner import AsyncRunner
from pgconsole.db.work import Committed, Statement, Steps, Work, each, one, scalar
from pgconsole.errors import InvalidInput
from pgconsole.limits.limit import encode_name, limit_of
from pgconsole.limits.rates import Rate, to_rate
from pgconsole.limits.records import (
    Action,
    Algorithm,
    Decision,
    HotKey,
    HotSubnet,
    Minute,
    ProxySuspect,
    Reach,
    Rule,
)
from pgconsole.units import Duration, to_seconds

_MOST_KEYS = 100_000
_RULE = """target, policy, action, quota, date_part('epoch', period), reason, created_at,
    date_part('epoch', expires_at) - pgconsole.limit_clock()"""
_RULES = f"""
    SELECT {_RULE} FROM pgconsole.limit_rules
    WHERE (expires_at IS NULL OR expires_at > to_timestamp(pgconsole.limit_clock()))
        AND ($2::text IS NULL OR network && pgconsole.limit_network($2)
            OR strpos(lower(concat_ws(' ', target, policy, action, reason)), lower($2 COLLATE "C")) > 0)
    ORDER BY created_at DESC, id DESC LIMIT $1::integer"""
# A wildcard, or the start of an address with a port, a range or a list.
_LIKE_A_PATTERN = """
    SELECT pgconsole.limit_network($1::text) IS NULL AND $1::text ~ '[*]|^[0-9]+[.][0-9]+[.]'"""
_SET_RULE = f"""
    SELECT {_RULE} FROM pgconsole.limit_set_rule(
        $1::text, $2::text, $3::integer, $4::interval, $5::text, make_interval(secs => $6::float8), $7::text)"""


class Limits(Api[R]):
    """The rate limiter. A target is a key, an address or a network; None is every key."""

    @operation
    def hit(
        self,
        key: str,
        rate: str | Rate,
        cost: int = 1,
        *,
        policy: str = "default",
        algorithm: Algorithm = "token_bucket",
        burst: int | None = None,
    ) -> Work[Decision]:
        """Count a hit, and say whether it may pass. Each policy and each rate counts apart.

        It commits by itself, so that it neither waits for the caller's transaction nor is refunded by a rollback.
        """
        limit = limit_of(rate, cost, policy, algorithm, burst)
        return limit.merged_hit(key) if isinstance(self.runner, AsyncRunner) else limit.hit(key)

    @operation
    def hit_many(
        self,
        keys: Iterable[str],
        rate: str | Rate,
        cost: int = 1,
        *,
        policy: str = "default",
        algorithm: Algorithm = "token_bucket",
        burst: int | None = None,
    ) -> Statement[list[Decision]]:
        """`hit` for each key, in order, in one round trip."""
        if isinstance(keys, str):
            raise InvalidInput("keys must be a list of keys; hit takes a single one")
        checked = [encode_name(key) for key in keys]
        if len(checked) > _MOST_KEYS:
            raise InvalidInput(f"one call takes at most {_MOST_KEYS:,} keys, not {len(checked):,}")
        return limit_of(rate, cost, policy, algorithm, burst).hit_many(checked)

    @operation
    def peek(
        self,
        key: str,
        rate: str | Rate,
        cost: int = 1,
        *,
        policy: str = "default",
        algorithm: Algorithm = "token_bucket",
        burst: int | None = None,
    ) -> Statement[Decision]:
        """Say whether such a hit would pass now, and count nothing."""
        return limit_of(rate, cost, policy, algorithm, burst).peek(key)

    @action("reset limit", count=int)
    def reset(self, key: str, rate: str | Rate | None = None, *, policy: str | None = None) -> Statement[int]:
        """Give one key its whole quota back, under every rate and policy or those named. Returns how many."""
        sql = "SELECT pgconsole.limit_reset($1::text, $2::text, $3::integer, $4::interval)"
        return Statement(sql, (key, policy, *_quota_and_period(rate)), scalar)

    @action("reset limits", count=int)
    def reset_all(self, target: str | None, *, policy: str | None = None) -> Steps[int]:
        """`reset` for every key that the target covers."""
        return reset_in_batches(target, policy)

    @operation
    def top(
        self, limit: int = 20, *, policy: str | None = None, search: str | None = None
    ) -> Statement[list[HotKey]]:
        """The busiest keys of the last five minutes. `search` is a network, or part of a key or policy."""
        sql = "SELECT * FROM pgconsole.limit_top($1::integer, $2::text, $3::text)"
        return Statement(sql, (limit, policy, search or None), each(HotKey))

    @operation
    def top_subnets(
        self, limit: int = 20, *, policy: str | None = None, search: str | None = None
    ) -> Statement[list[HotSubnet]]:
        """`top`, added up by /24 and /48. Its time grows with the number of active keys."""
        sql = "SELECT * FROM pgconsole.limit_top_subnets($1::integer, $2::text, $3::text)"
        return Statement(sql, (limit, policy, search or None), each(HotSubnet))

    @operation
    def history(self, minutes: int = 60) -> Statement[list[Minute]]:
        """Hits and denials in each finished minute, oldest first, for up to a day. The sweep writes them."""
        return Statement("SELECT * FROM pgconsole.limit_history($1::integer)", (minutes,), each(Minute))

    @operation
    def proxy_suspects(self) -> Statement[list[ProxySuspect]]:
        """Busy policies that seem to see their proxy's address instead of their visitors'."""
        return Statement("SELECT * FROM pgconsole.limit_proxy_suspects()", (), each(ProxySuspect))

    @operation
    def reach(self, target: str | None, *, policy: str | None = None) -> Statement[Reach]:
        """How many active keys a rule for this target would cover."""
        return Statement(
            "SELECT * FROM pgconsole.limit_reach($1::text, $2::text)", (target, policy), one(Reach)
        )

    @operation
    def doubt(self, target: str | None, policy: str | None) -> Steps[str | None]:
        """For a rule that reaches no active key, a warning if its target or its policy may be a typing mistake."""
        if target is not None and (yield from Statement(_LIKE_A_PATTERN, (target,), scalar)):
            return f"{target} is no address or network, so it names only the key that is spelled just so"
        if policy is None or (yield from Limits.top.work(self, 1, policy=policy)):
            return None
        busy = {key.policy for key in (yield from Limits.top.work(self, 1000))}
        guess = "".join(f"; did you mean {name}?" for name in difflib.get_close_matches(policy, busy, n=1))
        return f"no key has been hit under the policy {policy} in the last 5 minutes{guess}"

    @action("block key")
    def block(
        self, target: str | None, *, policy: str | None = None, ttl: Duration | None = None, reason: str = ""
    ) -> Statement[Rule]:
        """Refuse every hit, for `ttl` or until the rule is removed."""
        return _set_rule(target, "block", None, policy, ttl, reason)

    @action("allow key")
    def allow(
        self, target: str | None, *, policy: str | None = None, ttl: Duration | None = None, reason: str = ""
    ) -> Statement[Rule]:
        """Let every hit pass, without using quota."""
        return _set_rule(target, "allow", None, policy, ttl, reason)

    @action("override rate")
    def override(
        self,
        target: str | None,
        rate: str | Rate,
        *,
        policy: str | None = None,
        ttl: Duration | None = None,
        reason: str = "",
    ) -> Statement[Rule]:
        """Hold each covered key to this rate, in place of the application's."""
        return _set_rule(target, "rate", to_rate(rate), policy, ttl, reason)

    @action("remove rule", count=int)
    def remove_rule(self, target: str | None, *, policy: str | None = None) -> Statement[bool]:
        """False if there was no rule for exactly this target and policy."""
        return Statement("SELECT pgconsole.limit_remove_rule($1::text, $2::text)", (target, policy), scalar)

    @operation
    def rules(self, limit: int | None = None, *, search: str | None = None) -> Statement[list[Rule]]:
        """The rules in force, newest first. `search` is an address that they cover, or part of their text."""
        return Statement(_RULES, (limit, search or None), each(Rule))


def reset_in_batches(target: str | None, policy: str | None, policy_prefix: str = "") -> Steps[int]:
    """A transaction each, so that no hit waits long."""
    sql = "SELECT * FROM pgconsole.limit_reset_batch($1::text, $2::text, $3::text, $4::text)"
    total, after = 0, ""
    while after is not None:
        after, count = yield Statement(sql, (target, policy, policy_prefix, after), lambda rows: rows[0])
        yield Committed(count)
        total += count
    return total


def _quota_and_period(rate: str | Rate | None) -> tuple[int | None, str | None]:
    if rate is None:
        return None, None
    rate = to_rate(rate)
    return rate.quota, rate.interval


def _set_rule(
    target: str | None,
    action: Action,
    rate: Rate | None,
    policy: str | None,
    ttl: Duration | None,
    reason: str,
) -> Statement[Rule]:
    quota, period = _quota_and_period(rate)
    seconds = None if ttl is None else to_seconds(ttl, "ttl")
    return Statement(_SET_RULE, (target, action, quota, period, policy, seconds, reason), one(Rule))
