"""`pg.views`."""

from pgconsole.db.api import Api, R


class Views(Api[R]):
    """`pg.views`."""
