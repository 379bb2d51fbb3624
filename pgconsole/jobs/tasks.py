"""`@pg.task`."""

from pgconsole.db.api import Api, R


class TaskRegistry(Api[R]):
    """`@pg.task`."""
