"""`conn=` with what applications really hold."""

import subprocess
import sys

import psycopg
import pytest
import sqlalchemy
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, async_sessionmaker, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from pgconsole import InvalidInput
from tests.support import execute

PAYLOAD = {"text": "100% of $1 :name 'é'"}


def stored(dsn):
    return execute(dsn, "SELECT id, payload FROM pgconsole.jobs ORDER BY id")


def url(dsn, driver):
    return dsn.replace("postgresql:", f"postgresql+{driver}:")


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
@pytest.mark.parametrize(
    "hold", [lambda engine: engine.connect(), Session, lambda engine: scoped_session(sessionmaker(engine))]
)
def test_sqlalchemy(pg, dsn, driver, hold):
    engine = sqlalchemy.create_engine(url(dsn, driver), poolclass=sqlalchemy.NullPool)
    held = hold(engine)
    pg.jobs.enqueue("lost", conn=held)
    held.rollback()
    first = pg.jobs.enqueue("kept", PAYLOAD, delay=5, conn=held)
    rest = pg.jobs.enqueue_many("kept", [PAYLOAD] * 2, conn=held)
    assert stored(dsn) == []
    held.commit()
    held.close()
    assert stored(dsn) == [(job_id, PAYLOAD) for job_id in [first, *rest]]


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
@pytest.mark.parametrize("kind", ["connection", "session", "scoped session"])
async def test_async_sqlalchemy(apg, dsn, driver, kind):
    engine = create_async_engine(url(dsn, driver), poolclass=sqlalchemy.NullPool)
    if kind == "connection":
        held = await engine.connect()
    else:
        held = (
            AsyncSession(engine)
            if kind == "session"
            else async_scoped_session(async_sessionmaker(engine), int)
        )
    await apg.jobs.enqueue("lost", conn=held)
    await held.rollback()
    job_id = await apg.jobs.enqueue("kept", PAYLOAD, delay=5, conn=held)
    assert stored(dsn) == []
    await held.commit()
    await held.close()
    assert stored(dsn) == [(job_id, PAYLOAD)]


DJANGO = """
import contextlib, sys
import pgconsole
pg = pgconsole.Client({dsn!r})
psycopg = sys.modules["psycopg"]
if {driver!r} == "psycopg2":
    sys.modules["psycopg"] = None  # Django prefers psycopg 3 where it can import it.
import django
from django.conf import settings
settings.configure(DATABASES={{"default": {database!r}}})
django.setup()
from django.db import connection, transaction
connection.ensure_connection()
sys.modules["psycopg"] = psycopg
assert type(connection.connection).__module__.split(".")[0] == {driver!r}
with contextlib.suppress(KeyError), transaction.atomic():
    pg.jobs.enqueue("lost", conn=connection)
    raise KeyError
with transaction.atomic():
    print(pg.jobs.enqueue("kept", {payload!r}, conn=connection))
"""


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_django(dsn, driver):
    parts = conninfo_to_dict(dsn)
    database = {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": parts["dbname"],
        "USER": "owner",
        "HOST": parts["host"],
    }
    script = DJANGO.format(dsn=dsn, driver=driver, database=database, payload=PAYLOAD)
    job_id = int(subprocess.check_output([sys.executable, "-c", script]))
    assert stored(dsn) == [(job_id, PAYLOAD)]


async def test_the_wrong_kind_of_connection_is_refused(pg, apg, dsn, conn):
    with pytest.raises(InvalidInput, match="async"):
        await apg.jobs.enqueue("task", conn=conn)
    async with await psycopg.AsyncConnection.connect(dsn) as async_conn:
        with pytest.raises(InvalidInput, match="sync"):
            pg.jobs.enqueue("task", conn=async_conn)
    with (
        sqlalchemy.create_engine("sqlite://").connect() as sqlite,
        pytest.raises(InvalidInput, match="sqlite"),
    ):
        pg.jobs.enqueue("task", conn=sqlite)
    assert stored(dsn) == []
