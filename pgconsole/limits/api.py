"""`pg.limits`."""

from pgconsole.db.api import Api, R


class Limits(Api[R]):
    """`pg.limits`."""
