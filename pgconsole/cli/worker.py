"""`pgconsole worker`."""

from pgconsole.cli.common import group

app = group()
