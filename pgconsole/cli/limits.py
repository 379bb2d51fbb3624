"""`pgconsole limits`."""

from pgconsole.cli.common import group

app = group("See the busiest keys; reset, block and allow them.")
