"""The console's figures, as gauges for a monitoring system."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import psycopg

from pgconsole.db.api import Api
from pgconsole.db.work import Steps
from pgconsole.errors import Error, SchemaError, Unavailable
from pgconsole.health.checks import CHECKS
from pgconsole.health.examination import examine, impatient
from pgconsole.health.headroom import read_shares
from pgconsole.health.incidents import INCIDENT_CHECKS
from pgconsole.health.primitive_checks import read_cache
from pgconsole.jobs.queues import Queues
from pgconsole.jobs.workers import Workers
from pgconsole.limits.api import Limits

T = TypeVar("T")
_STATES = ("scheduled", "ready", "running", "succeeded", "failed", "cancelled")


@dataclass(frozen=True, slots=True)
class Sample:
    labels: dict[str, str]
    value: float


@dataclass(frozen=True, slots=True)
class Metric:
    name: str
    help: str
    samples: list[Sample]


def _gauge(name: str, help: str, values: Iterable[tuple[dict[str, str], float | None]]) -> Metric:
    samples = [Sample(labels, float(value)) for labels, value in values if value is not None]
    return Metric(f"pgconsole_{name}", help, samples)


def _gauges(
    rows: list[T], label: str, key: Callable[[T], str], *fields: tuple[str, str, str]
) -> list[Metric]:
    """One gauge for each (name, attribute, help), with a sample for each row."""
    return [
        _gauge(name, help, (({label: key(row)}, getattr(row, attribute)) for row in rows))
        for name, attribute, help in fields
    ]


def _queues(api: Api[Any]) -> Steps[list[Metric]]:
    queues = yield from Queues.list.work(api)
    by_state = (({"queue": q.name, "state": state}, getattr(q, state)) for q in queues for state in _STATES)
    waits = (({"queue": q.name}, q.oldest_ready_seconds or 0) for q in queues)
    return [
        _gauge("jobs", "Jobs in each state.", by_state),
        _gauge("queue_oldest_ready_seconds", "How long the oldest ready job has waited.", waits),
        *_gauges(
            queues,
            "queue",
            lambda queue: queue.name,
            ("queue_stuck_jobs", "stuck", "Jobs that are lost, overdue or without a worker."),
            ("queue_paused", "paused", "1 while the queue is paused."),
            ("queue_slots", "slots", "The concurrency of the live workers that serve the queue."),
            ("queue_enqueued_per_second", "in_per_second", "Jobs enqueued or retried."),
            ("queue_finished_per_second", "out_per_second", "Jobs that succeeded or failed for good."),
        ),
    ]


def _job_times(api: Api[Any]) -> Steps[list[Metric]]:
    minute, _ = yield from Queues.history.work(api, 120, 2)
    waits = (({"percentile": "50"}, minute.wait_p50), ({"percentile": "95"}, minute.wait_p95))
    runs = (({"percentile": "50"}, minute.run_p50), ({"percentile": "95"}, minute.run_p95))
    failures = (minute.failed + minute.retrying) / minute.seconds
    return [
        _gauge("job_wait_seconds", "From due to started, in the last whole minute.", waits),
        _gauge("job_run_seconds", "From started to finished, in the last whole minute.", runs),
        _gauge("failed_attempts_per_second", "In the last whole minute.", [({}, failures)]),
    ]


def _workers(api: Api[Any]) -> Steps[list[Metric]]:
    states = Counter({"live": 0, "lost": 0})
    states.update(worker.state for worker in (yield from Workers.list.work(api)))
    return [_gauge("workers", "Workers in each state.", (({"state": s}, n) for s, n in states.items()))]


def _limiter(api: Api[Any]) -> Steps[list[Metric]]:
    last = (yield from Limits.history.work(api, 2))[-1:]
    return [
        _gauge("limit_hits_per_second", "In the last whole minute.", (({}, m.hits / 60) for m in last)),
        _gauge("limit_denials_per_second", "In the last whole minute.", (({}, m.denied / 60) for m in last)),
    ]


def _cache(api: Api[Any]) -> Steps[list[Metric]]:
    return _gauges(
        (yield from read_cache()),
        "namespace",
        lambda cache: cache.namespace,
        ("cache_hit_ratio", "ratio_now", "Over the last minute."),
        ("cache_reads_per_second", "reads_per_second", "Over the last minute."),
        ("cache_misses_per_second", "misses_per_second", "Over the last minute."),
        ("cache_entries", "entries", "Entries in the namespace."),
        ("cache_bytes", "bytes", "What they cost the budget."),
    )


def _headroom(api: Api[Any]) -> Steps[list[Metric]]:
    return _gauges(
        (yield from read_shares()),
        "part",
        lambda share: share.part,
        ("size_bytes", "bytes", "Tables and indexes on disk."),
        ("write_ratio", "write_share", "Share of the rows written in the database."),
        ("read_ratio", "page_share", "Share of the pages read in the database."),
    )


def read_metrics(api: Api[Any]) -> Steps[list[Metric]]:
    diagnosis = yield from examine(api, CHECKS)
    # Zeros too, so that an alert sees a problem end.
    names = sorted({check.name for check in CHECKS} - {"jobs"} | INCIDENT_CHECKS)
    found = Counter({(name, severity): 0 for name in names for severity in ("problem", "warning")})
    found.update((problem.check, problem.severity) for problem in diagnosis.problems)
    skipped = {skipped.check for skipped in diagnosis.skipped}
    metrics = [
        _gauge(
            "problems",
            "What each health check found.",
            (({"check": check, "severity": severity}, count) for (check, severity), count in found.items()),
        ),
        _gauge(
            "check_skipped",
            "1 if the check could not see everything.",
            (({"check": check.name}, check.name in skipped) for check in CHECKS),
        ),
    ]
    for read in (_queues, _job_times, _workers, _limiter, _cache, _headroom):
        try:
            metrics += yield from impatient(read(api))
        except (Unavailable, SchemaError):
            raise
        except (Error, psycopg.Error):
            continue
    return metrics
