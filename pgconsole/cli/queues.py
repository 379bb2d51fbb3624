"""`pgconsole queues`."""

from pgconsole.cli.common import group

app = group("List, pause and limit queues.")
