"""The `pgconsole` command: puts the others together, and turns every failure into a line or two."""

import os
import sys
from typing import Annotated, NoReturn

import typer

from pgconsole import printable
from pgconsole.cli import (
    cache,
    console,
    events,
    explain,
    health,
    jobs,
    limits,
    queues,
    schedules,
    search,
    setup,
    status,
    views,
    worker,
    workers,
)
from pgconsole.cli.common import Dsn
from pgconsole.errors import Error

app = typer.Typer(
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for commands in (console, setup, worker, status, events, health, explain):
    app.add_typer(commands.app)
for commands in (jobs, queues, schedules, workers, limits, cache, views, search):
    app.add_typer(commands.app, name=commands.__name__.rpartition(".")[2])


@app.callback(invoke_without_command=True)
def root(
    context: typer.Context,
    dsn: Dsn = None,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Open the console unable to change anything.")
    ] = False,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """A job queue, a rate limiter, a cache and search inside PostgreSQL. With no command, opens the console."""
    if version:
        from importlib import metadata

        print(f"pgconsole {metadata.version('pgconsole')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        console.open_console(dsn, read_only=read_only)
    elif read_only:
        context.fail("--read-only is an option of the console, not of a command")
    elif dsn is not None:
        context.fail(f"options follow their command: pgconsole {context.invoked_subcommand} … --dsn DSN")


def main() -> NoReturn:
    try:
        status = app(prog_name="pgconsole", standalone_mode=False)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Keep the interpreter's last flush quiet.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(0)
    except typer.Abort:
        _fail("cancelled; nothing changed")
    except typer.TyperException as error:
        _fail_usage(error)
    except (Error, OSError) as error:
        _fail(str(error))
    except Exception as error:
        import psycopg

        from pgconsole.db.failures import explain

        if not isinstance(error, psycopg.Error):
            raise
        _fail(explain(error))
    sys.exit(status or 0)


def _fail(message: str, status: int = 1) -> NoReturn:
    print(f"pgconsole: {printable.line(message)}", file=sys.stderr)
    sys.exit(status)


def _fail_usage(error: typer.TyperException) -> NoReturn:
    message, context = error.format_message(), getattr(error, "ctx", None)
    if message.startswith("Usage:"):  # A group with no command shows its help.
        print(message, file=sys.stderr)
        sys.exit(2)
    if "extra argument" in message:
        message += "; put quotes round text that has spaces."
    if not message.endswith((".", "?", "?)")):
        message += "."
    _fail(f"{message} See `{context.command_path if context else 'pgconsole'} --help`.", 2)
