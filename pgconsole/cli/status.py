"""`pgconsole status` and `events`."""

from pgconsole.cli.common import group

app = group()
