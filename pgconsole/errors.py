"""The errors that pgconsole raises. Each message names the cause, and the fix where there is one."""


class Error(Exception):
    """Base of every error that pgconsole raises."""


class InvalidInput(Error, ValueError):
    """An argument was refused, and nothing changed."""


class NotFound(Error, LookupError):
    """The named thing does not exist."""


class Unavailable(Error, ConnectionError):
    """The database cannot be reached. A write that was under way may or may not have committed."""


class Timeout(Error, TimeoutError):
    """The operation did not finish in the time it was given."""


class SchemaError(Error):
    """The pgconsole schema is missing, or is not one that this release can use."""


class PermissionDenied(Error):
    """The database role lacks a privilege."""


class ReadOnly(Error):
    """A change was tried on a read-only connection or a standby."""
