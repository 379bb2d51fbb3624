"""`pgconsole workers`."""

from typing import TYPE_CHECKING, Annotated

import typer

from pgconsole import units
from pgconsole.cli.common import AsJson, Dsn, Yes, confirm, connect, group, print_json, print_table, report
from pgconsole.errors import NotFound

if TYPE_CHECKING:
    from pgconsole.jobs.workers import Worker

app = group("List, drain and restart workers.")

Names = Annotated[
    list[str], typer.Argument(metavar="WORKER...", help="An id, host:pid, or a host for all of its own.")
]


@app.command("list")
def list_workers(as_json: AsJson = False, dsn: Dsn = None) -> None:
    """List the workers, and those lost in the last few minutes."""
    with connect(dsn) as pg:
        workers = pg.workers.list()
    if as_json:
        print_json(workers)
        return
    rows = [
        (
            *(worker.id, worker.label, _state(worker), f"{worker.busy}/{worker.concurrency}"),
            *(f"{units.age(worker.heartbeat_seconds)} ago", units.age(worker.uptime_seconds)),
            "all" if worker.queues is None else ", ".join(worker.queues),
        )
        for worker in workers
    ]
    headings = (">id", "worker", "state", ">busy", ">heartbeat", ">up", "queues")
    print_table(headings, rows, "no workers; start one with `pgconsole worker myapp:pg`")


def _state(worker: "Worker") -> str:
    returns = worker.returns_in_seconds
    return worker.state if returns is None else f"{worker.state}; jobs return in {units.age(returns)}"


@app.command()
def drain(names: Names, yes: Yes = False, as_json: AsJson = False, dsn: Dsn = None) -> None:
    """Have workers finish the jobs that they hold, and exit."""
    _command("drain", names, yes, as_json, dsn)


@app.command()
def restart(names: Names, yes: Yes = False, as_json: AsJson = False, dsn: Dsn = None) -> None:
    """Have workers drain, and new processes take their places."""
    _command("restart", names, yes, as_json, dsn)


def _command(verb: str, names: list[str], yes: bool, as_json: bool, dsn: str | None) -> None:
    with connect(dsn) as pg:
        workers = [worker for worker in pg.workers.list() if not worker.rescued]
        chosen: dict[int, str] = {}
        for name in names:
            named = {w.id: w.label for w in workers if name in (str(w.id), w.label, w.host)}
            if not named:
                raise NotFound(f"there is no live worker {name!r}; `pgconsole workers list` shows them")
            chosen |= named
        if len(chosen) > len(names):
            confirm(f"{verb.capitalize()} {units.plural(len(chosen), 'worker')}?", yes)
        told = [worker_id for worker_id in chosen if getattr(pg.workers, verb)(worker_id)]
    sentence = f"asked {', '.join(chosen[worker_id] for worker_id in told)} to {verb}"
    report({verb: told}, as_json, sentence if told else f"already asked to {verb}", changed=bool(told))
