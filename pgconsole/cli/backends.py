"""`pgconsole backends`."""

from typing import TYPE_CHECKING, Annotated

import typer

from pgconsole import units
from pgconsole.cli.common import AsJson, Dsn, Yes, confirm, connect, group, print_json, print_table, report
from pgconsole.errors import NotFound

if TYPE_CHECKING:
    from datetime import datetime

    from pgconsole.client import Client

app = group("PostgreSQL's sessions: who blocks whom, and ending one.")
Pid = Annotated[int, typer.Argument(help="As `backends list` and `doctor` print it.")]


@app.command("list")
def list_backends(
    everything: Annotated[bool, typer.Option("--all", help="Include idle sessions.")] = False,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """List sessions, each blocker followed by those that wait for it."""
    with connect(dsn) as pg:
        backends = [backend for backend in pg.health.backends() if everything or not backend.quiet]
    if as_json:
        print_json(backends)
        return
    print_table(
        ("pid", "who", "database", "state", ">transaction", "statement"),
        [
            (b.branch, b.who, b.database, b.doing, units.age(b.transaction_seconds), b.statement)
            for b in backends
        ],
        "no other session is doing anything",
    )


def _confirmed(pg: "Client", verb: str, pid: int, yes: bool) -> "datetime":
    """When the session was as the question described it."""
    backend = next((backend for backend in pg.health.backends() if backend.pid == pid), None)
    if backend is None:
        raise NotFound(f"there is no backend {pid}; `pgconsole backends list --all` lists them")
    confirm(f"{verb} {'; '.join(backend.describe())}?", yes)
    return backend.seen_at


@app.command()
def cancel(pid: Pid, yes: Yes = False, as_json: AsJson = False, dsn: Dsn = None) -> None:
    """Stop the statement that a session is running."""
    with connect(dsn) as pg:
        pg.health.cancel(pid, _confirmed(pg, "Cancel", pid, yes))
    report({"cancelled": pid}, as_json, f"cancelled the statement of backend {pid}")


@app.command()
def terminate(pid: Pid, yes: Yes = False, as_json: AsJson = False, dsn: Dsn = None) -> None:
    """End a session, which rolls its transaction back."""
    with connect(dsn) as pg:
        pg.health.terminate(pid, _confirmed(pg, "Terminate", pid, yes))
    report({"terminated": pid}, as_json, f"terminated backend {pid}")
