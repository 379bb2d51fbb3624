"""A job queue, a rate limiter, a cache and search inside PostgreSQL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pgconsole.errors import (
    Error,
    InvalidInput,
    NotFound,
    PermissionDenied,
    ReadOnly,
    SchemaError,
    Timeout,
    Unavailable,
)

if TYPE_CHECKING:
    from pgconsole.client import AsyncClient, Client
    from pgconsole.jobs.context import Fail, Snooze, current_job
    from pgconsole.jobs.filter import JobFilter

__all__ = [
    "AsyncClient",
    "Client",
    "Error",
    "Fail",
    "InvalidInput",
    "JobFilter",
    "NotFound",
    "PermissionDenied",
    "ReadOnly",
    "SchemaError",
    "Snooze",
    "Timeout",
    "Unavailable",
    "current_job",
]

# Loaded on first use, so that `pgconsole --help` does not wait for the database driver.
_HOMES = {
    "AsyncClient": "client",
    "Client": "client",
    "Fail": "jobs.context",
    "JobFilter": "jobs.filter",
    "Snooze": "jobs.context",
    "current_job": "jobs.context",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'pgconsole' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"pgconsole.{_HOMES[name]}"), name)
        return value
