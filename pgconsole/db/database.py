"""Where the database is, and how a connection to it is opened."""

import os
import re
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from pgconsole.db.failures import describe
from pgconsole.db.install import check_version
from pgconsole.db.link import Link
from pgconsole.db.values import ADAPTERS, read_unchecked_text
from pgconsole.db.work import Statement, nothing, one
from pgconsole.errors import InvalidInput, Unavailable

# Each applies unless the DSN or the environment variable says otherwise. Together they turn a
# half-open socket into an error within about 20 s.
_DEFAULTS: dict[str, tuple[str | int, str]] = {
    "application_name": ("pgconsole", "PGAPPNAME"),
    "connect_timeout": (5, "PGCONNECT_TIMEOUT"),
    "keepalives_idle": (10, ""),
    "keepalives_interval": (3, ""),
    "keepalives_count": (3, ""),
    "tcp_user_timeout": (20_000, ""),
}
_ABOUT_THE_SESSION = Statement(
    "SELECT pg_catalog.pg_backend_pid(), pg_catalog.pg_is_in_recovery()",
    (),
    one(lambda pid, standby: (pid, standby)),
    prepare=False,
)
# A SQL_ASCII database holds any bytes and cuts text by the byte. Checked as UTF-8, one such value would fail a
# whole list. Poolers keep this setting for each client.
_UNCHECKED_TEXT = Statement("SET client_encoding = 'SQL_ASCII'", (), nothing, prepare=False)


@dataclass(frozen=True, slots=True, repr=False)  # A repr would show the password.
class Database:
    dsn: str
    direct_dsn: str | None = None
    """The same database without the pooler, for LISTEN."""
    read_only: bool = False
    timeout: float | None = None
    actor: str | None = None
    """Who is acting. With one, changes are recorded in the audit log."""

    def connect(self, *, direct: bool = False) -> psycopg.Connection[Any]:
        """A plain psycopg connection in autocommit, which prepares nothing."""
        options = _options(self.direct_dsn or self.dsn if direct else self.dsn)
        try:
            return psycopg.connect(autocommit=True, prepare_threshold=None, context=ADAPTERS, **options)
        except psycopg.Error as error:
            raise _cannot_connect(error) from None

    async def connect_async(self) -> psycopg.AsyncConnection[Any]:
        try:
            return await psycopg.AsyncConnection.connect(
                autocommit=True, prepare_threshold=None, context=ADAPTERS, **_options(self.dsn)
            )
        except psycopg.Error as error:
            raise _cannot_connect(error) from None

    def open_link(self, *, direct: bool = False, needs_schema: bool = True) -> Link:
        link = Link(self.connect(direct=direct), timeout=self.timeout)
        try:
            if link.connection.info.parameter_status("server_encoding") == "SQL_ASCII":
                link.run(_UNCHECKED_TEXT)
                read_unchecked_text(link.connection.adapters)
            pid, link.standby = link.run(_ABOUT_THE_SESSION)
            if needs_schema:
                check_version(link)
        except BaseException:
            link.close()
            raise
        # A pooler makes up the process id that it announces.
        link.direct = pid == link.connection.info.backend_pid
        if self.read_only:
            link.settings = {"transaction_read_only": "on"}
        return link


def _cannot_connect(error: psycopg.Error) -> Unavailable:
    cause = re.sub(r"^connection (failed|is bad): ", "", describe(error))
    return Unavailable(f"cannot connect: {cause} (check --dsn or PGCONSOLE_DSN)")


def _options(dsn: str) -> dict[str, Any]:
    try:
        given = conninfo_to_dict(dsn)
    except (psycopg.ProgrammingError, UnicodeError):
        # libpq's own message quotes the DSN, password included.
        raise InvalidInput(
            "the DSN is not valid; write it like postgresql://user@host:5432/dbname or 'host=… dbname=…'"
        ) from None
    if "@" in str(given.get("host", ""))[1:] or not re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
        # What looks like a host or port here is the tail of a password.
        raise InvalidInput("the DSN's host or port is not valid; in a password, write @ as %40 and / as %2F")
    options = {name: value for name, (value, variable) in _DEFAULTS.items() if variable not in os.environ}
    several_hosts = "," in str(given.get("host") or os.environ.get("PGHOST", ""))
    if several_hosts and "PGTARGETSESSIONATTRS" not in os.environ:
        options["target_session_attrs"] = "primary"
    return {**options, **given, "client_encoding": "UTF8"}
