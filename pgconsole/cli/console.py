"""The console and the demo."""

import sys

import typer

from pgconsole.cli.common import actor, group
from pgconsole.errors import Error

app = group()


def require_terminal(alternative: str) -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Error(f"the console needs a terminal; in a script, use `pgconsole {alternative}`")


def open_console(dsn: str | None, *, read_only: bool) -> None:
    from pgconsole.tui.app import Console

    console = Console(dsn, read_only=read_only, actor=actor("console"))
    require_terminal("status")
    console.run()
    raise typer.Exit(console.return_code or 0)
