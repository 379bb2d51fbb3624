"""`pgconsole cache`."""

from pgconsole.cli.common import group

app = group("See hit ratios; read, write and delete keys.")
