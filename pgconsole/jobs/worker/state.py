"""What the parts of a worker share between their threads."""

import math
import threading
import time
from dataclasses import dataclass, field

from pgconsole.jobs.worker.run import Run


@dataclass(slots=True)
class State:
    slots: int
    id: int = 0
    held: set[Run] = field(default_factory=set)
    """From the claim until the end is recorded. Only the event loop changes it; others read `running()`."""

    draining: str | None = None
    """Why no more jobs are taken."""
    replace: bool = False
    """A new process is to follow this one."""
    deadline: float = math.inf
    """When jobs that are still running are cut short."""
    claims_over: bool = False
    """Draining, and no claim is still on its way."""

    beat_now: threading.Event = field(default_factory=threading.Event)
    over: threading.Event = field(default_factory=threading.Event)

    def running(self) -> list[Run]:
        return [run for run in self.held.copy() if not run.done]

    def drain(self, why: str, *, within: float = math.inf, replace: bool = False) -> None:
        """Take no more jobs. A request to stop for good outranks one to be replaced. Safe in a signal handler."""
        self.replace = replace and (self.replace or not self.draining)
        self.deadline = min(self.deadline, time.monotonic() + within)
        self.draining = self.draining or why
