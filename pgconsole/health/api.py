"""`pg.health`."""

from pgconsole.db.api import Api, R


class Health(Api[R]):
    """`pg.health`."""
