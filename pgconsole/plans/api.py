"""`pg.plans`."""

from pgconsole.db.api import Api, R


class Plans(Api[R]):
    """`pg.plans`."""
