"""The statements that a worker sends."""

import itertools
import os
import socket
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import msgspec

from pgconsole.db.values import to_json
from pgconsole.db.work import Row, Statement, nothing, one, scalar
from pgconsole.jobs.worker.options import Options
from pgconsole.jobs.worker.run import Run

if TYPE_CHECKING:
    from pgconsole.jobs.tasks import Task

JOBS_CHANNEL, WORKERS_CHANNEL = "pgconsole_jobs", "pgconsole_workers"
_TRADE = """SELECT * FROM pgconsole.trade_jobs(
    $1::bigint, $2::bigint[], $3::integer[], $4::jsonb, $5::jsonb, $6::jsonb, $7::integer, $8::jsonb)"""


class Advice(msgspec.Struct):
    wait: float | None = None
    """Seconds after which there may be jobs that no doorbell announces."""
    exhausted: bool = False


@dataclass(frozen=True, slots=True)
class Claim:
    runs: list[Run]
    bookmark: str | None
    advice: Advice


@dataclass(frozen=True, slots=True)
class Orders:
    command: str | None
    stop: list[dict[str, Any]]
    stacks: list[int]


def _array(numbers: list[int]) -> str:
    return f"{{{msgspec.json.encode(numbers)[1:-1].decode()}}}"


def declare(tasks: Mapping[str, "Task[Any, ..., Any]"]) -> Statement[None]:
    declarations = [
        {"name": name, "backoff": task.backoff, "example": task.parameters.example(), **asdict(task.defaults)}
        for name, task in tasks.items()
    ]
    return Statement("SELECT pgconsole.declare_tasks($1::json)", (to_json(declarations, "a task"),), nothing)


def register(tasks: Iterable[str], concurrency: int, options: Options) -> Statement[int]:
    queues = list(options.queues) if options.queues else None
    return Statement(
        """SELECT pgconsole.register_worker($1::text, $2::integer, $3::text[], $4::text[], $5::integer,
            pg_catalog.make_interval(secs => $6::float8), $7::uuid)""",
        (socket.gethostname(), os.getpid(), sorted(tasks), queues, concurrency, options.lease, options.seat),
        scalar,
    )


def trade(
    worker: int, ended: Sequence[Run], wanted: int = 0, bookmark: str | None = None
) -> Statement[Claim]:
    """Record how these runs ended, and claim up to `wanted` jobs. Recording a run twice is harmless."""
    succeeded = [run for run in ended if run.ending is None and not run.committed]
    results = ",".join([f'"{run.id}":{run.result}' for run in succeeded if run.result])
    endings = [run.ending for run in ended if run.ending]
    params = (
        worker,
        _array([run.id for run in succeeded]),
        _array([run.fence for run in succeeded]),
        f"{{{results}}}" if results else None,
        to_json(endings, "an error") if endings else None,
        progress_reports(ended),
        wanted,
        bookmark,
    )
    return Statement(_TRADE, params, _claim)


def _claim(rows: list[Row]) -> Claim:
    if not rows:
        return Claim([], None, Advice())
    bookmark = Run(*rows.pop()).payload_json
    return Claim(list(itertools.starmap(Run, rows)), bookmark, msgspec.json.decode(bookmark, type=Advice))


def progress_reports(runs: Iterable[Run]) -> str | None:
    reports = [
        f'{{"id":{run.id},"fence":{run.fence},"progress":{progress}}}'
        for run in runs
        if (progress := run.progress_json)
    ]
    return f"[{','.join(reports)}]" if reports else None


def report_progress(reports: str) -> Statement[None]:
    """It shares the heartbeat's connection, so it does not wait for a locked table."""
    sql = "SELECT pgconsole.report_progress($1::jsonb)"
    return Statement(sql, (reports,), nothing, settings={"lock_timeout": "100ms"})


def claim_transaction(worker: int, run: Run) -> Statement[None]:
    """Clears what an earlier job left in the session.

    It also names the transaction, so that whoever rescues this worker's jobs can end it and free its locks.
    """
    sql = f"""DO $$ BEGIN
        RESET ROLE; RESET ALL; DISCARD TEMP; SET client_encoding = 'UTF8';
        SET LOCAL application_name = 'pgconsole worker {worker:d}';
    END $$"""
    return Statement(sql, (), nothing, run.connection)


def complete_in_transaction(run: Run, lease: float) -> Statement[bool]:
    """A worker that freezes between this and its COMMIT holds the job's row for no longer than its lease."""
    return Statement(
        """SELECT pgconsole.complete_job($1::bigint, $2::integer, $3::jsonb),
            pg_catalog.set_config('idle_in_transaction_session_timeout', $4::text, true)
        FROM (SELECT CASE WHEN $5::jsonb IS NOT NULL THEN pgconsole.report_progress($5::jsonb) END OFFSET 0) first""",
        (run.id, run.fence, run.result, str(int(min(lease, 3600) * 1000)), progress_reports([run])),
        scalar,
        run.connection,
    )


def heartbeat(worker: int, runs: Collection[Run], draining: bool) -> Statement[Orders]:
    return Statement(
        "SELECT * FROM pgconsole.heartbeat($1::bigint, $2::bigint[], $3::integer[], $4::boolean)",
        (worker, _array([run.id for run in runs]), _array([run.fence for run in runs]), draining),
        one(Orders),
    )


def send_stack(worker: int, job: int, stack: str) -> Statement[None]:
    return Statement(
        "UPDATE pgconsole.stack_requests SET stack = $3::text WHERE worker_id = $1::bigint AND job_id = $2::bigint",
        (worker, job, stack),
        nothing,
    )


def release_unknown(worker: int, known: Iterable[Run]) -> Statement[int]:
    keep = _array([run.id for run in known if run.stop_reason != "superseded"])
    return Statement("SELECT pgconsole.release_jobs($1::bigint, $2::bigint[])", (worker, keep), scalar)


def rescue(*, patient: bool) -> Statement[int]:
    return Statement("SELECT pgconsole.rescue_jobs($1::boolean)", (patient,), scalar)


def retire(worker: int) -> Statement[None]:
    return Statement("SELECT pgconsole.retire_worker($1::bigint)", (worker,), nothing)
