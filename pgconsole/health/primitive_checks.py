"""Checks of the queue, the cache, the limiter and search."""

import shlex
from typing import Any

from pgconsole import units
from pgconsole.cache.figures import NamespaceStats
from pgconsole.db.api import Api
from pgconsole.db.work import Statement, Steps, each
from pgconsole.health.examination import Examination, Findings
from pgconsole.health.incidents import incidents, outlook
from pgconsole.health.problem import Problem
from pgconsole.jobs.api import Jobs
from pgconsole.jobs.filter import JobFilter
from pgconsole.jobs.queues import Queue, Queues
from pgconsole.jobs.schedules import Schedules
from pgconsole.jobs.workers import Workers
from pgconsole.limits.api import Limits
from pgconsole.search.api import Search
from pgconsole.status import Status

_TREND_POINTS_IN_A_MINUTE = 6
_SCHEDULE_GRACE_SECONDS = 60


def _read_status(api: Api[Any]) -> Steps[Status]:
    """The queue's part of `pg.status()`."""
    return Status(
        queues=(yield from Queues.list.work(api)),
        workers=(yield from Workers.list.work(api)),
        stuck=(yield from Jobs.stuck.work(api)),
        failures=(yield from Jobs.recent_failures.work(api)),
        hot_keys=[],
        cache=[],
        unavailable={},
    )


def jobs(examination: Examination) -> Findings:
    return incidents((yield from examination.once(_read_status)))


def backlog(examination: Examination) -> Findings:
    queues = (yield from examination.once(_read_status)).queues
    return [
        _backlog_of(queue)
        for queue in sorted(queues, key=lambda queue: -(queue.oldest_ready_seconds or 0))
        if queue.ready
        and (queue.oldest_ready_seconds or 0) >= examination.context.queue_wait
        # These causes are reported as such.
        and not queue.paused_tasks
        and not outlook(queue)[0].endswith(("paused", "no worker", "blocked", "stuck"))
    ]


def _backlog_of(queue: Queue) -> Problem:
    heading, growing = outlook(queue)
    name = shlex.quote(queue.name)
    capped = queue.limit is not None and queue.limit < queue.slots and queue.running >= queue.limit
    return Problem(
        "backlog",
        "problem" if growing else "warning",
        queue.name,
        f"{units.count(queue.ready)} ready, the oldest for {units.age(queue.oldest_ready_seconds)}; {heading}",
        f"Raise its cap of {queue.limit}: `pgconsole queues limit {name} N`"
        if capped
        else f"Add workers, or raise --concurrency: `pgconsole worker APP --queue {name}`",
        (
            f"{queue.depth_trend[-1 - _TREND_POINTS_IN_A_MINUTE]:,} were ready a minute ago",
            f"{units.rate(queue.in_per_second)} jobs a second arrive and {units.rate(queue.out_per_second)} finish",
            f"{queue.running:,} are running, on workers with {units.plural(queue.slots, 'slot')}",
        ),
        jobs=str(JobFilter(state="ready", queue=queue.name)),
        queue=queue.name,
    )


def failure_rate(examination: Examination) -> Findings:
    problems = []
    rows = yield from Statement("SELECT * FROM pgconsole.health_failure_rates()", (), list)
    for queue, failed, ended, failed_before, ended_before in rows:
        share, usual = failed / ended, failed_before / max(ended_before, 1)
        # Three times the usual share; where that is already high, halfway from it to every attempt.
        if failed < 10 or share < max(0.1, min(3 * usual, (1 + usual) / 2)) or share - usual < 0.05:
            continue
        problems.append(
            Problem(
                "failure rate",
                "problem" if share >= 0.5 else "warning",
                queue,
                f"{units.percent(share)} of attempts failed in the last 5m"
                + (f", up from {units.percent(usual)}" if ended_before else ""),
                f"Read the errors. If a service is down: `pgconsole queues pause {shlex.quote(queue)}`",
                (
                    f"{failed:,} of {ended:,} attempts failed in the last five minutes",
                    f"{failed_before:,} of {ended_before:,} did in the hour before"
                    if ended_before
                    else "the queue ran nothing in the hour before",
                ),
                jobs=str(JobFilter(queue=queue)),
                queue=queue,
            )
        )
    return problems


