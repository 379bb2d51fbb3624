"""`pgconsole jobs`: the commands that change something."""

import functools
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pgconsole import units
from pgconsole.cli.common import AsJson, Dsn, Yes, confirm, connect, group, progress_bar, report
from pgconsole.cli.job_filter import (
    InQueue,
    OfTask,
    State,
    WithError,
    WithPayload,
    Words,
    read_filter,
)
from pgconsole.errors import InvalidInput

if TYPE_CHECKING:
    from pgconsole.client import Client
    from pgconsole.jobs.filter import JobFilter
    from pgconsole.jobs.repair import Outcome

app = group()

_LARGEST_INPUT = 128 * 2**20

Every = Annotated[bool, typer.Option("--all", help="Every job, with no filter.")]
Running = Annotated[bool, typer.Option("--running", help="Running jobs too, though their code may carry on.")]


def _duration(help: str) -> Any:
    return typer.Option(metavar="DURATION", help=help)


def _seconds(text: str | None) -> float | None:
    return None if text is None else units.parse_duration(text)


@app.command()
def enqueue(
    task: str,
    payload: Annotated[
        str, typer.Argument(help="A JSON object, or - to read it from standard input.")
    ] = "{}",
    lines: Annotated[
        bool, typer.Option("--lines", help="Add a job for each line of JSON on standard input, all or none.")
    ] = False,
    queue: Annotated[str | None, typer.Option("--queue", "-q", help="Else the task's own.")] = None,
    priority: Annotated[int | None, typer.Option(help="Higher runs first.")] = None,
    delay: Annotated[str | None, _duration("Run no sooner than this, such as 10m.")] = None,
    max_attempts: Annotated[int | None, typer.Option(help="Else the task's own.")] = None,
    timeout: Annotated[str | None, _duration("For each attempt; else the task's own.")] = None,
    unique_key: Annotated[
        str | None, typer.Option(help="Add nothing while a job with this key is live.")
    ] = None,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Add a job, and print its id."""
    from pgconsole.jobs.enqueue import read_payload

    if lines and (unique_key is not None or payload not in ("{}", "-")):
        raise typer.BadParameter("--lines takes neither a payload nor --unique-key.")
    options: dict[str, Any] = {"queue": queue, "priority": priority, "max_attempts": max_attempts}
    options |= {"delay": _seconds(delay), "timeout": _seconds(timeout)}
    with connect(dsn) as pg:
        if lines:
            numbered = enumerate(re.split(r"\r\n?|\n", _standard_input()), 1)
            payloads = [read_payload(line, f"line {number}") for number, line in numbered if line.strip()]
            ids = pg.jobs.enqueue_many(task, payloads, **options)
            report({"ids": ids}, as_json, "\n".join(map(str, ids)) or "no lines to add", changed=bool(ids))
        else:
            given = read_payload(_standard_input() if payload == "-" else payload)
            job_id = pg.jobs.enqueue(task, given, unique_key=unique_key, **options)
            report({"id": job_id}, as_json, str(job_id))


def _standard_input() -> str:
    import json

    data = sys.stdin.buffer.read(_LARGEST_INPUT + 1)
    if len(data) > _LARGEST_INPUT:
        raise InvalidInput(f"standard input is over {units.size(_LARGEST_INPUT)}; send it in parts")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InvalidInput(f"standard input is not UTF-8: {error.reason} at byte {error.start:,}") from None


@app.command()
def retry(
    words: Words = None,
    state: State = None,
    queue: InQueue = None,
    task: OfTask = None,
    error: WithError = None,
    payload: WithPayload = None,
    every: Every = False,
    set_payload: Annotated[str | None, typer.Option(metavar="JSON", help="Replace the payload.")] = None,
    set_task: Annotated[str | None, typer.Option(help="Change the task.")] = None,
    set_queue: Annotated[str | None, typer.Option(help="Move to this queue.")] = None,
    spread: Annotated[str | None, _duration("Make them due evenly over this long.")] = None,
    running: Running = False,
    yes: Yes = False,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Run failed, cancelled or scheduled jobs now.

    Failed and cancelled jobs get fresh attempts. A filter with no state takes failed and retrying jobs.
    Succeeded jobs run again only with --state succeeded.
    """
    from pgconsole.jobs.enqueue import read_payload
    from pgconsole.jobs.secrets import MASK

    chosen = _named(read_filter(words, state, queue, task, error, payload), words, every)
    edited = None if set_payload is None else read_payload(set_payload, "--set-payload")
    if MASK in str(edited):
        raise InvalidInput(
            "--set-payload holds a masked value; copy it from `pgconsole jobs show ID --reveal`"
        )
    with connect(dsn) as pg:
        act = functools.partial(
            pg.jobs.retry,
            payload=edited,
            task=set_task,
            queue=set_queue,
            spread=_seconds(spread),
            running=running,
        )
        editing = (edited, set_task, set_queue) != (None, None, None)
        chosen = chosen.for_retry(editing=editing, running=running)
        _act(
            pg,
            "Edit and retry" if editing else "Retry",
            act,
            chosen,
            running=running,
            yes=yes,
            as_json=as_json,
        )


@app.command()
def cancel(
    words: Words = None,
    state: State = None,
    queue: InQueue = None,
    task: OfTask = None,
    error: WithError = None,
    payload: WithPayload = None,
    every: Every = False,
    yes: Yes = False,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Cancel waiting jobs, and ask running ones to stop."""
    chosen = _named(read_filter(words, state, queue, task, error, payload), words, every)
    with connect(dsn) as pg:
        _act(pg, "Cancel", pg.jobs.cancel, chosen.for_cancel(), running=False, yes=yes, as_json=as_json)


@app.command()
def delete(
    words: Words = None,
    state: State = None,
    queue: InQueue = None,
    task: OfTask = None,
    error: WithError = None,
    payload: WithPayload = None,
    every: Every = False,
    running: Running = False,
    yes: Yes = False,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Remove jobs for good."""
    chosen = _named(read_filter(words, state, queue, task, error, payload), words, every)
    with connect(dsn) as pg:
        act = functools.partial(pg.jobs.delete, running=running)
        _act(pg, "Delete", act, chosen, running=running, yes=yes, as_json=as_json)


def _named(chosen: "JobFilter", words: list[str] | None, every: bool) -> "JobFilter":
    # A mistyped id or state would otherwise select every job that mentions it.
    if chosen.text is not None and "text:" not in " ".join(words or ()):
        raise typer.BadParameter(
            f"{chosen.text!r} is no id, state or filter; to match text, use --error or text:WORD."
        )
    if not chosen and not every:
        raise typer.BadParameter("name jobs by id or by a filter such as --state failed, or pass --all.")
    return chosen


def _act(
    pg: "Client",
    verb: str,
    act: Callable[..., "Outcome"],
    chosen: "JobFilter",
    *,
    running: bool,
    yes: bool,
    as_json: bool,
) -> None:
    if not yes and (chosen.ids is None or running):
        matching = f" matching {chosen}" if chosen else ""
        warning = " Any that are running may carry on meanwhile." if running else ""
        chosen, count = pg.jobs.pin(chosen)
        if count:
            confirm(f"{verb} {units.plural(count, 'job')}{matching}?{warning}", yes)
    with progress_bar(verb) as progress:
        outcome = act(chosen, progress=progress)
    if "running" in outcome.skipped:
        typer.echo("add --running to take running jobs too; their code may carry on", err=True)
    if "not matching" in outcome.skipped and chosen.ids and verb == "Retry":
        typer.echo("--payload, --task and --queue choose jobs; --set-payload and its kin edit them", err=True)
    sentence = str(outcome) if outcome.changed or outcome.skipped else f"{outcome}: no job matches"
    report(outcome, as_json, sentence, changed=bool(outcome.changed) and not outcome.stopped_early)


@app.command()
def recount(as_json: AsJson = False, dsn: Dsn = None) -> None:
    """Repair the counts after jobs were written with triggers off. Reads every job."""
    with connect(dsn) as pg:
        wrong = pg.jobs.recount()
    sentence = f"corrected the counts by {units.plural(wrong, 'job')}" if wrong else "the counts were right"
    report({"corrected": wrong}, as_json, sentence)
