"""`pg.workers`."""

import builtins
from dataclasses import dataclass
from datetime import datetime

from pgconsole.db.api import Api, R, action, operation
from pgconsole.db.work import Statement, each, scalar
from pgconsole.jobs.filter import JobFilter, check_id


@dataclass(frozen=True, slots=True)
class Worker:
    id: int
    host: str
    pid: int
    label: str
    """`host:pid`."""
    queues: list[str] | None
    """None serves every queue."""
    tasks: list[str]
    concurrency: int
    busy: int
    heartbeat_seconds: float
    lost: bool
    """It has missed several heartbeats."""
    returns_in_seconds: float | None
    """For a lost worker that holds jobs, the time left on its lease."""
    state: str
    """`live`, `draining`, `restarting` or `lost`."""
    started: datetime
    uptime_seconds: float
    rescued: bool
    """Its lease has ended and its jobs have been taken back."""

    @property
    def filter(self) -> JobFilter:
        """Selects the jobs that it is running."""
        return JobFilter(state="running", worker=self.id)


class Workers(Api[R]):
    """A command returns False if the worker had been given it already."""

    @action("drain worker", count=int)
    def drain(self, worker_id: int) -> Statement[bool]:
        """Have a worker finish the jobs that it holds, and exit."""
        return _command(worker_id, "drain")

    @action("restart worker", count=int)
    def restart(self, worker_id: int) -> Statement[bool]:
        """Have a worker drain, and a new process take its place."""
        return _command(worker_id, "restart")

    @operation
    def list(self) -> Statement[builtins.list[Worker]]:
        """Live workers, and those lost in the last few minutes."""
        return Statement("SELECT * FROM pgconsole.worker_overview ORDER BY host, pid, id", (), each(Worker))


def _command(worker_id: int, command: str) -> Statement[bool]:
    sql = "SELECT pgconsole.command_worker($1::bigint, $2::text)"
    return Statement(sql, (check_id(worker_id, "worker"), command), scalar)
