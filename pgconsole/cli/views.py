"""`pgconsole views`."""

from typing import Annotated

import typer

from pgconsole import units
from pgconsole.cli.common import AsJson, Dsn, connect, group, print_json, print_table, report

app = group("List and refresh materialized views.")


@app.command("list")
def list_views(as_json: AsJson = False, dsn: Dsn = None) -> None:
    """Each view's size, and its last refresh through pgconsole."""
    with connect(dsn) as pg:
        views = pg.views.list()
    if as_json:
        print_json(views)
        return
    print_table(
        ("view", ">size", ">rows", ">refreshed ago", ">took", "a refresh"),
        [
            (
                view.name,
                units.size(view.bytes),
                units.count(view.estimated_rows),
                units.age(view.refreshed_seconds_ago),
                units.duration(view.refresh_seconds),
                view.outlook,
            )
            for view in views
        ],
        "this database has no materialized views",
    )


@app.command()
def refresh(
    name: Annotated[str, typer.Argument(help="As `views list` shows it.", show_default=False)],
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Refresh a view, concurrently if it has a unique index."""
    with connect(dsn) as pg:
        done = pg.views.refresh(name)
    report(done, as_json, done.summary)
