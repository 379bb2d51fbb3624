"""`pgconsole search`."""

from pgconsole.cli.common import group

app = group("Build indexes, and query and explain them.")
