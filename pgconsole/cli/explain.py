"""`pgconsole explain`, and how every command prints a plan."""

import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from pgconsole.cli.common import AsJson, Dsn, connect, group, print_json

if TYPE_CHECKING:
    from pgconsole.tui.text import Line

app = group()

Raw = Annotated[bool, typer.Option("--raw", help="Print EXPLAIN's own JSON, for another plan viewer.")]

# The terminal's own colours, since its background is unknown.
_STYLES = {
    "muted": "dim",
    "rule": "dim",
    "strong": "bold",
    "accent": "blue",
    "good": "green",
    "warn": "yellow",
    "bad": "red",
    "match": "bold underline",
}
_WIDEST = 140


def print_lines(draw: Callable[[int], Iterable["Line"]]) -> None:
    """Print what the console would draw, given the width."""
    from rich.console import Console
    from rich.text import Text

    from pgconsole.tui.text import spans

    console = Console()
    for line in draw(min(console.width, _WIDEST) if console.is_terminal else _WIDEST):
        text = Text.assemble(*((span.text, _STYLES.get(span.tone, "")) for span in spans(line)))
        text.rstrip()
        console.print(text, soft_wrap=True)


@app.command()
def explain(
    sql: Annotated[str, typer.Argument(help="One statement, or - to read it from standard input.")],
    analyze: Annotated[
        bool, typer.Option("--analyze", help="Also run it, read-only. A write is still only planned.")
    ] = False,
    timeout: Annotated[str, typer.Option(metavar="DURATION", help="Stop it after this long.")] = "10s",
    raw: Raw = False,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Show a statement's plan, and what is wrong with it."""
    from pgconsole import units
    from pgconsole.tui.plan_text import plan_lines

    statement = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape") if sql == "-" else sql
    with connect(dsn) as pg:
        plan = pg.plans.explain(statement, analyze=analyze, timeout=units.parse_duration(timeout))
    if raw or as_json:
        print_json(plan.raw if raw else plan)
    else:
        print_lines(lambda width: plan_lines(plan, width))
