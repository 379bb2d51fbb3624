"""Rate limiting for ASGI applications: FastAPI, Starlette, Quart, Django."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, Unpack

from pgconsole.client import AsyncClient
from pgconsole.contrib.gate import FAILURES, Answer, Gate, Options, Request, Route
from pgconsole.limits.rates import Rate

__all__ = ["RateLimitMiddleware", "Request", "Route"]

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]


class RateLimitMiddleware:
    def __init__(
        self,
        app: App,
        rate: str | Rate | None = None,
        *,
        dsn: str | None = None,
        timeout: float = 0.5,
        **options: Unpack[Options],
    ) -> None:
        """It has connections of its own, and waits `timeout` seconds for the database."""
        self.app = app
        self.pg = AsyncClient(dsn, timeout=timeout)
        self._gate = Gate(rate, **options)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            await self.app(scope, receive, send)
            return
        answer = await self._answer(scope)
        headers = [(name.encode(), value.encode()) for name, value in answer.headers]

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message.get("headers", ()), *headers]}
            await send(message)

        if not answer.refusal:
            await self.app(scope, receive, send_with_headers if headers else send)
        elif scope["type"] == "http" or "websocket.http.response" in (scope.get("extensions") or ()):
            kind = "http.response" if scope["type"] == "http" else "websocket.http.response"
            await send({"type": f"{kind}.start", "status": answer.refusal.value, "headers": headers})
            await send({"type": f"{kind}.body", "body": answer.body})
        else:
            await send({"type": "websocket.close"})

    async def _answer(self, scope: Scope) -> Answer:
        def header(name: str) -> str:
            wanted = name.lower().encode()
            return b",".join([value for key, value in scope["headers"] if key == wanted]).decode("latin-1")

        path, root = scope["path"], scope.get("root_path", "").rstrip("/")
        path = path[len(root) :] if path.startswith(root + "/") else path
        peer = (scope.get("client") or ("",))[0]
        hit = self._gate.examine(scope.get("method", "GET"), path, peer, header, scope)
        if isinstance(hit, Answer):
            return hit
        try:
            return self._gate.decided(await self.pg.runner.run(hit))
        except FAILURES as error:
            return self._gate.failed(error)
