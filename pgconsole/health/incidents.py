"""What a status says needs a person: stuck jobs, lost workers, failed jobs and pauses that hold work back."""

import shlex
from collections.abc import Iterator

from pgconsole import units
from pgconsole.health.problem import Problem, worst_first
from pgconsole.jobs.filter import JobFilter
from pgconsole.jobs.queues import Queue
from pgconsole.jobs.stuck import Stuck
from pgconsole.status import Status

INCIDENT_CHECKS = frozenset(
    {"hung jobs", "lost worker", "no worker", "unknown task", "failed jobs", "paused"}
)
# Failures older than this are still listed, but no longer as an emergency.
_FRESH_SECONDS = 15 * 60
# A worker that is being replaced, or has yet to start, is given this long.
_UNSERVED_GRACE_SECONDS = 2


def incidents(status: Status) -> list[Problem]:
    return worst_first(
        [*_hung(status), *_lost(status), *_unserved(status), *_failed(status), *_paused(status)]
    )


def _grouped(stuck: list[Stuck], kinds: tuple[str, ...], *fields: str) -> Iterator[list[Stuck]]:
    groups: dict[tuple[object, ...], list[Stuck]] = {}
    for job in stuck:
        if job.kind in kinds:
            groups.setdefault(tuple(getattr(job, field) for field in fields), []).append(job)
    return iter(groups.values())


def _ids(jobs: list[Stuck]) -> str:
    return str(JobFilter(state="running", ids=tuple(job.job_id for job in jobs)))


def _hung(status: Status) -> Iterator[Problem]:
    ready = {queue.name: queue.ready for queue in status.queues}
    for jobs in _grouped(status.stuck, ("timeout", "slow"), "queue", "task"):
        first = jobs[0]
        measure = "timeout" if first.kind == "timeout" else "usually"
        expected = f" ({measure} {units.duration(first.expected_seconds)})" if first.expected_seconds else ""
        waiting = f"; {units.count(ready[first.queue])} waiting" if ready.get(first.queue) else ""
        yield Problem(
            "hung jobs",
            "problem",
            first.queue,
            f"{len(jobs)} {first.task} hung for {units.age(first.seconds)}{expected}{waiting}",
            f"{first.remedy} `pgconsole jobs stack {first.job_id}`",
            tuple(f"job {job.job_id} on {job.worker}: {job.reason}" for job in jobs[:5]),
            key=first.task,
            jobs=_ids(jobs),
            job_id=first.job_id,
            queue=first.queue,
            task=first.task,
        )


def _lost(status: Status) -> Iterator[Problem]:
    for jobs in _grouped(status.stuck, ("lost",), "worker_id"):
        first = jobs[0]
        left = (first.expected_seconds or 0) - first.seconds
        when = f"back in {units.age(left + 1)}" if left > 0 else "due back now"
        yield Problem(
            "lost worker",
            "problem",
            first.queue,
            f"worker {first.worker} lost {units.age(first.seconds)} ago; {units.plural(len(jobs), 'job')} {when}",
            first.remedy,
            (first.reason,),
            key=str(first.worker_id),
            jobs=_ids(jobs),
            job_id=first.job_id,
            queue=first.queue,
        )


def _unserved(status: Status) -> Iterator[Problem]:
    waited = [job for job in status.stuck if job.seconds >= _UNSERVED_GRACE_SECONDS]
    for lanes in _grouped(waited, ("unserved_queue",), "queue"):
        first, count = lanes[0], sum(lane.count for lane in lanes)
        yield Problem(
            "no worker",
            "problem",
            first.queue,
            f"no worker; {units.plural(count, 'job')} waiting for up to {units.age(first.seconds)}",
            f"Start one: `pgconsole worker MODULE:CLIENT --queue {shlex.quote(first.queue)}`",
            (first.reason,),
            jobs=str(JobFilter(state="ready", queue=first.queue)),
            job_id=first.job_id,
            queue=first.queue,
        )
    for lane in waited:
        if lane.kind == "unknown_task":
            guess = f" ({lane.suggestion}?)" if lane.suggestion else ""
            yield Problem(
                "unknown task",
                "problem",
                lane.queue,
                f"unknown task {lane.task}{guess}: {units.plural(lane.count, 'job')}",
                lane.remedy,
                (lane.reason,),
                key=lane.task,
                jobs=str(lane.filter),
                job_id=lane.job_id,
                queue=lane.queue,
                task=lane.task,
            )


def _failed(status: Status) -> Iterator[Problem]:
    # By size, not by recency, so that rows do not change places with every failure.
    for lane in sorted(status.failures, key=lambda lane: (-lane.failed, lane.queue, lane.task)):
        if lane.failed:
            fresh = lane.seconds_ago is not None and lane.seconds_ago < _FRESH_SECONDS
            which = ", last" if lane.failed > 1 else ""  # The others may have failed differently.
            error = f"{which}: {lane.error_type} {lane.message or ''}".rstrip() if lane.error_type else ""
            yield Problem(
                "failed jobs",
                "problem" if fresh else "warning",
                lane.queue,
                f"{lane.failed:,} {lane.task} failed{error}",
                "Fix the cause, then retry or delete them: `pgconsole jobs retry --state failed "
                f"--queue {shlex.quote(lane.queue)} --task {shlex.quote(lane.task)}`",
                (f"The latest error was {units.age(lane.seconds_ago)} ago.",)
                if lane.seconds_ago is not None
                else (),
                key=lane.task,
                jobs=str(lane.filter),
                queue=lane.queue,
                task=lane.task,
            )


def _paused(status: Status) -> Iterator[Problem]:
    for queue in status.queues:
        for task in ([None] if queue.paused else queue.paused_tasks) if queue.ready else ():
            # Without the queue, since the task may be paused in all of them.
            target = f"--task {shlex.quote(task)}" if task else shlex.quote(queue.name)
            yield Problem(
                "paused",
                "warning",
                queue.name,
                f"{f'task {task} is ' if task else ''}paused; the queue has {units.plural(queue.ready, 'job')} waiting",
                f"When the reason has passed: `pgconsole queues resume {target}`",
                key=task or "",
                jobs=str(JobFilter(state="ready", queue=queue.name, task=task)),
                queue=queue.name,
                task=task,
            )


def outlook(queue: Queue) -> tuple[str, bool]:
    """Where the queue's backlog is heading, and whether that is a worry."""
    if queue.paused:
        return "paused", True
    if not queue.ready:
        return ("keeping up" if queue.running or queue.out_per_second >= 0.05 else "idle"), False
    if not queue.slots:
        return "no worker", True
    slots = queue.slots if queue.limit is None else min(queue.limit, queue.slots)
    if min(queue.stuck, queue.running) >= slots:
        return "blocked", True
    if (queue.oldest_ready_seconds or 0) < 2:
        return "keeping up", False
    if queue.stuck >= queue.ready and queue.running < slots:
        return f"{units.count(queue.stuck)} stuck", True
    gain = queue.out_per_second - queue.in_per_second
    if gain > 0.05:
        return f"drains in {units.age(max(queue.ready / gain, 1))}", False
    return ("growing", True) if queue.ready > min(queue.depth_trend[-3:], default=0) else ("waiting", False)
