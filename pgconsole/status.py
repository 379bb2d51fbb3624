"""`pg.status()`."""

from pgconsole.db.api import Api, R


class Reporting(Api[R]):
    """`pg.status()`."""
