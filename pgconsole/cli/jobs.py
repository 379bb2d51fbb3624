"""`pgconsole jobs`."""

from pgconsole.cli.common import group

app = group("List, add, retry, cancel and delete jobs.")
