"""`pgconsole jobs`: the commands that look."""

from typing import TYPE_CHECKING, Annotated

import typer

from pgconsole import printable, units
from pgconsole.cli import job_actions
from pgconsole.cli.common import AsJson, Dsn, connect, group, print_json, print_table, say
from pgconsole.cli.job_filter import InQueue, OfTask, State, WithError, WithPayload, Words, read_filter

if TYPE_CHECKING:
    from pgconsole.jobs.records import Job, JobRow

app = group("List, add, retry, cancel and delete jobs.")
app.add_typer(job_actions.app)

JobId = Annotated[int, typer.Argument(metavar="ID")]
Reveal = Annotated[bool, typer.Option("--reveal", help="Show the fields that look like secrets.")]


@app.command("list")
def list_jobs(
    words: Words = None,
    state: State = None,
    queue: InQueue = None,
    task: OfTask = None,
    error: WithError = None,
    payload: WithPayload = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=100_000, help="How many.")] = 50,
    before: Annotated[int | None, typer.Option(metavar="ID", help="The page after this id.")] = None,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """List jobs, newest first."""
    chosen = read_filter(words, state, queue, task, error, payload)
    with connect(dsn) as pg:
        rows = pg.jobs.list(chosen, limit=limit, before=before)
    if as_json:
        print_json(rows)
        return
    print_table(
        (">id", "queue", "task", "state", ">age", ">attempt", ">ran", "error or payload"),
        map(_cells, rows),
        "no job matches" if chosen or before else "no jobs; add one with `pgconsole jobs enqueue`",
    )
    if len(rows) == limit:
        typer.echo(f"for older ones, add --before {rows[-1].id}", err=True)


def _cells(row: "JobRow") -> tuple[object, ...]:
    age = ("in " if row.state == "scheduled" else "") + units.age(row.seconds)
    detail = row.error if row.error and row.state != "succeeded" else row.preview
    attempts, ran = f"{row.attempt}/{row.max_attempts}", units.duration(row.run_seconds)
    return row.id, row.queue, row.task, row.state, age, attempts, ran, printable.line(detail, 80)


@app.command()
def count(
    words: Words = None,
    state: State = None,
    queue: InQueue = None,
    task: OfTask = None,
    error: WithError = None,
    payload: WithPayload = None,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Count jobs."""
    chosen = read_filter(words, state, queue, task, error, payload)
    with connect(dsn) as pg:
        jobs = pg.jobs.count(chosen)
    print_json({"count": jobs} if as_json else jobs)


@app.command()
def show(job_id: JobId, reveal: Reveal = False, as_json: AsJson = False, dsn: Dsn = None) -> None:
    """Show a job: its payload, its result and every attempt's error."""
    with connect(dsn) as pg:
        _show(pg.jobs.get(job_id), reveal, as_json)


@app.command()
def wait(
    job_id: JobId,
    timeout: Annotated[str | None, typer.Option(metavar="DURATION", help="Give up after this long.")] = None,
    reveal: Reveal = False,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Wait for a job to end, and show it. Exits with 1 unless it succeeded."""
    with connect(dsn) as pg:
        job = pg.jobs.wait(job_id, None if timeout is None else units.parse_duration(timeout))
    _show(job, reveal, as_json)
    if job.state != "succeeded":
        raise typer.Exit(1)


def _show(stored: "Job", reveal: bool, as_json: bool) -> None:
    from pgconsole.db.values import pretty_json

    job = stored if reveal else stored.masked()
    if as_json:
        print_json(job)
        return
    when = f"due in {units.age(job.seconds)}" if job.state == "scheduled" else f"for {units.age(job.seconds)}"
    facts = {
        "job": job.id,
        "task": job.task,
        "queue": job.queue,
        "state": f"{job.state}, {when}" + (", asked to stop" if job.cancel_requested else ""),
        "attempt": f"{job.attempt} of {job.max_attempts}",
        "priority": job.priority,
        "timeout": job.timeout and units.duration(job.timeout),
        "unique key": job.unique_key,
        "created": f"{job.created_at:%F %T %Z}",
        "worker": job.worker,
        "ran": job.run_seconds and units.duration(job.run_seconds),
        "progress": job.progress and pretty_json(job.progress, one_line=True),
    }
    for name, value in facts.items():
        if value is not None:
            say(f"{name:<12}{printable.line(value)}")
    say(f"\npayload\n{pretty_json(job.payload)}")
    if job.result is not None:
        say(f"\nresult\n{pretty_json(job.result)}")
    for error in job.errors:
        at = f" at {error.at:%F %T %Z}" if error.at else ""
        say(f"\nattempt {error.attempt} failed{at}" + (f" on {error.worker}" if error.worker else ""))
        last_line = f"{error.type}: {error.message}"
        say(
            error.traceback.rstrip()
            if last_line in error.traceback
            else f"{error.traceback}\n{last_line}".strip()
        )
    if job != stored:
        typer.echo("\nsome values are masked; --reveal shows them", err=True)


@app.command()
def stuck(as_json: AsJson = False, dsn: Dsn = None) -> None:
    """List stuck jobs, each with its reason and its remedy."""
    with connect(dsn) as pg:
        found = pg.jobs.stuck()
    if as_json:
        print_json(found)
        return
    print_table(
        (">id", ">jobs", "queue", "task", ">for", "reason", "remedy"),
        [
            (s.job_id, f"{s.count:,}", s.queue, s.task, units.age(s.seconds), s.reason, s.remedy)
            for s in found
        ],
        "nothing is stuck",
    )


@app.command()
def failures(
    words: Words = None,
    state: State = None,
    queue: InQueue = None,
    task: OfTask = None,
    error: WithError = None,
    payload: WithPayload = None,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Group failed and retrying jobs by task and exception."""
    chosen = read_filter(words, state, queue, task, error, payload)
    with connect(dsn) as pg:
        groups = pg.jobs.failures(chosen)
    if as_json:
        print_json(groups)
        return
    rows = [
        (
            *(g.queue, g.task, f"{g.failed:,}", f"{g.retrying:,}"),
            *(f"{units.age(seconds)} ago" for seconds in (g.first_seconds_ago, g.last_seconds_ago)),
            *(g.example_id, printable.line(f"{g.error_type}: {g.message}", 80)),
        )
        for g in groups
    ]
    print_table(
        ("queue", "task", ">failed", ">retrying", ">first", ">last", ">example", "error"), rows, "no failures"
    )


@app.command()
def stack(job_id: JobId, as_json: AsJson = False, dsn: Dsn = None) -> None:
    """Show where a running job is in its code right now."""
    with connect(dsn) as pg:
        text = pg.jobs.stack(job_id)
    if as_json:
        print_json({"id": job_id, "stack": text})
    else:
        say(text.rstrip())


@app.command()
def tasks(as_json: AsJson = False, dsn: Dsn = None) -> None:
    """List the tasks that workers have declared."""
    from pgconsole.db.values import pretty_json

    with connect(dsn) as pg:
        known = pg.jobs.tasks()
    if as_json:
        print_json(known)
        return
    rows = [(task.name, task.queue, pretty_json(task.example, one_line=True)) for task in known]
    print_table(
        ("task", "queue", "example payload"), rows, "no tasks; a worker declares its own as it starts"
    )
