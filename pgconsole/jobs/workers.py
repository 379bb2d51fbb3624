"""`pg.workers`."""

from pgconsole.db.api import Api, R


class Workers(Api[R]):
    """`pg.workers`."""
