"""`pg.lock`, `pg.publish` and `pg.subscribe`."""

from pgconsole.db.api import Api, R


class Coordination(Api[R]):
    """`pg.lock`, `pg.publish` and `pg.subscribe`."""
