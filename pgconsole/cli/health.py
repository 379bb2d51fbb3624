"""`pgconsole doctor`, `audit` and their kin."""

from typing import Annotated

import typer

from pgconsole import printable, units
from pgconsole.cli import backends, roles
from pgconsole.cli.common import AsJson, Dsn, connect, group, print_json, print_table, say
from pgconsole.errors import NotFound, PermissionDenied

app = group()
app.add_typer(backends.app, name="backends")
app.add_typer(roles.app)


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


@app.command()
def headroom(as_json: AsJson = False, dsn: Dsn = None) -> None:
    """Show each primitive's share of the database, and the costliest statements."""
    from pgconsole.health.headroom import NO_SIGNS, period

    with connect(dsn) as pg:
        shares = pg.health.headroom()
        try:
            statements, absent = pg.health.statements(10), "no statement has been counted yet"
        except (NotFound, PermissionDenied) as error:
            statements, absent = [], str(error)
    if as_json:
        print_json({"shares": shares, "statements": statements})
        return
    percent = units.percent
    print_table(
        ("part", ">size", ">of size", ">of writes", ">of reads", ">in memory"),
        [
            (
                s.part,
                units.size(s.bytes),
                *map(percent, (s.size_share, s.write_share, s.page_share, s.buffer_hit_ratio)),
            )
            for s in shares
        ],
        "",
    )
    signs = [f"{share.part}: {sign}" for share in shares for sign in share.signs]
    print(f"\nWrites and reads are those {period(shares)}.", *(signs or [NO_SIGNS]), "", sep="\n")
    print_table(
        (">of all time", ">total", ">calls", "statement"),
        [
            (percent(s.share), units.duration(s.seconds), units.count(s.calls), s.statement[:100])
            for s in statements
        ],
        absent,
    )


@app.command()
def metrics(
    serve: Annotated[bool, typer.Option("--serve", help="Answer scrapes over HTTP, until stopped.")] = False,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="Serve on this port; else 9478.")] = None,
    host: Annotated[str | None, typer.Option(help="Serve on this address; else 127.0.0.1.")] = None,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Print or serve the console's figures for Prometheus."""
    from pgconsole.client import Client
    from pgconsole.health import prometheus

    with Client(dsn, sweep=False, read_only=True, pool_size=1, timeout=10) as pg:
        gauges = pg.health.metrics()
        if serve or port is not None or host is not None:
            address = host or "127.0.0.1"
            prometheus.serve(
                pg.health.metrics,
                address,
                9478 if port is None else port,
                lambda bound: print(f"serving /metrics on {address} port {bound}", flush=True),
            )
        elif as_json:
            print_json(gauges)
        else:
            say(prometheus.exposition(gauges).rstrip("\n"))
