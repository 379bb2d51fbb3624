"""The columns of the Overview's lists."""

from pgconsole import units
from pgconsole.cache.figures import NamespaceStats
from pgconsole.health.problem import Problem
from pgconsole.jobs.workers import Worker
from pgconsole.limits.records import HotKey
from pgconsole.tui.feed import Entry
from pgconsole.tui.panes.job_text import TONES, busy, queues_of, state
from pgconsole.tui.table import Column
from pgconsole.tui.text import Line, Span, clock, figure, hints, muted, sparkline, strong

_REMEDIES = {
    "hung jobs": (("S", "stack"), ("r", "retry")),
    "lost worker": (("r", "retry now"), ("s", "sweep")),
    "no worker": (("e", "move"), ("c", "cancel")),
    "unknown task": (("e", "edit and retry"),),
    "failed jobs": (("r", "retry"), ("p", "pause")),
    "paused": (("p", "resume"),),
}


def remedies(problem: Problem) -> tuple[tuple[str, str], ...]:
    """The keys that fix it from the Overview."""
    return (("x", "terminate"),) if problem.backend else _REMEDIES.get(problem.check, ())


def problem_columns(*, read_only: bool) -> list[Column[Problem]]:
    def keys(problem: Problem) -> Line:
        offered = () if read_only else remedies(problem)
        return hints(*offered or [("enter", "see them" if problem.jobs else "see the fix")])

    def subject(problem: Problem) -> Line:
        return [
            Span("✗ ", "bad") if problem.severity == "problem" else Span("! ", "warn"),
            strong(problem.subject),
        ]

    return [Column("", subject, widest=18), Column("", lambda p: p.summary, grow=True), Column("", keys)]


def _denied(key: HotKey) -> Span:
    share = key.denied / key.hits if key.hits else 0
    return figure(units.percent(share), "bad" if share >= 0.5 else "warn")


HOT_KEY_COLUMNS: list[Column[HotKey]] = [
    Column("key", lambda k: [k.key, Span(" ✗ blocked", "bad") if k.rule == "block" else ""], grow=True),
    Column("policy", lambda k: muted(k.policy), widest=12, drop=1),
    Column("hits", lambda k: units.count(k.hits), right=True),
    Column("denied", _denied, right=True),
    Column("trend", lambda k: Span(sparkline(k.trend), "accent"), drop=2),
]
CACHE_COLUMNS: list[Column[NamespaceStats]] = [
    Column("namespace", lambda n: n.namespace, grow=True),
    Column(
        "now",
        lambda n: Span(
            units.percent(n.ratio_now), "warn" if n.ratio_now is not None and n.ratio_now < 0.5 else "plain"
        ),
        right=True,
    ),
    Column("before", lambda n: muted(units.percent(n.ratio_earlier)), right=True, drop=1),
    Column("misses/s", lambda n: figure(units.rate(n.misses_per_second)), right=True),
    Column("trend", lambda n: Span(sparkline(n.trend[-10:], 1), "accent"), drop=2),
]
WORKER_COLUMNS: list[Column[Worker]] = [
    Column("worker", lambda w: w.label, widest=22),
    Column("state", lambda worker: state(worker.state)),
    Column("busy", busy, right=True),
    Column("queues", lambda w: muted(queues_of(w)), grow=True),
]


def _subject(event: Entry) -> Line:
    if event.task is None:
        return event.detail or ""
    job = muted(f" #{event.job_id}" if event.count == 1 and event.job_id else "")
    return [
        muted(f"{event.queue}/"),
        event.task,
        job,
        "  ",
        Span(event.detail or "", TONES.get(event.kind, "muted")),
    ]


EVENT_COLUMNS: list[Column[Entry]] = [
    Column("", lambda event: muted(clock(event.at))),
    Column("", lambda event: state(event.kind)),
    Column("", lambda event: muted(f"×{units.count(event.count)}" if event.count > 1 else ""), right=True),
    Column("", _subject, grow=True),
]
