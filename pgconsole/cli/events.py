"""`pgconsole events`."""

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from pgconsole import printable
from pgconsole.cli.common import AsJson, Dsn, connect, group, print_json
from pgconsole.cli.job_filter import InQueue, OfTask, single
from pgconsole.errors import Unavailable

if TYPE_CHECKING:
    from pgconsole.client import Client
    from pgconsole.jobs.feed import Event

app = group()

_PAGE = 2_000


@app.command()
def events(
    queue: InQueue = None,
    task: OfTask = None,
    kinds: Annotated[
        list[str] | None,
        typer.Option("--kind", "-k", help="Only this kind, such as failed or lost; repeatable."),
    ] = None,
    last: Annotated[int, typer.Option("--last", "-n", min=0, help="Begin with this many past events.")] = 20,
    follow: Annotated[bool, typer.Option("--follow/--no-follow", "-f", help="Carry on until Ctrl-C.")] = True,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Print what happens to jobs and workers, as it happens. With --json, an object a line."""
    from pgconsole.jobs.feed import KINDS

    if unknown := set(kinds or ()) - set(KINDS):
        raise typer.BadParameter(f"there is no kind {min(unknown)!r}; choose from {', '.join(KINDS)}.")

    in_queue, of_task = single(queue, "queue"), single(task, "task")

    def wanted(event: "Event") -> bool:
        return (
            in_queue in (None, event.queue)
            and of_task in (None, event.task)
            and event.kind in (kinds or KINDS)
        )

    with connect(dsn) as pg, contextlib.suppress(KeyboardInterrupt):
        page = pg.jobs.events(limit=_PAGE)
        past = list(filter(wanted, page.events))
        for event in past[max(len(past) - last, 0) :]:
            _print(event, as_json)
        for event in filter(wanted, _follow(pg, page.cursor) if follow else ()):
            _print(event, as_json)


def _follow(pg: "Client", cursor: str) -> Iterator["Event"]:
    """Outlasts a restart of the database, and then catches up."""
    from pgconsole.db.listen import Listener
    from pgconsole.jobs.feed import EVENTS_CHANNEL, seconds_to_next_look

    quiet_looks, connected = 0, True
    with contextlib.closing(Listener(pg.database, [EVENTS_CHANNEL])) as listener:
        while True:
            rang = listener.wait(seconds_to_next_look(quiet_looks))
            try:
                page = pg.jobs.events(cursor, limit=_PAGE)
            except Unavailable as error:
                if connected:
                    print(printable.line(f"pgconsole: {error}; trying again"), file=sys.stderr)
                quiet_looks, connected = quiet_looks + 1, False
                continue
            cursor, connected = page.cursor, True
            quiet_looks = 0 if rang or page.events else quiet_looks + 1
            yield from page.events


def _print(event: "Event", as_json: bool) -> None:
    if as_json:
        print_json(event, one_line=True)
        return
    kind = event.kind if event.count == 1 else f"{event.kind} ×{event.count:,}"
    lane = event.queue and f"{event.queue}/{event.task}"
    job = f"job {event.job_id}" if event.job_id and event.count == 1 else None
    parts = (f"{event.at:%FT%TZ}", f"{kind:<16}", lane, job, event.detail)
    print(printable.line("  ".join(filter(None, parts))), flush=True)
