"""Installs, upgrades and checks the schema."""

import functools
import time
from importlib import resources
from importlib.resources.abc import Traversable
from string import Template
from typing import Any

import psycopg

from pgconsole.db.failures import MISSING_SCHEMA, translate
from pgconsole.db.link import Link
from pgconsole.db.work import Statement, one, scalar
from pgconsole.errors import PermissionDenied, SchemaError, Timeout

_ATTEMPTS = 5
_IS_INSTALLED = "SELECT pg_catalog.to_regclass('pgconsole.schema_version') IS NOT NULL"
_VERSIONS = "SELECT version, oldest_client FROM pgconsole.schema_version"


def _files(folder: str) -> list[Traversable]:
    files = resources.files("pgconsole.schema").joinpath(folder).iterdir()
    return sorted((file for file in files if file.name.endswith(".sql")), key=lambda file: file.name)


def _number(migration: Traversable) -> int:
    return int(migration.name.partition("_")[0])


@functools.cache
def latest_version() -> int:
    return _number(_files("migrations")[-1])


def script() -> str:
    """One statement, so that it is atomic under any migration tool. It may be run any number of times."""

    def execute(file: Traversable) -> str:
        return f"-- {file.name}\nEXECUTE $file$\n{file.read_text('utf-8')}$file$;\n"

    migrations = (
        f"IF installed < {_number(file)} THEN\n{execute(file)}END IF;\n" for file in _files("migrations")
    )
    frame = resources.files("pgconsole.schema").joinpath("install.sql").read_text("utf-8")
    return Template(frame).safe_substitute(
        version=latest_version(),
        migrations="\n".join(migrations),
        functions="\n".join(map(execute, _files("functions"))),
    )


def install(connection: psycopg.Connection[Any]) -> tuple[int, int]:
    """Bring the schema up to date. Returns its version before (0 if absent) and after."""
    for _ in range(_ATTEMPTS):
        try:
            with connection.transaction():
                # The second of two installers must see what the first committed.
                connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
                connection.execute(script().encode())
                ((before, after),) = connection.execute(
                    "SELECT current_setting('pgconsole.upgraded_from')::int, version FROM pgconsole.schema_version"
                )
                return before, after
        except psycopg.errors.LockNotAvailable:
            time.sleep(0.5)
        except psycopg.errors.InsufficientPrivilege as error:
            raise PermissionDenied(
                f"{error.diag.message_primary}; run init as the database's owner"
            ) from None
        except psycopg.Error as error:
            raise translate(error) from None
    raise Timeout(
        "a long transaction holds a lock that init needs, so nothing changed; try again when it ends"
    )


def check_version(link: Link) -> None:
    if not link.run(Statement(_IS_INSTALLED, (), scalar, prepare=False)):
        raise SchemaError(MISSING_SCHEMA)
    installed, oldest_client = link.run(Statement(_VERSIONS, (), one(lambda *row: row), prepare=False))
    if installed < latest_version():
        raise SchemaError(
            f"the schema is at version {installed} and this pgconsole needs {latest_version()}; run `pgconsole init`"
        )
    if oldest_client > latest_version():
        raise SchemaError(
            f"the schema is at version {installed}, too new for this pgconsole; upgrade the package"
        )
