"""Turns the driver's errors into pgconsole's."""

import re

import psycopg

from pgconsole import errors

MISSING_SCHEMA = "pgconsole is not installed in this database; run `pgconsole init`"

# By SQLSTATE, or by its class. SQL functions raise 22023 for bad input and P0002 for an unknown name.
_KINDS: dict[str, type[errors.Error]] = {
    "08": errors.Unavailable,
    "22": errors.InvalidInput,
    "23514": errors.InvalidInput,
    "25006": errors.ReadOnly,
    "42501": errors.PermissionDenied,
    "54": errors.InvalidInput,
    "55P03": errors.Timeout,
    "57014": errors.Timeout,
    "57P01": errors.Unavailable,
    "57P02": errors.Unavailable,
    "57P03": errors.Unavailable,
    "P0002": errors.NotFound,
}


def describe(error: psycopg.Error) -> str:
    """The cause on one line, followed by the server's hint."""
    message = error.diag.message_primary or str(error).strip().partition("\n")[0] or type(error).__name__
    hint = error.diag.message_hint
    return re.sub(r"\s+", " ", f"{message}; {hint}" if hint else message)


def translate(error: psycopg.Error) -> Exception:
    """Errors with no meaning of their own here, such as a serialization failure, pass unchanged."""
    state, message = error.sqlstate or "", describe(error)
    if not state and isinstance(error, psycopg.OperationalError):
        return errors.Unavailable(f"lost the connection to the database: {message}")
    if not state and isinstance(error, psycopg.DataError):
        return errors.InvalidInput(message)
    if state == "3F000" and "pgconsole" in message:
        return errors.SchemaError(MISSING_SCHEMA)
    if state == "0A000" and "during recovery" in message:
        return errors.ReadOnly("a standby has no copy of unlogged tables; connect to the primary for this")
    if state == "25006":
        return errors.ReadOnly(f"this connection is read-only: {message}")
    if state == "42501" and message.startswith("permission denied for") and not error.diag.message_hint:
        message += "; the schema's owner can run `pgconsole grant ROLE --as app|operator|viewer`"
    kind = _KINDS.get(state) or _KINDS.get(state[:2])
    return kind(message) if kind else error


def explain(error: Exception) -> str:
    """Any error from an operation, as a line for a person."""
    return f"PostgreSQL refused: {describe(error)}" if isinstance(error, psycopg.Error) else str(error)
