"""`pgconsole explain`."""

from pgconsole.cli.common import group

app = group()
