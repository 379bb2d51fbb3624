"""The console and the demo."""

import gc
import os
import signal
import sys
import threading
from typing import Annotated

import typer

from pgconsole.cli.common import actor, group
from pgconsole.errors import Error

app = group()


def require_terminal(alternative: str) -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Error(f"the console needs a terminal; in a script, use `pgconsole {alternative}`")


def open_console(dsn: str | None, *, read_only: bool = False, greeting: str | None = None) -> None:
    # Textual paints up to two frames after a change, which at its usual 60 a second is most of a key's delay.
    os.environ.setdefault("TEXTUAL_FPS", "500")
    # Loading makes no garbage, and what it makes need never be scanned again.
    gc.disable()
    from pgconsole.tui.app import Console

    gc.freeze()
    gc.enable()
    console = Console(dsn, read_only=read_only, actor=actor("console"))
    require_terminal("status")
    console.greeting = greeting
    console.run()
    raise typer.Exit(console.return_code or 0)


@app.command()
def demo(
    headless: Annotated[
        bool, typer.Option("--headless", help="Serve until Ctrl-C, without the console.")
    ] = False,
) -> None:
    """Try everything on a private server with a sample shop."""
    from pgconsole.demo.run import running_demo

    if not headless:
        require_terminal("demo --headless")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(0))
    print("Starting a private PostgreSQL; it is deleted when the demo ends.", file=sys.stderr)
    with running_demo() as dsn:
        print(dsn, flush=True)
        if headless:
            threading.Event().wait()
        open_console(dsn, greeting=f"The demo's DSN: {dsn}")
