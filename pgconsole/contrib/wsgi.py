"""Rate limiting for WSGI applications: Flask, Django, Bottle."""

from collections.abc import Callable, Iterable
from typing import Any, Unpack
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from pgconsole.client import Client
from pgconsole.contrib.gate import FAILURES, Answer, Gate, Options, Request, Route
from pgconsole.limits.rates import Rate

__all__ = ["RateLimitMiddleware", "Request", "Route"]


class RateLimitMiddleware:
    def __init__(
        self,
        app: WSGIApplication,
        rate: str | Rate | None = None,
        *,
        dsn: str | None = None,
        timeout: float = 0.5,
        **options: Unpack[Options],
    ) -> None:
        """It has connections of its own, and waits `timeout` seconds for the database."""
        self.app = app
        self.pg = Client(dsn, timeout=timeout)
        self._gate = Gate(rate, **options)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        answer = self._answer(environ)
        if answer.refusal:
            start_response(f"{answer.refusal.value} {answer.refusal.phrase}", list(answer.headers))
            return [] if environ["REQUEST_METHOD"] == "HEAD" else [answer.body]

        def start_with_headers(
            status: str, headers: list[tuple[str, str]], exc_info: Any = None, /
        ) -> Callable[[bytes], object]:
            return start_response(status, [*headers, *answer.headers], exc_info)

        return self.app(environ, start_with_headers if answer.headers else start_response)

    def _answer(self, environ: WSGIEnvironment) -> Answer:
        def header(name: str) -> str:
            return str(environ.get("HTTP_" + name.upper().replace("-", "_"), ""))

        # WSGI hands over the path's bytes as Latin-1.
        path = environ.get("PATH_INFO", "").encode("latin-1").decode(errors="replace")
        hit = self._gate.examine(
            environ["REQUEST_METHOD"], path, environ.get("REMOTE_ADDR", ""), header, environ
        )
        if isinstance(hit, Answer):
            return hit
        try:
            return self._gate.decided(self.pg.runner.run(hit))
        except FAILURES as error:
            return self._gate.failed(error)
