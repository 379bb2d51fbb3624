"""A blog that uses all four primitives. ../README.md says how to run it."""

import contextlib
import uuid
from collections.abc import AsyncIterator
from typing import Any

from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel

import pgconsole
from pgconsole.contrib.asgi import RateLimitMiddleware

pg = pgconsole.AsyncClient()


@pg.task(queue="posts", timeout=30)
async def publish(id: str, title: str, body: str) -> None:
    """A job can run more than once, and doing this twice is harmless."""
    await pg.search.add("posts", [{"id": id, "title": title, "body": body}])
    await pg.cache.delete_prefix("search:")


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with pg:
        await pg.search.create("posts")
        yield


app = FastAPI(lifespan=lifespan)
app.add_middleware(RateLimitMiddleware, rate="600/minute")  # For each client address.


class Post(BaseModel):
    author: str
    title: str
    body: str


@app.post("/posts", status_code=202)
async def submit(post: Post) -> dict[str, int]:
    decision = await pg.limits.hit(post.author, "3/hour", policy="posting")
    if not decision.allowed:
        raise HTTPException(429, "three posts an hour", {"Retry-After": str(int(decision.retry_after) + 1)})
    return {"job": await publish.enqueue(id=str(uuid.uuid4()), title=post.title, body=post.body)}


@app.get("/jobs/{job_id}")
async def job_state(job_id: int) -> dict[str, str]:
    return {"state": (await pg.jobs.get(job_id)).state}


@app.get("/search")
async def search(q: str = Query(max_length=200)) -> Any:
    async def find() -> dict[str, Any]:
        results = await pg.search.query("posts", q)
        hits = [{"title": hit.fields["title"], "snippet": hit.snippet} for hit in results.hits]
        return {"hits": hits, "corrected": results.corrected}

    return await pg.cache.get_or_set(f"search:{q}", find, ttl=60)


@app.exception_handler(pgconsole.InvalidInput)
@app.exception_handler(pgconsole.NotFound)
async def refuse(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 404 if isinstance(error, pgconsole.NotFound) else 422)
