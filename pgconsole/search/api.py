"""`pg.search`."""

from pgconsole.db.api import Api, R


class Search(Api[R]):
    """`pg.search`."""
