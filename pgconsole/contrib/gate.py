"""What the ASGI and WSGI middleware share: which limit applies to a request, and what to answer."""

import logging
import math
import re
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from http import HTTPStatus
from typing import Any, TypedDict

import psycopg

from pgconsole.contrib.proxies import Proxies
from pgconsole.db.failures import explain
from pgconsole.db.work import Merged
from pgconsole.errors import Error, InvalidInput
from pgconsole.limits.limit import limit_of, storable
from pgconsole.limits.rates import Rate
from pgconsole.limits.records import Algorithm, Decision

log = logging.getLogger("pgconsole.limits")

FAILURES = (Error, psycopg.Error)
_REST_SECONDS = 1.0
_REMIND_SECONDS = 60.0
_WILDCARD = re.compile(r"\*+|\{.*?\}|<.*?>|^:\w+")
_LIKE_AN_ADDRESS = re.compile(r"(\d+(\.\d+){3}|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*)([%/].*)?")


@dataclass(frozen=True, slots=True)
class Request:
    """What a `key` function is given."""

    address: str
    """The visitor's, read through trusted proxies."""
    method: str
    path: str
    header: Callable[[str], str]
    """By name; empty if absent."""
    raw: Any
    """The ASGI scope or the WSGI environ."""


KeyFunction = Callable[[Request], str | None]


@dataclass(frozen=True, slots=True)
class Route:
    """A limit for a path and all below it. With no rate, it is not limited.

    `*`, `{id}`, `<int:id>` and `:id` each stand for any text within one segment.
    """

    path: str
    rate: str | Rate | None
    _: KW_ONLY
    methods: Collection[str] = ()
    policy: str | None = None
    """Else the path."""
    cost: int = 1
    algorithm: Algorithm = "token_bucket"
    burst: int | None = None
    key: KeyFunction | None = None
    """Else the middleware's."""


class Options(TypedDict, total=False):
    """See `Gate`."""

    routes: Sequence[Route]
    policy: str
    algorithm: Algorithm
    burst: int | None
    key: KeyFunction | None
    trusted_proxies: Iterable[str]
    forwarded_header: str
    fail_open: bool


@dataclass(frozen=True, slots=True)
class Answer:
    headers: list[tuple[str, str]]
    refusal: HTTPStatus | None = None
    body: bytes = b""


def _refusal(status: HTTPStatus, seconds: float, headers: list[tuple[str, str]]) -> Answer:
    wait = max(math.ceil(seconds), 1)
    body = f"{status.phrase}. Try again in {wait} s.\n".encode()
    about = [("content-type", "text/plain"), ("content-length", str(len(body))), ("retry-after", str(wait))]
    return Answer([*about, ("cache-control", "no-store"), *headers], status, body)


_UNTOUCHED = Answer([])


def _segment_pattern(segment: str) -> str:
    if _WILDCARD.fullmatch(segment):
        return "[^/]+"
    return "[^/]*".join(map(re.escape, _WILDCARD.split(segment)))


class _Matcher:
    def __init__(self, route: Route) -> None:
        if not route.path.startswith("/"):
            raise InvalidInput(f"a route's path starts with /, unlike {route.path!r}")
        segments = (_segment_pattern(part) for part in route.path.split("/") if part)
        # Some frameworks take //login for /login.
        self._path = re.compile("".join(f"/+{segment}" for segment in segments) + "(?:/|$)")
        methods = [route.methods] if isinstance(route.methods, str) else route.methods
        self._methods = {method.upper() for method in methods}
        if "GET" in self._methods:
            self._methods.add("HEAD")
        self._whole_app = route.path == "/"
        self.key = route.key
        self.limit = (
            None
            if route.rate is None
            else limit_of(route.rate, route.cost, route.policy or route.path, route.algorithm, route.burst)
        )

    def matches(self, method: str, path: str) -> bool:
        wanted = not self._methods or method.upper() in self._methods
        return wanted and (self._whole_app or bool(self._path.match(path)))


class Gate:
    def __init__(
        self,
        rate: str | Rate | None,
        *,
        routes: Sequence[Route] = (),
        policy: str = "default",
        algorithm: Algorithm = "token_bucket",
        burst: int | None = None,
        key: KeyFunction | None = None,
        trusted_proxies: Iterable[str] = (),
        forwarded_header: str = "x-forwarded-for",
        fail_open: bool = True,
    ) -> None:
        """A request counts under the first route that matches it, or else under `rate`, if there is one.

        Args:
            key: Names whose quota a request uses. Without it, or where it gives nothing, the address does.
            trusted_proxies: Addresses and networks whose `forwarded_header` is believed, and `unix` for
                whatever connects through a Unix socket.
            fail_open: While the database is away, let requests through. Otherwise answer 503.
        """
        if rate is None and not routes:
            raise InvalidInput("the middleware needs a rate, or routes, or both")
        whole_app = Route("/", rate, policy=policy, algorithm=algorithm, burst=burst)
        self._matchers = [_Matcher(route) for route in (*routes, whole_app)]
        self._key = key
        self._proxies = Proxies(trusted_proxies, forwarded_header)
        self._outage = (
            _UNTOUCHED if fail_open else _refusal(HTTPStatus.SERVICE_UNAVAILABLE, _REST_SECONDS, [])
        )
        self._rest_until: float | None = None
        self._remind_at = 0.0

    def examine(
        self, method: str, path: str, peer: str, header: Callable[[str], str], raw: Any
    ) -> Merged[Decision] | Answer:
        """The hit to count, or the answer if there is nothing to ask the database."""
        matcher = next(matcher for matcher in self._matchers if matcher.matches(method, path))
        if matcher.limit is None:
            return _UNTOUCHED
        if self._rest_until is not None:
            if time.monotonic() < self._rest_until:
                return self._outage
            # This request tries the database; the others do not wait with it.
            self._rest_until = time.monotonic() + _REST_SECONDS
        key = address = self._proxies.visitor(peer, header)
        if choose := matcher.key or self._key:
            key = str(choose(Request(address, method, path, header, raw)) or address)
            if key != address and _LIKE_AN_ADDRESS.fullmatch(key):
                # Or a visitor could spend that address's quota, or borrow its place on an allow-list.
                key = f"key:{key}"
        return matcher.limit.merged_hit(storable(key))

    def decided(self, decision: Decision) -> Answer:
        if self._rest_until is not None:
            self._rest_until, self._remind_at = None, 0.0
            log.warning("the rate limiter works again")
        if decision.rule == "allow":
            return _UNTOUCHED
        headers = [
            ("ratelimit-limit", str(decision.capacity)),
            ("ratelimit-remaining", str(decision.remaining)),
            ("ratelimit-reset", str(math.ceil(max(decision.reset_after, decision.retry_after)))),
        ]
        if decision.allowed:
            return Answer(headers)
        return _refusal(HTTPStatus.TOO_MANY_REQUESTS, decision.retry_after, headers)

    def failed(self, error: Exception) -> Answer:
        """An error is not a refusal."""
        now = time.monotonic()
        self._rest_until = now + _REST_SECONDS
        if now >= self._remind_at:
            self._remind_at = now + _REMIND_SECONDS
            outcome = "get 503" if self._outage.refusal else "pass unlimited"
            log.warning("the rate limiter failed, so requests %s: %s", outcome, explain(error))
        return self._outage
