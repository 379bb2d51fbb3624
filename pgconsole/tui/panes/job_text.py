"""How jobs, queues, workers and events read on screen."""

import re
from typing import Any

from pgconsole import units
from pgconsole.db.values import pretty_json
from pgconsole.health.incidents import outlook
from pgconsole.jobs.queues import Queue
from pgconsole.jobs.records import Job, JobError
from pgconsole.jobs.secrets import mask
from pgconsole.jobs.stuck import Stuck
from pgconsole.jobs.workers import Worker
from pgconsole.tui.table import Column
from pgconsole.tui.text import (
    Line,
    Span,
    Tone,
    facts,
    figure,
    heading,
    moment,
    muted,
    paragraph,
    sparkline,
    strong,
)

_LEADING_FOLDERS = re.compile(r'File "(?:/[^/"\n]+)+?(?=(?:/[^/"\n]+){3}")')
TONES: dict[str, Tone] = {
    "succeeded": "good",
    "joined": "good",
    "live": "good",
    "running": "accent",
    "retried": "accent",
    "retrying": "warn",
    "draining": "warn",
    "restarting": "warn",
    "failed": "bad",
    "lost": "bad",
    "ready": "plain",
}


def state(name: str) -> Span:
    return Span(name, TONES.get(name, "muted"))


def progress(reported: dict[str, Any] | None) -> str | None:
    if not isinstance(reported, dict):
        return None
    done, total = reported.get("done"), reported.get("total")
    known = isinstance(done, int | float) and isinstance(total, int | float) and total
    amount = units.percent(done / total) if known else str(done)  # type: ignore[operator]
    return f"{amount} {reported.get('message') or ''}".strip()


def describe_job(job: Job, stuck: Stuck | None, *, reveal: bool) -> list[Line]:
    """The part that changes from second to second."""
    since = (
        f"due in {units.age(job.seconds)}" if job.state == "scheduled" else f"for {units.age(job.seconds)}"
    )
    lines: list[Line] = [
        [
            strong(job.task),
            "  ",
            state("retrying" if job.state == "scheduled" and job.errors else job.state),
            muted(f" {units.age(job.seconds)} ago" if job.finished else f" {since}"),
        ]
    ]
    if job.cancel_requested and not job.finished:
        lines.append(Span("It has been asked to stop.", "warn"))
    if stuck:
        lines += [Span(f"Stuck: {stuck.reason}", "bad"), Span(stuck.remedy, "warn")]
    if job.errors and job.state != "succeeded":
        error = f"{job.errors[-1].type}: {job.errors[-1].message}"
        lines.append(Span((error if reveal else mask(error))[:300], "bad"))
    return lines + facts(
        ("queue", job.queue + (f", priority {job.priority}" if job.priority else "")),
        ("attempt", f"{job.attempt} of {job.max_attempts}"),
        ("progress", progress(job.progress)),
        ("worker", job.worker),
        (
            "ran for",
            units.duration(job.run_seconds) if job.finished and job.run_seconds is not None else None,
        ),
        ("timeout", units.duration(job.timeout) if job.timeout else None),
        ("unique key", job.unique_key),
        ("created", moment(job.created_at)),
        ("due", moment(job.run_at) if job.state == "scheduled" else None),
    )


def describe_contents(job: Job, *, reveal: bool) -> list[Line]:
    masked = job.masked()
    shown = job if reveal else masked
    note = "" if masked == job else "v hides the secrets" if reveal else "v reveals the secrets"
    lines = _document([heading("Payload"), muted(f"  {note}")], shown.payload)
    if job.result is not None:
        lines += _document(heading("Result"), shown.result)
    for error in reversed(shown.errors):
        lines += _attempt(error)
    return lines


def _document(title: Line, value: Any) -> list[Line]:
    text = pretty_json(value, one_line=True)
    return ["", title, *paragraph(text if len(text) < 48 else pretty_json(value))]


def _attempt(error: JobError) -> list[Line]:
    title = [heading(f"Attempt {error.attempt}"), muted(f"  {moment(error.at)}  {error.worker or ''}")]
    return ["", title, *code(error.traceback.rstrip() or f"{error.type}: {error.message}")]


def code(traceback: str) -> list[Line]:
    """A traceback or a stack, with the places quieter than the code."""
    traceback = _LEADING_FOLDERS.sub('File "…', traceback)
    # Python's ^^^ markers point at nothing once a line has been wrapped.
    spans = [line for line in paragraph(traceback) if isinstance(line, Span) and line.text.strip(" ~^")]
    return [
        muted(span.text) if span.text.lstrip().startswith(("File ", "Traceback ")) else span for span in spans
    ]


def _outlook(queue: Queue) -> Span:
    words, worry = outlook(queue)
    return Span(words, "warn" if worry else "muted")


def _depth(trend: list[int]) -> Span:
    """A handful of jobs is no mountain."""
    return Span(sparkline(trend, top=max(*trend, 10)), "accent")


def _running(queue: Queue) -> Line:
    slots = queue.slots if queue.limit is None else min(queue.limit, queue.slots)
    return [figure(units.count(queue.running)), muted(f"/{units.count(slots)}")]


QUEUE_COLUMNS: list[Column[Queue]] = [
    Column("queue", lambda q: strong(q.name), widest=24),
    Column("ready", lambda q: figure(units.count(q.ready)), right=True),
    Column("oldest", lambda q: figure(units.age(q.oldest_ready_seconds)), right=True),
    Column("running", _running, right=True),
    Column("stuck", lambda q: figure(units.count(q.stuck), "bad"), right=True),
    Column("failed", lambda q: figure(units.count(q.failed), "bad"), right=True),
    Column("scheduled", lambda q: figure(units.count(q.scheduled)), right=True, drop=2),
    Column("succeeded", lambda q: figure(units.count(q.succeeded)), right=True, drop=5),
    Column("cancelled", lambda q: figure(units.count(q.cancelled)), right=True, drop=7),
    Column("in/s", lambda q: figure(units.rate(q.in_per_second)), right=True, drop=4),
    Column("out/s", lambda q: figure(units.rate(q.out_per_second)), right=True, drop=1),
    Column("depth, 2m", lambda q: _depth(q.depth_trend[-12:]), drop=3),
    Column("outlook", _outlook, grow=True),
]


def queues_of(worker: Worker) -> str:
    return "all" if worker.queues is None else ", ".join(worker.queues)


def busy(worker: Worker) -> Line:
    return [figure(str(worker.busy)), muted(f"/{worker.concurrency}")]
