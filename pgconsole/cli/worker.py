"""`pgconsole worker`."""

from typing import Annotated, Any

import typer

from pgconsole.cli.common import Dsn, group

app = group()


def _time(help: str) -> Any:
    return typer.Option(metavar="TIME", help=help)


@app.command()
def worker(
    target: Annotated[str, typer.Argument(metavar="MODULE:CLIENT", help="Where the tasks are, as myapp:pg.")],
    queue: Annotated[
        list[str] | None,
        typer.Option("--queue", "-q", metavar="QUEUE", help="Serve only these: repeat it, or use commas."),
    ] = None,
    concurrency: Annotated[
        int | None,
        typer.Option(
            "--concurrency",
            "-c",
            min=1,
            metavar="N",
            help="Jobs at once in each process; else 10, or 100 if all tasks are async and none transactional.",
        ),
    ] = None,
    processes: Annotated[
        int | None,
        typer.Option("--processes", "-p", min=1, max=256, metavar="N", help="Supervise this many processes."),
    ] = None,
    burst: Annotated[bool, typer.Option("--burst", help="Stop once no job is ready.")] = False,
    lease: Annotated[str, _time("Silence after which this worker's jobs are rescued.")] = "20s",
    grace: Annotated[str, _time("What running jobs get to finish after SIGTERM or a restart.")] = "25s",
    overrun: Annotated[
        str, _time("What a timed-out job gets to stop before its process is replaced.")
    ] = "10s",
    poll: Annotated[str, _time("The longest wait between looks for jobs.")] = "1s",
    quiet: Annotated[bool, typer.Option("--quiet", help="Log only warnings and errors.")] = False,
    tracebacks: Annotated[
        bool, typer.Option("--tracebacks", help="Log failed jobs' tracebacks too.")
    ] = False,
    dsn: Dsn = None,
) -> None:
    """Run jobs."""
    import dataclasses
    import functools
    import logging
    import os

    from pgconsole.jobs.schedules import Schedules
    from pgconsole.jobs.worker import process
    from pgconsole.jobs.worker.lifecycle import Worker
    from pgconsole.jobs.worker.options import Options
    from pgconsole.jobs.worker.supervisor import supervise
    from pgconsole.units import parse_duration

    if dsn is not None:
        if dsn != os.environ.get("PGCONSOLE_DSN", dsn):
            os.environ.pop("PGCONSOLE_DIRECT_DSN", None)
        os.environ["PGCONSOLE_DSN"] = dsn  # For the application's own client.
    environment, folder = dict(os.environ), os.getcwd()
    supervisor, _, seat = os.environ.pop(process.SUPERVISION, "").partition(" ")
    options = Options(
        queues=[name.strip() for names in queue for name in names.split(",")] if queue else None,
        concurrency=concurrency,
        burst=burst,
        lease=parse_duration(lease),
        grace=parse_duration(grace),
        overrun=parse_duration(overrun),
        poll=parse_duration(poll),
        seat=seat or None,
    )
    client = process.load_client(target)
    database = client.runner.database
    if dsn not in (None, database.dsn):
        database = dataclasses.replace(database, dsn=dsn, direct_dsn=None)
    process.start_logging(logging.WARNING if quiet else logging.INFO, tracebacks=tracebacks)
    if processes and not supervisor:
        database.open_link().close()  # One clear line now, instead of one from each process.
        supervise(processes, options.grace, environment, folder)
    else:
        cron = functools.partial(Schedules.tick.work, client.schedules, client.tasks)
        runner = Worker(database, client.tasks, options, cron=cron)
        process.serve(runner, int(supervisor or 0) or None, environment, folder)
