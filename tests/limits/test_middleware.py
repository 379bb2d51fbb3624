import contextlib
import os
import socket
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi import FastAPI

from pgconsole import InvalidInput
from pgconsole.contrib import asgi, wsgi
from pgconsole.contrib.proxies import Proxies
from tests.limits.web_apps import hello, hello_async
from tests.support import eventually

SERVERS = {
    "uvicorn": "uvicorn tests.limits.web_apps:for_uvicorn --fd {fd} --no-proxy-headers --lifespan off --no-access-log",
    "gunicorn": "gunicorn tests.limits.web_apps:for_gunicorn --bind fd://{fd} --workers 2 --threads 4 --preload",
}
every_server = pytest.mark.parametrize("program", SERVERS)


@contextlib.contextmanager
def serving(program, dsn, folder):
    """Gives a client of the site. The server's output goes to `folder`/log."""
    with socket.create_server(("127.0.0.1", 0)) as listener, open(folder / "log", "w") as log:
        command = [sys.executable, "-m", *SERVERS[program].format(fd=listener.fileno()).split()]
        # gunicorn keeps a control socket in one of these two folders.
        environment = os.environ | {"PGCONSOLE_DSN": dsn, "HOME": str(folder), "XDG_RUNTIME_DIR": str(folder)}
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with subprocess.Popen(command, env=environment, pass_fds=[listener.fileno()], stderr=log) as server:
            try:
                with httpx.Client(
                    base_url=url, timeout=30, trust_env=False, headers={"connection": "close"}
                ) as site:
                    yield site
            finally:
                server.terminate()


@every_server
def test_under_a_real_server(program, pg, dsn, tmp_path):
    def statuses(times, path, visitor, method="GET", **headers):
        headers = {"x-forwarded-for": visitor, **{name.replace("_", "-"): v for name, v in headers.items()}}
        url = site.base_url.copy_with(path=path)
        return [site.request(method, url, headers=headers).status_code for _ in range(times)]

    with serving(program, dsn, tmp_path) as site:
        first, _, _, refused = [site.get("/") for _ in range(4)]
        assert (first.text, first.headers["x-app"]) == ("hello", "yes")
        assert [first.headers[f"ratelimit-{name}"] for name in ("limit", "remaining", "reset")] == [
            "3",
            "2",
            "1200",
        ]
        assert (refused.status_code, refused.headers["ratelimit-remaining"]) == (429, "0")
        assert 1100 < int(refused.headers["retry-after"]) <= 1200
        assert "x-app" not in refused.headers
        assert "ratelimit-limit" not in site.get("/health").headers

        # Routes count apart, and no spelling of the path slips past one.
        assert statuses(3, "/login", "203.0.113.1", "POST") == [200, 200, 429]
        assert [
            statuses(1, path, "203.0.113.1", "POST")[0] for path in ("/login/", "//login", "/%6cogin")
        ] == [429] * 3
        assert statuses(1, "/login", "203.0.113.1") + statuses(1, "/logins", "203.0.113.1", "POST") == [
            200,
            200,
        ]

        # What a visitor writes at the left of the header changes nothing.
        forged = [statuses(1, "/", f"192.0.2.{n}, 203.0.113.2, 10.0.0.7")[0] for n in range(4)]
        assert forged == [200, 200, 200, 429]
        assert [statuses(1, "/", f"2001:db8::{n}")[0] for n in range(4)] == [200, 200, 200, 429]

        pg.limits.allow("203.0.113.9")
        pg.limits.block("198.51.100.0/24")
        assert statuses(4, "/", "203.0.113.9") + statuses(1, "/", "198.51.100.4") == [200] * 4 + [429]

        for api_key in ("alice", "k" * 3000, "203.0.113.9", ""):
            assert statuses(3, "/api/v1/café", "203.0.113.3", x_api_key=api_key) == [200, 200, 429]

        with ThreadPoolExecutor(8) as threads:
            crowd = threads.map(lambda _: statuses(1, "/crowd", "203.0.113.4")[0], range(60))
        assert Counter(crowd) == {200: 25, 429: 35}
    assert [(row.key, row.policy, row.hits) for row in pg.limits.top(1)] == [("203.0.113.4", "/crowd", 60)]


@every_server
def test_requests_pass_while_the_database_is_away_and_limits_return_with_it(program, own_server, tmp_path):
    with serving(program, own_server.dsn("app", "owner"), tmp_path) as site:
        assert [site.get("/").status_code for _ in range(4)] == [200, 200, 200, 429]
        own_server.stop(crash=True)
        assert {site.get("/").status_code for _ in range(20)} == {200}
        own_server.start()
        eventually(lambda: site.get("/").status_code == 429)
    log = (tmp_path / "log").read_text()
    assert 1 <= log.count("requests pass unlimited") <= 2  # Once for each process.
    assert "Traceback" not in log


def wsgi_site(middleware):
    return httpx.Client(transport=httpx.WSGITransport(middleware), base_url="http://site")


