"""`pgconsole doctor`, `audit` and their kin."""

from typing import Annotated

import typer

from pgconsole import printable, units
from pgconsole.cli import backends
from pgconsole.cli.common import AsJson, Dsn, connect, group, print_json, print_table

app = group()
app.add_typer(backends.app, name="backends")


@app.command()
def doctor(
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on a warning too.")] = False,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Say what is wrong and how to fix it. Exits with 1 on a problem."""
    with connect(dsn) as pg:
        diagnosis = pg.health.diagnose()
    if as_json:
        print_json(diagnosis)
    else:
        for problem in diagnosis.problems:
            print(printable.line(f"{problem.severity.upper()}  {problem.subject}: {problem.summary}"))
            for line in (*problem.evidence, f"fix: {problem.fix}"):
                print(f"         {printable.line(line)}")
            print()
        for skipped in diagnosis.skipped:
            print(printable.line(f"skipped  {skipped.check}: {skipped.reason}"))
        print(diagnosis)
    if any(strict or problem.severity == "problem" for problem in diagnosis.problems):
        raise typer.Exit(1)


@app.command()
def audit(
    words: Annotated[list[str] | None, typer.Argument(help="Only entries that mention all of these.")] = None,
    since: Annotated[str | None, typer.Option(metavar="DURATION", help="Only the last 2h, 7d…")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most entries to print.")] = 50,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """List who changed what from the console or the command line, newest first."""
    seconds = None if since is None else units.parse_duration(since)
    with connect(dsn) as pg:
        entries = pg.health.audit(" ".join(words or ()), since=seconds, limit=limit)
    if as_json:
        print_json(entries)
        return
    print_table(
        ("when (UTC)", "who", "role", "action", ">count", "detail"),
        [(f"{e.at:%Y-%m-%d %H:%M:%S}", e.actor, e.role, e.action, f"{e.count:,}", e.detail) for e in entries],
        "no recorded action matches" if words or since else "no action has been recorded",
    )
