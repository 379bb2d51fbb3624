"""`pg.jobs`."""

from pgconsole.db.api import R
from pgconsole.jobs.enqueue import Enqueueing
from pgconsole.jobs.reading import Reading
from pgconsole.jobs.repair import Repairing


class Jobs(Enqueueing[R], Reading[R], Repairing[R]):
    """Add, find and change jobs."""
