"""`pg.schedules`."""

from pgconsole.db.api import Api, R


class Schedules(Api[R]):
    """`pg.schedules`."""
