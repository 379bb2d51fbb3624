"""`pgconsole schedules`."""

from pgconsole.cli.common import group

app = group("List, pause and run cron schedules.")
