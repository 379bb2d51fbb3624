"""Waiting for conditions, and other things that tests of every part use."""

import asyncio
import inspect
import time

import psycopg

from pgconsole.db.install import install

# Durability is not what most tests are about; those that crash the server ask for it.
QUICK = {"fsync": "off", "full_page_writes": "off", "max_connections": 200, "shared_buffers": "64MB"}
PATIENCE = 30


def eventually(condition, timeout=PATIENCE):
    """The first truthy result of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"never came true: {_source(condition)}"
        time.sleep(0.02)
    return result


async def eventually_async(condition, timeout=PATIENCE):
    """`eventually`, with the event loop running; `condition` may be async."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        assert time.monotonic() < deadline, f"never came true: {_source(condition)}"
        await asyncio.sleep(0.02)


def _source(condition):
    return inspect.getsource(condition).strip() if inspect.isfunction(condition) else repr(condition)


def execute(dsn, statement, params=None):
    """Run one statement on a connection of its own, and return its rows."""
    with psycopg.connect(dsn, autocommit=True) as connection:
        cursor = connection.execute(statement, params)
        return cursor.fetchall() if cursor.description else []


def create_installed_database(server, name):
    """A database that holds the schema and belongs to `owner`, who is no superuser."""
    execute(server.dsn(), "CREATE ROLE owner LOGIN")
    execute(server.dsn(), f"CREATE DATABASE {name} OWNER owner")
    with psycopg.connect(server.dsn(name, "owner"), autocommit=True) as connection:
        install(connection)
    return server.dsn(name, "owner")
