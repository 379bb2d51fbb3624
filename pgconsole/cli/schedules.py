"""`pgconsole schedules`."""

from typing import TYPE_CHECKING, Annotated

import typer

from pgconsole import units
from pgconsole.cli.common import AsJson, Dsn, connect, group, print_json, print_table, report

if TYPE_CHECKING:
    from pgconsole.jobs.schedules import Schedule

app = group("List, set, pause and run cron schedules.")


@app.command("list")
def list_schedules(
    reveal: Annotated[bool, typer.Option("--reveal", help="Keep secrets in the payloads of --json.")] = False,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """List the schedules, with when each last fired and next will."""
    with connect(dsn) as pg:
        schedules = pg.schedules.list()
    if as_json:
        print_json([schedule if reveal else schedule.masked() for schedule in schedules])
        return
    rows = [
        (
            *(s.name, s.cron, s.timezone, s.task, s.queue, _next(s)),
            None if s.last_at is None else f"{units.age(s.seconds_since)} ago, job {s.last_job_id}",
        )
        for s in schedules
    ]
    headings = ("name", "cron", "time zone", "task", "queue", "next", "last")
    print_table(headings, rows, "no schedules; add one with `pgconsole schedules set`")


def _next(schedule: "Schedule") -> str:
    seconds = schedule.seconds_until
    if seconds is None:
        return "paused" if schedule.paused else "not worked out yet"
    return f"in {units.age(seconds)}" if seconds >= 0 else f"overdue by {units.age(-seconds)}"


@app.command("set")
def set_schedule(
    name: str,
    cron: Annotated[str, typer.Argument(help="Such as '30 3 * * mon-fri' or @hourly.")],
    task: str,
    payload: Annotated[str, typer.Argument(help="A JSON object.")] = "{}",
    timezone: Annotated[str, typer.Option("--timezone", "--tz", help="Such as Europe/Berlin.")] = "UTC",
    queue: Annotated[str | None, typer.Option("--queue", "-q", help="Else the task's own.")] = None,
    priority: Annotated[int | None, typer.Option(help="Higher runs first.")] = None,
    overlap: Annotated[bool, typer.Option(help="Add a job even while the last one is still live.")] = True,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Create or replace a schedule."""
    from pgconsole.jobs.enqueue import read_payload

    with connect(dsn) as pg:
        schedule = pg.schedules.set(
            name,
            cron,
            task,
            read_payload(payload),
            timezone=timezone,
            queue=queue,
            priority=priority,
            overlap=overlap,
        )
    at = f", at {schedule.next_at:%F %T %Z}" if schedule.next_at else ""
    report(schedule.masked(), as_json, f"set schedule {name}; next: {_next(schedule)}{at}")


@app.command()
def pause(name: str, as_json: AsJson = False, dsn: Dsn = None) -> None:
    """Stop a schedule from firing."""
    with connect(dsn) as pg:
        changed = pg.schedules.pause(name)
    sentence = f"paused schedule {name}" if changed else f"schedule {name} was paused already"
    report({"name": name, "changed": changed}, as_json, sentence, changed=changed)


@app.command()
def resume(name: str, as_json: AsJson = False, dsn: Dsn = None) -> None:
    """Let a schedule fire again, from now on."""
    with connect(dsn) as pg:
        changed = pg.schedules.resume(name)
    sentence = f"resumed schedule {name}" if changed else f"schedule {name} was not paused"
    report({"name": name, "changed": changed}, as_json, sentence, changed=changed)


@app.command()
def run(name: str, as_json: AsJson = False, dsn: Dsn = None) -> None:
    """Enqueue a schedule's job now, and print its id."""
    with connect(dsn) as pg:
        job_id = pg.schedules.run_now(name)
    report({"id": job_id}, as_json, str(job_id))


@app.command()
def delete(name: str, as_json: AsJson = False, dsn: Dsn = None) -> None:
    """Remove a schedule. One that is declared in code returns when a worker next starts."""
    with connect(dsn) as pg:
        pg.schedules.delete(name)
    report({"name": name, "changed": True}, as_json, f"deleted schedule {name}")
