"""Every test gets its own database, cloned from a template on a server that this run starts."""

import itertools
import os
import subprocess
import sys

import psycopg
import pytest
from hypothesis import HealthCheck, settings

from pgconsole import AsyncClient, Client
from pgconsole.db.server import PrivateServer, forget_environment
from tests.support import QUICK, create_installed_database, execute

forget_environment()
# Anything that forgets its DSN finds no server, instead of the machine's own.
os.environ["PGHOST"] = "/nonexistent"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=50,
    suppress_health_check=HealthCheck,
)
settings.load_profile("seeded")

_names = (f"test_{number}" for number in itertools.count())


@pytest.fixture(scope="session")
def server():
    with PrivateServer(QUICK) as server:
        create_installed_database(server, "installed")
        yield server


def _clone(server, template):
    name = next(_names)
    execute(server.dsn(), f"CREATE DATABASE {name} TEMPLATE {template} OWNER owner")
    yield name
    execute(server.dsn(), f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def database(server):
    """The name of this test's database."""
    yield from _clone(server, "installed")


@pytest.fixture
def empty_database(server):
    """The name of a database without the schema."""
    yield from _clone(server, "template0")


@pytest.fixture
def dsn(server, database):
    """As the database's owner, who is no superuser."""
    return server.dsn(database, "owner")


@pytest.fixture
def superuser_dsn(server, database):
    return server.dsn(database)


@pytest.fixture
def own_server():
    """A server that the test may stop or crash. `own_server.dsn("app", "owner")` holds the schema."""
    with PrivateServer(QUICK) as server:
        create_installed_database(server, "app")
        yield server


@pytest.fixture
def pg(dsn):
    with Client(dsn, sweep=False) as client:
        yield client


@pytest.fixture
async def apg(dsn):
    async with AsyncClient(dsn, sweep=False) as client:
        yield client


@pytest.fixture
def conn(dsn):
    """A psycopg connection in autocommit."""
    with psycopg.connect(dsn, autocommit=True) as connection:
        yield connection


@pytest.fixture
def cli(dsn):
    """Runs the real command on this test's database, and checks its exit status."""

    def run(*arguments, status=0, input="", **options):
        done = subprocess.run(
            [sys.executable, "-m", "pgconsole", *map(str, arguments)],
            env=os.environ | {"PGCONSOLE_DSN": dsn},
            input=input,
            capture_output=True,
            text=True,
            **options,
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run
