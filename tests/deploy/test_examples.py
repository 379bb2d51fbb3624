"""The programs in examples/, run as their README says."""

import contextlib
import json
import shutil
import sys

import httpx
import pytest

from tests.deploy.programs import PGCONSOLE, ROOT, run, running
from tests.support import eventually

FASTAPI, NODE = ROOT / "examples/fastapi", ROOT / "examples/node"


@pytest.fixture
def blog_worker(dsn):
    with running(*PGCONSOLE, "worker", "blog:pg", dsn=dsn, cwd=FASTAPI):
        yield


@pytest.fixture
def web(server, database, dsn):
    socket = server.folder / f"{database}.http"

    def answers():
        with contextlib.suppress(httpx.ConnectError):
            return web.get("/docs").is_success

    with (
        running(sys.executable, "-m", "uvicorn", "blog:app", "--uds", socket, dsn=dsn, cwd=FASTAPI),
        httpx.Client(
            transport=httpx.HTTPTransport(uds=str(socket)), base_url="http://blog", timeout=30
        ) as web,
    ):
        eventually(answers)
        yield web


def test_the_fastapi_app(blog_worker, web, pg):
    def search(text):
        return web.get("/search", params={"q": text})

    def submit(author):
        return web.post(
            "/posts", json={"author": author, "title": "Queues", "body": "Jobs live in Postgres."}
        )

    assert search("postgers").json()["hits"] == []
    job = submit("ada").json()["job"]
    eventually(lambda: web.get(f"/jobs/{job}").json() == {"state": "succeeded"})
    found = {"hits": [{"title": "Queues", "snippet": "Jobs live in Postgres."}], "corrected": "postgres"}
    assert search("postgers").json() == found == pg.cache.get("search:postgers")

    assert [submit(author).status_code for author in ("ada", "ada", "ada", "bob")] == [202, 202, 429, 202]
    assert 0 < int(submit("ada").headers["retry-after"]) <= 1200
    assert {key.policy for key in pg.limits.top()} == {"default", "posting"}
    assert (web.get("/jobs/999").status_code, search("a\0b").status_code) == (404, 422)


def test_the_node_script(blog_worker, dsn, pg):
    assert shutil.which("node") and (NODE / "node_modules/pg").exists(), "`make test` installs Node.js and pg"
    outcome, *searches = run("node", "blog.js", dsn=dsn, cwd=NODE).splitlines()
    hits = [{"title": "Hello from Node.js", "snippet": "Any language with a PostgreSQL driver will do."}]
    assert outcome == "job 1 succeeded"
    assert list(map(json.loads, searches)) == [
        {"from": "index", "hits": hits},
        {"from": "cache", "hits": hits},
    ]
    # Both languages draw on one allowance.
    assert pg.limits.hit("grace", "3/hour", policy="posting").remaining == 1
