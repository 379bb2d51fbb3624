"""Runs a statement on the caller's own connection (`conn=`), inside whatever transaction it has open."""

from typing import Any, TypeVar

import psycopg
from psycopg.rows import tuple_row

from pgconsole.db.failures import translate
from pgconsole.db.values import register_loaders
from pgconsole.db.work import Statement
from pgconsole.errors import InvalidInput

T = TypeVar("T")


def run_borrowed(statement: Statement[T]) -> T:
    conn: Any = statement.conn
    if not isinstance(conn, psycopg.Connection):
        raise InvalidInput(f"conn must be a psycopg Connection, not {type(conn).__name__}")
    try:
        with psycopg.RawCursor(conn, row_factory=tuple_row) as cursor:
            register_loaders(cursor.adapters)
            cursor.execute(statement.sql.encode(), statement.params, prepare=False, binary=True)
            return statement.decode(cursor.fetchall() if cursor.description else [])
    except psycopg.Error as error:
        raise translate(error) from None


async def run_borrowed_async(statement: Statement[T]) -> T:
    conn: Any = statement.conn
    if not isinstance(conn, psycopg.AsyncConnection):
        raise InvalidInput(f"conn must be a psycopg AsyncConnection, not {type(conn).__name__}")
    try:
        async with psycopg.AsyncRawCursor(conn, row_factory=tuple_row) as cursor:
            register_loaders(cursor.adapters)
            await cursor.execute(statement.sql.encode(), statement.params, prepare=False, binary=True)
            return statement.decode(await cursor.fetchall() if cursor.description else [])
    except psycopg.Error as error:
        raise translate(error) from None
