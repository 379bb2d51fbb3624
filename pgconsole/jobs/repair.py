"""Retrying, cancelling and deleting jobs, a batch at a time."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from pgconsole.db.api import Api, R, action
from pgconsole.db.work import Committed, Pause, Progress, Statement, Steps, scalar
from pgconsole.errors import InvalidInput
from pgconsole.jobs.enqueue import encode_payload
from pgconsole.jobs.filter import JobFilter
from pgconsole.units import Duration, to_seconds

Selection: TypeAlias = int | Iterable[int] | JobFilter
_Batch: TypeAlias = tuple[str, int]
"""An array literal of ids, which is a tenth the size of a list, and its length."""

BATCH_SIZE = 2_000
IDS_HELD_AT_ONCE = 1_000_000
_PAUSES_FOR_BUSY_JOBS = (0.01, 0.05, 0.2, 0.5)
_MATCHES = """
    SELECT array_agg(id ORDER BY id)::text, count(*), max(id)
    FROM pgconsole.matching_job_ids($1::jsonb, $2::bigint, $3::integer) WITH ORDINALITY match (id, place)
    GROUP BY (place - 1) / $4::integer ORDER BY 3
"""
_RETRY = """retry_jobs($1::bigint[], $2::jsonb, $3::boolean, $4::jsonb, $5::text, $6::text,
    make_interval(secs => $7::float8), make_interval(secs => $8::float8))"""


@dataclass(frozen=True, slots=True)
class Outcome:
    """What an action really did. `str()` reads like "68 retried, 2 skipped: running"."""

    verb: str
    changed: int
    skipped: dict[str, int]
    """By reason: the job's state, `not found`, `not matching`, `duplicate of a live job` or `busy`."""
    stopping: int = 0
    """Of those changed, running jobs that were asked to stop and have yet to."""
    stopped_early: bool = False

    def __str__(self) -> str:
        parts = [f"{self.changed - self.stopping:,} {self.verb}"] if self.changed != self.stopping else []
        if self.stopping:
            parts.append(f"{self.stopping:,} asked to stop")
        parts = parts or [f"0 {self.verb}"]
        parts += [f"{count:,} skipped: {reason}" for reason, count in self.skipped.items()]
        return ", ".join(parts) + ("; stopped early" if self.stopped_early else "")


def _changed(outcome: Outcome) -> int:
    return outcome.changed


class Repairing(Api[R]):
    """Each action takes an id, several, or a `JobFilter`. It commits batch by batch and waits for no worker.

    `progress(done, total)` is called after each batch, and stops the action by returning False.
    """

    @action("retry jobs", count=_changed)
    def retry(
        self,
        jobs: Selection,
        *,
        payload: dict[str, Any] | None = None,
        task: str | None = None,
        queue: str | None = None,
        spread: Duration | None = None,
        running: bool = False,
        progress: Progress | None = None,
    ) -> Steps[Outcome]:
        """Give failed and cancelled jobs fresh attempts, and run scheduled ones now.

        Args:
            jobs: A filter that names no state takes failed and retrying jobs, and ready ones for an edit.
                Succeeded jobs are skipped unless it names their state.
            payload: Replaces the jobs' own, as do `task` and `queue`.
            spread: Make the jobs due evenly over this long, in place of all at once.
            running: Retry running jobs too. The old attempt may carry on, but its outcome is ignored.
        """
        edits = (None if payload is None else encode_payload(payload), task, queue)
        seconds = 0 if spread is None else to_seconds(spread, "spread")

        def arguments(start: float, share: float) -> tuple[Any, ...]:
            return (running, *edits, seconds * start, seconds * share)

        chosen = _as_filter(jobs).for_retry(editing=edits != (None, None, None), running=running)
        return _in_batches("retried", _RETRY, arguments, chosen, progress)

    @action("cancel jobs", count=_changed)
    def cancel(self, jobs: Selection, *, progress: Progress | None = None) -> Steps[Outcome]:
        """Cancel waiting jobs, and ask running ones to stop."""
        call = "cancel_jobs($1::bigint[], $2::jsonb)"
        return _in_batches("cancelled", call, lambda *_: (), _as_filter(jobs).for_cancel(), progress)

    @action("delete jobs", count=_changed)
    def delete(
        self, jobs: Selection, *, running: bool = False, progress: Progress | None = None
    ) -> Steps[Outcome]:
        """Remove jobs for good. Running ones are skipped unless `running` is true."""
        call = "delete_jobs($1::bigint[], $2::jsonb, $3::boolean)"
        return _in_batches("deleted", call, lambda *_: (running,), _as_filter(jobs), progress)

    @action("recount jobs", count=int)
    def recount(self) -> Statement[int]:
        """Repair the counts after jobs were written with triggers off. Returns by how many they were wrong."""
        return Statement("SELECT pgconsole.recount_jobs()", (), scalar)


