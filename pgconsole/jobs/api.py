"""`pg.jobs`."""

from pgconsole.db.api import R
from pgconsole.jobs.enqueue import Enqueueing


class Jobs(Enqueueing[R]):
    """Add, find and change jobs."""
