"""Commands for the installation as a whole."""

from typing import Annotated

import typer

from pgconsole.cli.common import AsJson, Dsn, connect, group, print_json, print_table, report
from pgconsole.errors import NotFound

app = group()


@app.command()
def init(
    sql: Annotated[bool, typer.Option("--sql", help="Print the script instead, for your own tool.")] = False,
    dsn: Dsn = None,
) -> None:
    """Install or upgrade the schema."""
    from pgconsole.db.install import install, latest_version, script

    if sql:
        print(script(), end="")
        return
    with connect(dsn).database.connect() as connection:
        before, after = install(connection)
        place = f"database {connection.info.dbname}"
    if not before:
        print(f"installed schema version {after} in {place}")
    elif before < after:
        print(f"upgraded the schema from version {before} to {after} in {place}")
    elif after > latest_version():
        print(f"left the schema in {place} alone: version {after} comes from a newer pgconsole")
    else:
        print(f"schema version {after} in {place} is up to date")


@app.command()
def sweep(as_json: AsJson = False, dsn: Dsn = None) -> None:
    """Rescue lost jobs, and clear out what has expired."""
    from pgconsole.db.upkeep import describe_sweep

    with connect(dsn) as pg:
        counts = pg.sweep()
    report(counts, as_json, describe_sweep(counts))


@app.command()
def config(
    name: Annotated[str | None, typer.Argument()] = None,
    value: Annotated[str | None, typer.Argument()] = None,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """List the settings, or change one for every process."""
    with connect(dsn) as pg:
        if name and value is not None:
            pg.configure(name, value)
        settings = [setting for setting in pg.settings() if name in (None, setting.name)]
    if not settings:
        raise NotFound(f"there is no setting {name!r}; `pgconsole config` lists them")
    if as_json:
        print_json(settings)
    else:
        print_table(("name", "value", "meaning"), [(s.name, s.value, s.description) for s in settings], "")
