"""`pgconsole workers`."""

from pgconsole.cli.common import group

app = group("List, drain and restart workers.")
