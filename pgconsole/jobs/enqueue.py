"""Adding jobs."""

from pgconsole.db.api import Api, R


class Enqueueing(Api[R]):
    """Adding jobs."""
