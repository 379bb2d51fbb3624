"""Databases whose encoding and settings are not the usual ones."""

import psycopg
import pytest

from pgconsole.db.install import install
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
