"""`pgconsole views`."""

from pgconsole.cli.common import group

app = group("List and refresh materialized views.")
