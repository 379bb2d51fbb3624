"""`pgconsole queues`."""

from typing import TYPE_CHECKING, Annotated

import typer

from pgconsole import printable, units
from pgconsole.cli.common import AsJson, Dsn, connect, group, print_json, print_table, report

if TYPE_CHECKING:
    from pgconsole.client import Client
    from pgconsole.jobs.queues import Queue

app = group("List, pause, resume and cap queues.")

AnyQueue = Annotated[str | None, typer.Argument(metavar="[QUEUE]")]
OneTask = Annotated[
    str | None, typer.Option("--task", "-t", help="Only this task; with no queue, in every queue.")
]


@app.command("list")
def list_queues(as_json: AsJson = False, dsn: Dsn = None) -> None:
    """List the queues with their counts."""
    with connect(dsn) as pg:
        queues = pg.queues.list()
    if as_json:
        print_json(queues)
    else:
        print_queues(queues)


def print_queues(queues: "list[Queue]") -> None:
    counts = ("scheduled", "ready", "running", "succeeded", "failed", "cancelled", "stuck", "slots")
    rows = [
        (
            queue.name,
            *(f"{getattr(queue, name):,}" for name in counts),
            units.age(queue.oldest_ready_seconds),
            units.rate(queue.in_per_second),
            units.rate(queue.out_per_second),
            _restrictions(queue),
        )
        for queue in queues
    ]
    headings = ("queue", *(f">{name}" for name in counts), ">oldest", ">in/s", ">out/s", "")
    print_table(headings, rows, "no queues; one appears with its first job")


def _restrictions(queue: "Queue") -> str:
    notes = ["paused"] if queue.paused else []
    notes += [f"{task} paused" for task in queue.paused_tasks]
    return ", ".join(notes if queue.limit is None else [*notes, f"limit {queue.limit:,}"])


@app.command()
def pause(queue: AnyQueue = None, task: OneTask = None, as_json: AsJson = False, dsn: Dsn = None) -> None:
    """Start no more jobs of a queue or a task. Running jobs carry on."""
    what = _named(queue, task)
    with connect(dsn) as pg:
        _warn_if_empty(pg, queue, task)
        changed = pg.queues.pause(queue, task)
    sentence = f"paused {what}" if changed else f"{what} was paused already"
    report({"queue": queue, "task": task, "changed": changed}, as_json, sentence, changed=changed)


@app.command()
def resume(queue: AnyQueue = None, task: OneTask = None, as_json: AsJson = False, dsn: Dsn = None) -> None:
    """Undo a pause."""
    what = _named(queue, task)
    with connect(dsn) as pg:
        changed = pg.queues.resume(queue, task)
    sentence = f"resumed {what}" if changed else f"{what} was not paused"
    report({"queue": queue, "task": task, "changed": changed}, as_json, sentence, changed=changed)


def _named(queue: str | None, task: str | None) -> str:
    if task is None:
        if queue is None:
            raise typer.BadParameter("name a queue, a --task or both.")
        return f"queue {queue}"
    return f"task {task}" if queue is None else f"task {task} in queue {queue}"


def _warn_if_empty(pg: "Client", queue: str | None, task: str | None) -> None:
    """A queue may be set up before its first job, but a slip of the finger looks the same."""
    from pgconsole.jobs.filter import JobFilter

    if not pg.jobs.count(JobFilter(queue=queue, task=task)):
        typer.echo(printable.line(f"{_named(queue, task)} has no jobs; check the spelling"), err=True)


@app.command()
def limit(
    queue: str,
    concurrency: Annotated[str, typer.Argument(metavar="N|none")],
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Cap how many of a queue's jobs run at once across all workers, or lift the cap."""
    if not concurrency.isdecimal() and concurrency.lower() not in ("none", "off"):
        raise typer.BadParameter(f"the limit is a number, or none, not {concurrency!r}.")
    most = int(concurrency[:20]) if concurrency.isdecimal() else None
    with connect(dsn) as pg:
        _warn_if_empty(pg, queue, None)
        changed = pg.queues.limit(queue, most)
    rule = "has no limit" if most is None else f"runs at most {units.plural(most, 'job')} at once"
    sentence = f"queue {queue} {'now' if changed else 'already'} {rule}"
    report({"queue": queue, "limit": most, "changed": changed}, as_json, sentence, changed=changed)


@app.command()
def history(
    queue: AnyQueue = None,
    last: Annotated[str, typer.Option(metavar="DURATION", help="How far back, up to 2d.")] = "1h",
    points: Annotated[int, typer.Option(help="The most rows.")] = 30,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Show depth, throughput, and wait and run times, for one queue or for all together."""
    with connect(dsn) as pg:
        periods = pg.queues.history(units.parse_duration(last), points, queue)
    if as_json:
        print_json(periods)
        return
    counts = ("depth", "enqueued", "succeeded", "failed", "retrying")
    times = ("wait_p50", "wait_p95", "run_p50", "run_p95")
    rows = [
        (
            f"{period.at:%F %T}",
            *(f"{getattr(period, name):,}" for name in counts),
            *(units.duration(getattr(period, name)) for name in times),
        )
        for period in periods
    ]
    print_table(("from (UTC)", *(">" + name.replace("_", " ") for name in counts + times)), rows, "")
