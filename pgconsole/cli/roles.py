"""What the schema's owner does: `pgconsole grant`, `revoke` and `uninstall`."""

import enum
from typing import Annotated

import typer

from pgconsole import units
from pgconsole.cli.common import (
    AsJson,
    Dsn,
    Yes,
    confirm,
    connect,
    group,
    print_json,
    print_table,
    report,
    say,
)
from pgconsole.errors import Error

app = group()


class Level(enum.StrEnum):
    app = "app"
    operator = "operator"
    viewer = "viewer"


_MAY = {
    Level.app: "use the queue, the limiter, the cache and search, and run workers",
    Level.operator: "see and repair everything; to see and end other roles' sessions it also needs "
    "pg_read_all_stats and pg_signal_backend",
    Level.viewer: "see everything and change nothing",
}


@app.command()
def grant(
    context: typer.Context,
    role: Annotated[
        str | None, typer.Argument(help="An existing database role. Without one, list the grants.")
    ] = None,
    level: Annotated[Level | None, typer.Option("--as", help="What the role is for.")] = None,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Give a role the privileges that its purpose needs. init keeps them up to date."""
    if (role is None) != (level is None):
        context.fail("give both a role and --as app, operator or viewer.")
    with connect(dsn) as pg:
        if role is not None and level is not None:
            pg.health.grant(role, level.value)
            report({"role": role, "level": level.value}, as_json, f"{role} may now {_MAY[level]}")
        elif as_json:
            print_json(pg.health.grants())
        else:
            rows = [(grant.role, grant.level) for grant in pg.health.grants()]
            print_table(("role", "as"), rows, "only the schema's owner has access")


@app.command()
def revoke(role: str, as_json: AsJson = False, dsn: Dsn = None) -> None:
    """Take back a role's privileges in the pgconsole schema."""
    with connect(dsn) as pg:
        pg.health.revoke(role)
    report({"role": role, "level": None}, as_json, f"revoked what {role} had in the pgconsole schema")


@app.command()
def uninstall(yes: Yes = False, dsn: Dsn = None) -> None:
    """Remove the schema with all its data, and the triggers that search attached."""
    with connect(dsn) as pg:
        removal = pg.health.removal()
        if removal.obstacles:
            raise Error(
                f"nothing was removed; first drop what depends on pgconsole: {'; '.join(removal.obstacles)}"
            )
        jobs, tables = units.plural(removal.live_jobs, "unfinished job"), ", ".join(removal.attached_tables)
        confirm(
            f"Remove pgconsole from database {removal.database}, with {jobs}, every finished job, schedule, "
            "limit, cache entry and search index, and the audit log"
            + (f", and take its triggers off {tables}?" if tables else "?"),
            yes,
        )
        pg.health.uninstall()
    say(f"removed pgconsole from database {removal.database}")