def _as_filter(jobs: Selection) -> JobFilter:
    if isinstance(jobs, JobFilter):
        return jobs
    if isinstance(jobs, str | bytes) or not isinstance(jobs, int | Iterable):
        raise InvalidInput(f"name jobs by an id, a list of ids or a JobFilter, not {jobs!r}")
    return JobFilter(ids=(jobs,) if isinstance(jobs, int) else tuple(jobs))


class _Matches:
    """The ids to act on, oldest first, a window at a time."""

    def __init__(self, jobs: JobFilter) -> None:
        # Named ids are all tried, so that each one that is passed over gets a reason.
        self._ids = None if jobs.ids is None else sorted(set(jobs.ids))
        self.filter = dataclasses.replace(jobs, ids=None)
        self.total = 0
        self._after: int | None = -1

    def first(self) -> Steps[list[_Batch]]:
        if self._ids is not None:
            self.total, self._after = len(self._ids), None
            slices = (self._ids[start : start + BATCH_SIZE] for start in range(0, self.total, BATCH_SIZE))
            return [(f"{{{','.join(map(str, ids))}}}", len(ids)) for ids in slices]
        if self.filter.max_id is None:
            newest = yield from Statement("SELECT pgconsole.newest_job_id()", (), scalar)
            self.filter = dataclasses.replace(self.filter, max_id=newest)
        batches = yield from self.more()
        self.total = sum(size for _, size in batches)
        if self._after is not None:
            count = "SELECT pgconsole.count_jobs($1::jsonb)"
            self.total = max(self.total, (yield from Statement(count, (self.filter.to_json(),), scalar)))
        return batches

    def more(self) -> Steps[list[_Batch]]:
        if self._after is None:
            return []
        rows = yield from Statement(
            _MATCHES, (self.filter.to_json(), self._after, IDS_HELD_AT_ONCE, BATCH_SIZE), list
        )
        self._after = rows[-1][2] if sum(row[1] for row in rows) == IDS_HELD_AT_ONCE else None
        return [(ids, size) for ids, size, _ in rows]


def _in_batches(
    verb: str,
    call: str,
    arguments: Callable[[float, float], tuple[Any, ...]],
    jobs: JobFilter,
    progress: Progress | None,
) -> Steps[Outcome]:
    """`arguments` gets the share of the whole that lies before a batch, and the batch's own."""
    sql = f"""SELECT outcome, count(*), (array_agg(id) FILTER (WHERE outcome = 'busy'))::text
        FROM pgconsole.{call} GROUP BY 1"""
    matches = _Matches(jobs)
    tally: Counter[str] = Counter()
    done, carry_on = 0, True
    batches = yield from matches.first()
    while batches and carry_on:
        for ids, size in batches:
            total = max(matches.total, done + size)
            outcomes = yield from _one_batch(
                sql, ids, (matches.filter.to_json(), *arguments(done / total, size / total))
            )
            yield Committed(outcomes[verb] + outcomes["asked to stop"])
            tally += outcomes
            done += size
            if progress and progress(done, total) is False:
                carry_on = False
                break
        else:
            batches = yield from matches.more()
    stopping = tally.pop("asked to stop", 0)
    changed = tally.pop(verb, 0) + stopping
    return Outcome(verb, changed, dict(tally.most_common()), stopping, not carry_on and done < matches.total)


def _one_batch(sql: str, ids: str, arguments: tuple[Any, ...]) -> Steps[Counter[str]]:
    tally: Counter[str] = Counter()
    for pause in (*_PAUSES_FOR_BUSY_JOBS, None):
        rows = yield from Statement(sql, (ids, *arguments), list)
        tally.pop("busy", None)
        tally.update({outcome: count for outcome, count, _ in rows})
        if pause is None or "busy" not in tally:
            break
        ids = next(busy for _, _, busy in rows if busy)
        yield Pause(pause)
    return tally
