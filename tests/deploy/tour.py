"""One use of everything, to be repeated wherever pgconsole may be deployed."""

import inspect
from datetime import UTC, datetime, timedelta

import pytest

from pgconsole import AsyncClient, Client, InvalidInput
from pgconsole.tui.panel import Panel
from tests.support import eventually_async, execute

TEXT = "Zoë’s 東京 \\ 'quoted' 😀"
# Day and month can be told apart only by their order.
MOMENT = datetime(2090, 3, 4, 5, 6, 7, 890123, tzinfo=UTC)


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def use_everything(dsn):
    """Through both clients. A worker for app.py must be running."""
    execute(dsn, "CREATE TABLE IF NOT EXISTS public.effects (word text)")
    for client in (Client(dsn, actor="tour"), AsyncClient(dsn, actor="tour")):
        try:
            for use in (use_queue, use_limiter, use_cache, use_search, use_diagnosis):
                await use(client, type(client).__name__.lower())
        finally:
            await done(client.close())


async def use_queue(pg, name):
    ids = await done(pg.jobs.enqueue_many("echo", [{"value": TEXT}, {"value": 0.1 + 0.2}], queue=name))
    assert [(await done(pg.jobs.wait(job, 30))).result for job in ids] == [TEXT, 0.1 + 0.2]
    recorded = await done(pg.jobs.enqueue("record", {"word": name}, queue=name))
    assert (await done(pg.jobs.wait(recorded, 30))).state == "succeeded"

    broken = await done(pg.jobs.enqueue("broken", queue=name))
    (error,) = (await done(pg.jobs.wait(broken, 30))).errors
    assert error.message == "no café here"
    assert abs(error.at - datetime.now(UTC)) < timedelta(minutes=5)
    (group,) = await done(pg.jobs.failures(f"queue:{name} error:café newer:1h"))
    assert (await done(pg.jobs.retry(group.filter))).changed == 1
    assert (await done(pg.jobs.wait(broken, 30))).attempt == 2

    later = await done(pg.jobs.enqueue("echo", queue=name, run_at=MOMENT, timeout=90_000.5, unique_key=name))
    assert await done(pg.jobs.enqueue("echo", queue=name, unique_key=name)) == later
    job = await done(pg.jobs.get(later))
    assert (job.state, job.run_at, job.timeout) == ("scheduled", MOMENT, 90_000.5)
    assert (await done(pg.jobs.cancel([later]))).changed == 1
    assert len(await done(pg.jobs.list(f"queue:{name}"))) == 5

    schedule = await done(pg.schedules.set(name, "30 9 2 3 *", "echo", timezone="Asia/Tokyo"))
    assert schedule.next_at.timetuple()[1:5] == (3, 2, 0, 30)
    await done(pg.sweep())
    queue = next(queue for queue in (await done(pg.status())).queues if queue.name == name)
    assert (queue.succeeded, queue.failed, queue.cancelled, queue.ready) == (3, 1, 1, 0)
    assert sum(point.succeeded for point in await done(pg.queues.history(600, queue=name))) == 3
    assert "failed" in {event.kind for event in (await done(pg.jobs.events())).events if event.queue == name}


async def use_limiter(pg, name):
    for algorithm in ("token_bucket", "sliding_window"):
        decisions = [
            await done(pg.limits.hit(TEXT, "2/day", policy=name, algorithm=algorithm)) for _ in "123"
        ]
        assert [decision.allowed for decision in decisions] == [True, True, False]
        assert 40_000 < decisions[2].retry_after <= 86_400
    assert {key.key for key in await done(pg.limits.top(policy=name))} == {TEXT}
    rule = await done(pg.limits.block("198.51.100.0/24", policy=name, ttl=3600))
    assert 3000 < rule.expires_in <= 3600
    assert not (await done(pg.limits.hit("198.51.100.9", "5/minute", policy=name))).allowed


