"""How a worker behaves. Times are in seconds."""

from collections.abc import Sequence
from dataclasses import dataclass

from pgconsole.errors import InvalidInput
from pgconsole.units import to_seconds

_MOST_SLOTS = 10_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    queues: Sequence[str] | None = None
    """None serves every queue."""
    concurrency: int | None = None
    """None means 10, or 100 if no task needs a thread or a connection."""
    burst: bool = False
    """Stop once no job is ready."""
    lease: float = 20
    """Silence after which this worker counts as lost."""
    poll: float = 1
    """The longest time between looks for jobs."""
    grace: float = 25
    """What running jobs get to finish after a signal or a restart."""
    overrun: float = 10
    """What a job gets to stop after its timeout, before the process is given up."""
    upkeep: bool = True
    """Take part in rescues, the sweep and cron."""
    seat: str | None = None
    """A UUID shared with the process that this one replaces."""

    def __post_init__(self) -> None:
        if isinstance(self.queues, str):
            raise InvalidInput(f"queues must be a list of names, such as [{self.queues!r}]")
        if self.concurrency is not None and not 1 <= self.concurrency <= _MOST_SLOTS:
            raise InvalidInput(f"concurrency must be from 1 to {_MOST_SLOTS:,}, not {self.concurrency}")
        for name, least in (("lease", 0.5), ("poll", 0.01), ("grace", 0), ("overrun", 0)):
            if to_seconds(getattr(self, name), name) < least:
                raise InvalidInput(f"{name} must be at least {least} seconds")

    @property
    def beat(self) -> float:
        """The time between heartbeats."""
        return min(self.lease / 10, 1)
