"""`pg.cache`."""

from pgconsole.db.api import Api, R


class Cache(Api[R]):
    """`pg.cache`."""
