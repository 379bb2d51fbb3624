"""Databases whose encoding and settings are not the usual ones."""

import re

import psycopg
import pytest

from pgconsole.db.install import install, script
from tests.deploy.programs import worker
from tests.deploy.tour import use_everything, visit_every_view
from tests.support import execute
from tests.tui.driver import open_console

ODD_SETTINGS = {
    "search_path": "shop",
    "DateStyle": "SQL, DMY",
    "IntervalStyle": "sql_standard",
    "TimeZone": "Pacific/Chatham",
    "extra_float_digits": "-10",
    "bytea_output": "escape",
    "default_text_search_config": "pg_catalog.german",
    "standard_conforming_strings": "off",
}


async def install_and_use(dsn):
    with psycopg.connect(dsn, autocommit=True) as connection:
        install(connection)
    with worker(dsn):
        await use_everything(dsn)
        async with open_console(dsn) as console:
            assert await visit_every_view(console) == {}


async def test_odd_settings(server, empty_database):
    dsn = server.dsn(empty_database, "owner")
    execute(dsn, "CREATE SCHEMA shop; CREATE TABLE shop.jobs (); CREATE TABLE shop.settings ()")
    for name, value in ODD_SETTINGS.items():
        execute(dsn, f"ALTER DATABASE {empty_database} SET {name} = '{value}'")
    await install_and_use(dsn)


@pytest.fixture
def ascii_dsn(server):
    execute(
        server.dsn(), "CREATE DATABASE ascii OWNER owner TEMPLATE template0 ENCODING SQL_ASCII LOCALE 'C'"
    )
    yield server.dsn("ascii", "owner") + "&client_encoding=UTF8"
    execute(server.dsn(), "DROP DATABASE ascii WITH (FORCE)")


async def test_sql_ascii(ascii_dsn):
    await install_and_use(ascii_dsn)


async def test_sql_ascii_text_that_is_not_utf8(ascii_dsn):
    with psycopg.connect(ascii_dsn, autocommit=True) as connection:
        install(connection)
        connection.execute(
            """INSERT INTO pgconsole.finished_jobs
                (id, created_at, run_at, state, queue, task, error_type, error_message)
            VALUES (1, now(), now(), 'failed', 'mail', 'caf' || chr(233), 'Error', 'x' || repeat('é', 400))"""
        )
    async with open_console(ascii_dsn) as console:
        await console.see("caf\ufffd", "xééé")
        assert await visit_every_view(console) == {}


def test_no_function_depends_on_how_backslashes_are_read():
    strings = r"--.*|\$(re|to)\$.*?\$\1\$|E'(?:[^'\\]|\\.|''|'\s*\n\s*')*'|('[^']*')"
    plain = [text for _, text in re.findall(strings, script())]
    assert len(plain) > 1000
    assert [text for text in plain if "\\" in text] == []
