"""`--processes N`: starts the workers, and starts again any that dies."""

import os
import signal
import subprocess
import time
import uuid
from dataclasses import dataclass, field

from pgconsole import units
from pgconsole.jobs.worker import process
from pgconsole.jobs.worker.line import log

_SHORTEST_WAIT, _LONGEST_WAIT, _HEALTHY_AFTER = 0.1, 10.0, 10.0
_TIME_TO_RECORD = 10.0


@dataclass(slots=True)
class _Seat:
    id: uuid.UUID = field(default_factory=uuid.uuid4)
    child: subprocess.Popen[bytes] | None = None
    start_at: float = 0
    wait: float = _SHORTEST_WAIT


def supervise(count: int, grace: float, environment: dict[str, str], folder: str) -> None:
    """Returns once every process has stopped of its own accord, or on a signal."""
    seats = [_Seat() for _ in range(count)]
    kill_at: float | None = None

    def on_signal(number: int, _: object) -> None:
        nonlocal kill_at
        insistent = kill_at is not None or number == signal.SIGQUIT
        kill_at = time.monotonic() + (0 if insistent else grace) + _TIME_TO_RECORD
        for seat in seats:
            if seat.child:
                seat.child.send_signal(signal.SIGQUIT if insistent else signal.SIGTERM)

    process.handle_stop_signals(on_signal)
    log.info("supervising %s", units.plural(count, "process", "processes"))
    while seats:
        now = time.monotonic()
        for seat in list(seats):
            status = seat.child.poll() if seat.child else None
            if status == 0 or (kill_at and (status or not seat.child)):
                seats.remove(seat)
            elif seat.child is None:
                if now >= seat.start_at:
                    supervision = {process.SUPERVISION: f"{os.getpid()} {seat.id}"}
                    seat.child = subprocess.Popen(
                        process.command(), env=environment | supervision, cwd=folder
                    )
                    seat.start_at = now
                    if kill_at:  # The signal came while it was starting.
                        seat.child.terminate()
            elif status is not None:
                _plan_restart(seat, status, now)
            elif kill_at and now > kill_at:
                seat.child.kill()
        time.sleep(0.05)


def _plan_restart(seat: _Seat, status: int, now: float) -> None:
    assert seat.child
    healthy = now - seat.start_at > _HEALTHY_AFTER
    seat.wait = _SHORTEST_WAIT if healthy else min(seat.wait * 2, _LONGEST_WAIT)
    cause = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    log.error("process %d %s; starting another in %s", seat.child.pid, cause, units.duration(seat.wait))
    seat.child, seat.start_at = None, now + seat.wait