def schedules(examination: Examination) -> Findings:
    return [
        Problem(
            "schedules",
            "problem",
            schedule.name,
            f"the schedule was due {units.age(-schedule.seconds_until)} ago and has not fired",
            "Start a worker whose code declares it; workers fire schedules"
            if schedule.declared
            else "Start a worker; workers fire schedules. If one is running, its log says why it cannot",
            (
                f"{schedule.cron} ({schedule.timezone}) runs {schedule.task}",
                f"it last fired {units.age(schedule.seconds_since)} ago"
                if schedule.last_at
                else "it has never fired",
            ),
            task=schedule.task,
        )
        for schedule in (yield from Schedules.list.work(examination.api))
        if schedule.seconds_until is not None and schedule.seconds_until < -_SCHEDULE_GRACE_SECONDS
    ]


def sweep(examination: Examination) -> Findings:
    overdue = yield from Statement("SELECT * FROM pgconsole.health_overdue_sweeps()", (), list)
    if not overdue:
        return []
    return [
        Problem(
            "sweep",
            "warning",
            "sweep",
            f"overdue: it last ran {units.age(overdue[0][1])} ago",
            "Run `pgconsole sweep`, which shows any error. A worker, or a client with sweep=True, keeps it going",
            (
                "until it runs, lost jobs are not rescued and nothing that has expired is deleted",
                *(
                    f"{part}: {units.age(seconds)} ago, due every {units.age(every)}"
                    for part, seconds, every in overdue
                ),
            ),
        )
    ]


def read_cache() -> Statement[list[NamespaceStats]]:
    return Statement("SELECT * FROM pgconsole.cache_stats('5 minutes')", (), each(NamespaceStats))


def hit_ratio(examination: Examination) -> Findings:
    problems = []
    for cache in (yield from read_cache()):
        now, earlier = cache.ratio_now, cache.ratio_earlier
        if now is None or earlier is None or earlier - now < 0.2 or cache.reads_per_second < 2:
            continue
        causes = {
            "Entries are being evicted; raise the budget: `pgconsole config cache_budget SIZE`": cache.evictions,
            "Find what deletes its entries, such as a deploy that clears them": cache.deletes,
            "Its entries are expiring; lengthen their ttl": cache.expiries,
        }
        fix, lost = max(causes.items(), key=lambda cause: cause[1])
        problems.append(
            Problem(
                "hit ratio",
                "problem" if earlier - now >= 0.4 and cache.misses_per_second >= 50 else "warning",
                cache.namespace,
                f"the hit ratio fell from {units.percent(earlier)} to {units.percent(now)}",
                fix
                if lost >= cache.misses / 10
                else "Look at the missed keys on the Cache tab: their form may have changed",
                (
                    f"{units.rate(cache.misses_per_second)} of {units.rate(cache.reads_per_second)} reads/s miss",
                    f"in five minutes: {cache.sets:,} set, {cache.deletes:,} deleted, {cache.expiries:,} expired, "
                    f"{cache.evictions:,} evicted",
                ),
            )
        )
    return problems


def proxy_address(examination: Examination) -> Findings:
    return [
        Problem(
            "proxy address",
            "warning",
            suspect.policy,
            f"the limiter sees only {', '.join(suspect.addresses)}, so all visitors may share one quota",
            "If that is your proxy, name it in the middleware's trusted_proxies",
            (
                f"{suspect.hits:,} hits in five minutes, {suspect.denied:,} of them denied, all from private addresses",
            ),
        )
        for suspect in (yield from Limits.proxy_suspects.work(examination.api))
    ]


def search_indexes(examination: Examination) -> Findings:
    return [
        Problem(
            "search indexes",
            "problem",
            index.name,
            f"the search index is out of step: {index.problem}",
            f"Run `pgconsole search rebuild {shlex.quote(index.name)}`, or detach it if its table is gone",
            (f"it follows {index.table}",),
        )
        for index in (yield from Search.indexes.work(examination.api))
        if index.problem
    ]
