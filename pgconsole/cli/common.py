"""What commands share: options, the connection, output and confirmation."""

import contextlib
import getpass
import signal
import socket
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pgconsole import printable
from pgconsole.errors import Error

if TYPE_CHECKING:
    from pgconsole.client import Client

Dsn = Annotated[
    str | None,
    typer.Option(
        "--dsn", "-d", metavar="DSN", help="The database; else PGCONSOLE_DSN, else PGHOST and its kin."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]


def group(help: str | None = None) -> typer.Typer:
    return typer.Typer(help=help, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)


def actor(interface: str) -> str:
    """Who the audit log says is acting."""
    return f"{getpass.getuser()}@{socket.gethostname()} ({interface})"


def connect(dsn: str | None, timeout: float | None = None) -> "Client":
    from pgconsole.client import Client

    return Client(dsn, sweep=False, timeout=timeout, actor=actor("cli"))


def say(text: object = "") -> None:
    """Print text that may hold users' data."""
    print(printable.block(text, limit=sys.maxsize))


def print_json(data: object, *, one_line: bool = False) -> None:
    from pgconsole.db.values import pretty_json

    print(printable.json_text(pretty_json(data, one_line=one_line)), flush=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    """Columns whose heading starts with `>` are right-aligned. Says `empty` if there are no rows."""
    from rich.cells import cell_len

    lines = [[printable.line("–" if cell is None else cell, limit=200) for cell in row] for row in rows]
    if not lines:
        print(empty)
        return
    lines.insert(0, [heading.removeprefix(">").upper() for heading in headings])
    widths = [max(map(cell_len, cells)) for cells in zip(*lines, strict=True)]
    for cells in lines:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True))
        padded = zip(headings, cells, gaps, strict=True)
        print("  ".join(gap + cell if name[:1] == ">" else cell + gap for name, cell, gap in padded).rstrip())


def report(data: Any, as_json: bool, sentence: str, *, changed: bool = True) -> None:
    """Say what a command did. Exits with 1 if none of the named things changed."""
    if as_json:
        print_json(data)
    else:
        say(sentence)
    if not changed:
        raise typer.Exit(1)


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise Error(f"{question} Pass --yes to confirm; nothing changed")
    typer.confirm(printable.line(question), abort=True, err=True)


@contextlib.contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int | None], bool]]:
    """Gives `progress(done, total)` for a batched operation. It returns False once Ctrl-C asks to stop."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    carry_on = True

    def stop_after_this_batch(*_: object) -> None:
        nonlocal carry_on
        carry_on = False
        signal.signal(signal.SIGINT, previous)  # A second Ctrl-C does not wait.

    def advance(done: int, total: int | None) -> bool:
        bar.update(task, completed=done, total=total)
        return carry_on

    columns = (*Progress.get_default_columns()[1:], MofNCompleteColumn())
    bar = Progress(
        description, *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    )
    task = bar.add_task(description, total=None)
    previous = signal.signal(signal.SIGINT, stop_after_this_batch)
    try:
        with bar:
            yield advance
    finally:
        signal.signal(signal.SIGINT, previous)
