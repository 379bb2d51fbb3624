import asyncio
import os
from datetime import UTC, datetime

import psycopg
import pytest

from pgconsole import AsyncClient, Client, InvalidInput, ReadOnly, Timeout, Unavailable
from pgconsole.db.listen import Listener, Notification
from pgconsole.db.values import to_json
from pgconsole.db.work import Merged, Statement, column, nothing, scalar, transaction
from tests.support import eventually, eventually_async, execute

BACKEND = Statement("SELECT pg_backend_pid()", (), scalar)
SLEEPING = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"


def select(sql, *params, **options):
    return Statement(f"SELECT {sql}", params, scalar, **options)


@pytest.mark.parametrize("borrowed", [False, True])
def test_values_come_back_as_they_went(pg, conn, borrowed):
    def ask(sql, *params):
        return pg.runner.run(select(sql, *params, conn=conn if borrowed else None))

    document = {"big": 10**20 + 1, "text": "é\\u0000", "list": [None, 1.5]}
    assert ask("$1::jsonb", to_json(document, "value")) == document
    assert ask("$1::bytea", b"\0\xff" * 500_000) == b"\0\xff" * 500_000
    assert ask("$1::text[]", ["a,b", None]) == ["a,b", None]
    assert ask("$1::bigint", None) is None
    assert ask("'infinity'::timestamptz") == datetime.max.replace(tzinfo=UTC)
    assert ask("'0044-03-15 BC'::timestamptz") == datetime.min.replace(tzinfo=UTC)


@pytest.mark.parametrize("value", ["\0", "\ud800", float("nan"), {"a": [float("inf")]}, object()])
def test_json_that_would_change_or_fail_is_refused(value):
    with pytest.raises(InvalidInput, match="payload"):
        to_json(value, "payload")


@pytest.mark.parametrize("text", ["a\0b", "\ud800"])
def test_text_that_cannot_be_stored_is_refused(pg, text):
    with pytest.raises(InvalidInput):
        pg.runner.run(select("$1::text", text))


def test_a_failure_keeps_the_connection_and_its_settings(pg):
    backend = pg.runner.run(BACKEND)
    with pytest.raises(Timeout):
        pg.runner.run(select("pg_sleep(60)", settings={"statement_timeout": "10"}))
    assert pg.runner.run(select("current_setting('statement_timeout')")) == "0"
    assert pg.runner.run(BACKEND) == backend


def test_read_only_is_enforced_by_the_database(dsn):
    with Client(dsn, read_only=True) as pg, pytest.raises(ReadOnly):
        pg.runner.run(Statement("DELETE FROM pgconsole.audit_log", (), nothing))


def test_a_failed_transaction_leaves_nothing(pg, dsn):
    def steps():
        yield Statement("CREATE TABLE half (id int)", (), nothing)
        yield select("1 / 0")

    with pytest.raises(InvalidInput):
        pg.runner.run(transaction(steps()))
    assert execute(dsn, "SELECT to_regclass('half')") == [(None,)]


def test_the_first_call_after_a_restart_succeeds(own_server):
    with Client(own_server.dsn("app", "owner")) as pg:
        backend = pg.runner.run(BACKEND)
        own_server.stop()
        own_server.start()
        assert pg.runner.run(BACKEND) != backend
        own_server.stop()
        with pytest.raises(Unavailable, match="cannot connect"):
            pg.runner.run(BACKEND)


@pytest.mark.parametrize("settings", [None, {"jit": "off"}])
def test_a_connection_lost_midway_is_unavailable(pg, settings):
    with pytest.raises(Unavailable):
        pg.runner.run(select("pg_terminate_backend(pg_backend_pid()), pg_sleep(60)", settings=settings))
    assert pg.runner.run(select("1")) == 1


def test_timeout_gives_up_and_stops_the_statement(dsn):
    with Client(dsn, timeout=0.5) as pg, pytest.raises(Unavailable, match="did not answer"):
        pg.runner.run(select("pg_sleep(600)"))
    eventually(lambda: not execute(dsn, SLEEPING))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_opens_its_own_connection(pg):
    backend = pg.runner.run(BACKEND)
    if (child := os.fork()) == 0:
        shared = True
        try:
            shared = pg.runner.run(BACKEND) == backend
            pg.close()
        finally:
            os._exit(shared)
    assert os.waitpid(child, 0)[1] == 0
    assert pg.runner.run(BACKEND) == backend


@pytest.mark.parametrize(
    "dsn",
    [
        "postgres:/u:hunter2@h",
        "password=hunter2 nonsense",
        "postgresql://u:a@hunter2@/db",
        "postgres://u:hunter2/x@h",
    ],
)
def test_a_wrong_dsn_never_shows_the_password(dsn):
    with pytest.raises(InvalidInput) as caught:
        Client(dsn).settings()
    assert "hunter2" not in str(caught.value)


async def test_cancelling_a_call_cancels_it_on_the_server(apg, dsn):
    call = asyncio.create_task(apg.runner.run(select("pg_sleep(600)")))
    await eventually_async(lambda: execute(dsn, SLEEPING))
    call.cancel()
    await eventually_async(lambda: not execute(dsn, SLEEPING))
    assert await apg.runner.run(select("1")) == 1


async def test_calls_merge_and_a_cancelled_one_drops_only_itself(apg):
    batches = []

    def doubled(numbers):
        batches.append(numbers)
        return Statement("SELECT 2 * unnest($1::int[])", (numbers,), column)

    calls = [asyncio.create_task(apg.runner.run(Merged(doubled, number))) for number in range(5)]
    await asyncio.sleep(0)
    calls.pop(2).cancel()
    assert await asyncio.gather(*calls) == [0, 2, 6, 8]
    assert batches == [[0, 1, 3, 4]]


def test_an_async_client_outlives_its_event_loop(dsn):
    pg = AsyncClient(dsn, pool_size=1)

    async def backends():
        return set(await asyncio.gather(*(pg.runner.run(BACKEND) for _ in range(3))))

    assert len(asyncio.run(backends()) | asyncio.run(backends())) == 1
    asyncio.run(pg.close())


def test_serialization_failures_pass_through(pg):
    with pytest.raises(psycopg.errors.SerializationFailure):
        pg.runner.run(Statement("DO $$ BEGIN RAISE serialization_failure; END $$", (), nothing))


def test_a_listener_hears_again_after_a_restart(own_server):
    dsn = own_server.dsn("app", "owner")
    listener = Listener(Client(dsn).database, ["Bell"])
    for _ in range(2):
        eventually(lambda: listener.wait(0.01) == [] and not listener.obstacle)
        execute(dsn, "SELECT pg_notify('Bell', 'ding')")
        assert listener.wait(30) == [Notification("Bell", "ding")]
        own_server.stop()
        eventually(lambda: listener.wait(0.01) == [] and listener.obstacle)
        own_server.start()
