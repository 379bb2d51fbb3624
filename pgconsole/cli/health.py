"""`pgconsole doctor`, `metrics`, `audit`, `grant` and `uninstall`."""

from pgconsole.cli.common import group

app = group()