def asgi_site(middleware, **options):
    return httpx.AsyncClient(transport=httpx.ASGITransport(middleware, **options), base_url="http://site")


@pytest.mark.parametrize(("fail_open", "status"), [(True, 200), (False, 503)])
async def test_a_silent_database_holds_no_request_for_long(fail_open, status, caplog):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        dsn = f"host=127.0.0.1 port={silent.getsockname()[1]} connect_timeout=600"
        options = {"dsn": dsn, "timeout": 0.05, "fail_open": fail_open}
        blocking = wsgi.RateLimitMiddleware(hello, "1/hour", **options)
        awaited = asgi.RateLimitMiddleware(hello_async, "1/hour", **options)
        for _ in range(10):
            assert wsgi_site(blocking).get("/").status_code == status
            assert (await asgi_site(awaited).get("/")).status_code == status
    blocking.pg.close()
    await awaited.pg.close()
    assert caplog.text.count("no answer within 0.05 s") == 2


def test_a_database_error_is_not_a_refusal(server, empty_database, caplog):
    middleware = wsgi.RateLimitMiddleware(hello, "1/hour", dsn=server.dsn(empty_database), timeout=20)
    with middleware.pg:
        assert [wsgi_site(middleware).get("/").status_code for _ in range(3)] == [200] * 3
    assert "pgconsole init" in caplog.text


@pytest.mark.parametrize("path", ["/u/*/a.csv", "/u/{id}/{name}.csv", "/u/<int:id>/a.csv", "/u/:id", "/u*"])
def test_a_route_may_be_written_as_frameworks_write_it(dsn, path):
    middleware = wsgi.RateLimitMiddleware(hello, routes=[wsgi.Route(path, "1/hour")], dsn=dsn, timeout=20)
    with middleware.pg:
        pages = ("/u/7/a.csv", "/u/8/a.csv", "/v/7/a.csv")
        assert [wsgi_site(middleware).get(page).status_code for page in pages] == [200, 429, 200]


async def test_it_plugs_into_fastapi_below_a_root_path(dsn):
    app = FastAPI()
    app.get("/login")(lambda: "hello")
    app.add_middleware(asgi.RateLimitMiddleware, routes=[asgi.Route("/login", "1/hour")], dsn=dsn, timeout=20)
    site = asgi_site(app, root_path="/shop")
    assert [(await site.get(f"/shop/{page}")).status_code for page in ("login", "login", "x", "x")] == [
        200,
        429,
        404,
        404,
    ]


async def test_a_websocket_handshake_counts(dsn):
    async def accept(scope, receive, send):
        await send({"type": "websocket.accept"})

    async def send(message):
        sent.append(message.get("status") or message["type"])

    sent, middleware = [], asgi.RateLimitMiddleware(accept, "1/hour", dsn=dsn, timeout=20)
    async with middleware.pg:
        for extensions in ({}, {}, {"websocket.http.response": {}}):
            await middleware(
                {"type": "websocket", "path": "/", "headers": [], "extensions": extensions}, None, send
            )
    assert sent == ["websocket.accept", "websocket.close", 429, "websocket.http.response.body"]


def test_the_header_is_read_from_the_right_and_only_behind_trusted_proxies(caplog):
    for trusted, peer, header, visitor in [
        ([], "8.8.8.8", "1.1.1.1", "8.8.8.8"),
        (["10.0.0.0/8"], "8.8.8.8", "1.1.1.1", "8.8.8.8"),
        (["10.0.0.0/8"], "::ffff:10.0.0.1", "1.1.1.1, 2.2.2.2:4711 ,10.0.0.2", "2.2.2.2"),
        (["10.0.0.0/8"], "10.0.0.1", "[2001:db8::1]:80", "2001:db8::1"),
        (["10.0.0.0/8"], "10.0.0.1", "1.1.1.1, unknown, 10.0.0.2", "10.0.0.2"),
        (["10.0.0.0/8"], "10.0.0.1", "", "10.0.0.1"),
        (["10.0.0.0/8"], "", "1.1.1.1", "unix"),
        ("unix, 10.0.0.2", "", "1.1.1.1,10.0.0.2", "1.1.1.1"),
    ]:
        assert Proxies(trusted, "X-Forwarded-For").visitor(peer, {"x-forwarded-for": header}.get) == visitor
    assert not caplog.text
    forgetful = Proxies([], "x-forwarded-for")
    assert {forgetful.visitor("10.0.0.1", lambda name: "1.1.1.1") for _ in range(3)} == {"10.0.0.1"}
    assert caplog.text.count("not in trusted_proxies") == 1


def test_mistakes_show_at_start_up():
    for options, cause in [
        ({}, "needs a rate"),
        ({"rate": "100"}, "not a rate"),
        ({"rate": "1/s", "trusted_proxies": ["*"]}, "trusted_proxies"),
        ({"routes": [wsgi.Route("login", "1/s")]}, "starts with /"),
        ({"routes": [wsgi.Route("/x", "1/s", cost=2)]}, "never pass"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            wsgi.RateLimitMiddleware(hello, **options)
