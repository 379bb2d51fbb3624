"""The same small site, for uvicorn and for gunicorn."""

from pgconsole.contrib import asgi, wsgi

OPTIONS = {
    "routes": [
        asgi.Route("/health", None),
        asgi.Route("/login", "2/hour", methods=["POST"]),
        asgi.Route("/api/*/café", "2/hour", policy="api", key=lambda request: request.header("X-Api-Key")),
        asgi.Route("/crowd", "25/day"),
    ],
    "trusted_proxies": ["127.0.0.1", "10.0.0.0/8"],
    "timeout": 20,
}


async def hello_async(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": [(b"x-app", b"yes")]})
    await send({"type": "http.response.body", "body": b"hello"})


def hello(environ, start_response):
    start_response("200 OK", [("x-app", "yes")])
    return [b"hello"]


for_uvicorn = asgi.RateLimitMiddleware(hello_async, "3/hour", **OPTIONS)
for_gunicorn = wsgi.RateLimitMiddleware(hello, "3/hour", **OPTIONS)
