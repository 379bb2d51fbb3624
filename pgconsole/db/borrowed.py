"""Runs a statement on the caller's own connection (`conn=`), inside whatever transaction it has open.

SQLAlchemy and Django are recognised by their methods, so that neither has to be imported.
"""

import inspect
import re
from typing import Any, TypeVar

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.rows import tuple_row

from pgconsole.db.failures import translate
from pgconsole.db.values import register_loaders
from pgconsole.db.work import Statement
from pgconsole.errors import InvalidInput

T = TypeVar("T")
_PLACEHOLDER = re.compile(r"\$(\d+)")


def run_borrowed(statement: Statement[T]) -> T:
    conn: Any = statement.conn
    if isinstance(conn, psycopg.Connection):
        return _on_psycopg(statement, conn)
    if hasattr(conn, "ensure_connection"):
        return _on_django(statement, conn)
    if hasattr(conn, "get_bind") and not inspect.iscoroutinefunction(conn.connection):  # A session.
        conn = conn.connection()
    if hasattr(conn, "exec_driver_sql") and not hasattr(conn, "run_sync"):
        driver = _sqlalchemy_driver(conn)
        if isinstance(driver, psycopg.Connection):
            return _on_psycopg(statement, driver)
        return _through_sqlalchemy(conn, statement)
    raise InvalidInput(
        f"Client's conn takes a sync psycopg, SQLAlchemy or Django connection or session, not {type(conn).__name__}"
    )


async def run_borrowed_async(statement: Statement[T]) -> T:
    conn: Any = statement.conn
    if isinstance(conn, psycopg.AsyncConnection):
        return await _on_async_psycopg(statement, conn)
    if hasattr(conn, "get_bind") and inspect.iscoroutinefunction(conn.connection):
        conn = await conn.connection()
    if hasattr(conn, "exec_driver_sql") and hasattr(conn, "run_sync"):
        driver = await conn.run_sync(_sqlalchemy_driver)
        if isinstance(driver, psycopg.AsyncConnection):
            return await _on_async_psycopg(statement, driver)
        result: T = await conn.run_sync(_through_sqlalchemy, statement)
        return result
    raise InvalidInput(
        f"AsyncClient's conn takes an async psycopg or SQLAlchemy connection or session, not {type(conn).__name__}"
    )


def _on_psycopg(statement: Statement[T], conn: psycopg.Connection[Any]) -> T:
    try:
        with psycopg.RawCursor(conn, row_factory=tuple_row) as cursor:
            register_loaders(cursor.adapters)
            cursor.execute(statement.sql.encode(), statement.params, prepare=False, binary=True)
            return statement.decode(cursor.fetchall() if cursor.description else [])
    except psycopg.Error as error:
        raise translate(error) from None


async def _on_async_psycopg(statement: Statement[T], conn: psycopg.AsyncConnection[Any]) -> T:
    try:
        async with psycopg.AsyncRawCursor(conn, row_factory=tuple_row) as cursor:
            register_loaders(cursor.adapters)
            await cursor.execute(statement.sql.encode(), statement.params, prepare=False, binary=True)
            return statement.decode(await cursor.fetchall() if cursor.description else [])
    except psycopg.Error as error:
        raise translate(error) from None


def _on_django(statement: Statement[T], conn: Any) -> T:
    _require_postgresql(conn.vendor)
    conn.validate_no_broken_transaction()
    with conn.cursor() as cursor:
        if isinstance(conn.connection, psycopg.Connection):
            return _on_psycopg(statement, conn.connection)
        cursor.execute(*_for_other_driver(statement, "format"))
        return statement.decode(cursor.fetchall() if cursor.description else [])


def _sqlalchemy_driver(conn: Any) -> object:
    _require_postgresql(conn.dialect.name)
    if not conn.in_transaction():
        conn.begin()  # Or SQLAlchemy would take the caller's commit() to have nothing to do.
    return conn.connection.driver_connection


def _through_sqlalchemy(conn: Any, statement: Statement[T]) -> T:
    result = conn.exec_driver_sql(*_for_other_driver(statement, conn.dialect.paramstyle))
    return statement.decode([tuple(row) for row in result] if result.returns_rows else [])


def _require_postgresql(vendor: str) -> None:
    if vendor != "postgresql":
        raise InvalidInput(f"conn must lead to the PostgreSQL database that holds pgconsole, not to {vendor}")


def _for_other_driver(statement: Statement[Any], paramstyle: str) -> tuple[str, tuple[str | None, ...]]:
    """Every parameter as text, which psycopg2 and asyncpg pass on alike; the statement's own casts do the rest."""
    dumped = Transformer().dump_sequence(statement.params, [PyFormat.TEXT] * len(statement.params))
    texts = tuple(None if value is None else bytes(value).decode() for value in dumped)
    if paramstyle == "numeric_dollar":
        return _PLACEHOLDER.sub(r"\g<0>::text", statement.sql), texts
    in_order = tuple(texts[int(number) - 1] for number in _PLACEHOLDER.findall(statement.sql))
    return _PLACEHOLDER.sub("%s::text", statement.sql.replace("%", "%%")), in_order