async def use_cache(pg, name):
    values = {f"{name}:{TEXT}": {TEXT: [0.1 + 0.2, None]}, f"{name}:bytes": bytes(range(256))}
    await done(pg.cache.set_many(values, ttl=3600))
    assert await done(pg.cache.get_many(values)) == values
    for key, value in values.items():
        await done(pg.cache.set(key, value, ttl=3600))
        assert await done(pg.cache.get(key)) == value
        assert 3000 < (await done(pg.cache.inspect(key))).expires_in <= 3600
    assert await done(pg.cache.get_or_set(f"{name}:once", lambda: TEXT, ttl=60)) == TEXT
    assert await done(pg.cache.incr(f"{name}:count", 2)) == 2
    assert await done(pg.cache.delete_prefix(f"{name}:Zoë")) == 1

    async def counted():
        return [(row.hits, row.entries) for row in await done(pg.cache.stats()) if row.namespace == name] == [
            (4, 3)
        ]

    await eventually_async(counted)
    if isinstance(pg, Client):
        with pg.lock(TEXT):
            pass
    else:
        async with pg.lock(TEXT):
            pass


async def use_search(pg, name):
    documents = [
        {"id": "1", "title": "A café in Zürich", "body": "Running a queue inside Postgres", "year": 2024},
        {"id": "2", "title": "東京の天気", "body": "Nothing about queues", "year": 2025},
    ]
    assert await done(pg.search.add(name, documents, create=True)) == 2

    async def find(text, **options):
        return [hit.id for hit in (await done(pg.search.query(name, text, **options))).hits]

    assert await find("postgres queue") == ["1", "2"]
    assert await find("queue", filter={"year": 2025}) == ["2"]
    assert await find("CAFE zurich") == await find("postgers") == await find('"running a queue"') == ["1"]
    if execute(pg.database.dsn, "SHOW server_encoding") == [("UTF8",)]:
        assert await find("東京") == ["2"]
    (hit,) = (await done(pg.search.query(name, "Zürich"))).hits
    assert [hit.snippet[start:stop] for start, stop in hit.spans] == ["Zürich"]
    page = await done(pg.search.query(name, "queue", limit=1))
    assert {page.hits[0].id, *await find("queue", limit=1, cursor=page.cursor)} == {"1", "2"}
    assert (await done(pg.search.why(name, "postgres", "1"))).rank == 1
    assert await done(pg.search.explain(name, "postgres queue"))

    table = f"public.{name}_posts"
    execute(pg.database.dsn, f"CREATE TABLE {table} (at timestamptz PRIMARY KEY, title text)")
    execute(pg.database.dsn, f"INSERT INTO {table} VALUES ('2090-03-04 05:06+00', 'before')")
    assert await done(pg.search.attach(f"{name}_posts", table, ["title"])) == 1
    execute(pg.database.dsn, f"SET LOCAL TimeZone = 'Asia/Tokyo'; UPDATE {table} SET title = 'afterwards'")
    assert len((await done(pg.search.query(f"{name}_posts", "afterwards"))).hits) == 1
    assert {index.documents for index in await done(pg.search.indexes()) if index.table} == {1}


async def use_diagnosis(pg, name):
    diagnosis = await done(pg.health.diagnose())
    assert diagnosis.passed
    assert await done(pg.health.metrics())
    assert await done(pg.health.headroom())
    assert await done(pg.health.audit(name, since=3600))
    assert (await done(pg.plans.explain("SELECT count(*) FROM pgconsole.jobs", analyze=True))).nodes
    assert await done(pg.configure("job_retention", "1 day 2 hours")) == "1 day 02:00:00"
    with pytest.raises(InvalidInput):
        await done(pg.configure("job_retention", "soon"))


async def visit_every_view(console):
    """The panels that could not be filled, as {view: [what each says]}, leaving out the optional extension."""
    troubles = {}
    for view in (view for views in console.app.tabs.values() for view in views):
        console.app.show_pane(view)
        await console.until(lambda view=view: type(console.app.pane) is view)
        await console.app.pane.load()
        said = (panel._problem for panel in console.app.pane.query(Panel))
        if problems := [problem for problem in said if problem and "pg_stat_statements" not in problem]:
            troubles[view.NAME] = problems
    await console.press("1")
    return troubles
