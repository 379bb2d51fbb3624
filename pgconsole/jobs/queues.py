"""`pg.queues`."""

from pgconsole.db.api import Api, R


class Queues(Api[R]):
    """`pg.queues`."""
