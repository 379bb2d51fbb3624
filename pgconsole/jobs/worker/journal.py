"""A log line for each run, until there are more than anyone could read; then a count."""

import logging
import time
from collections import Counter

from pgconsole import printable, units
from pgconsole.jobs.worker.line import log
from pgconsole.jobs.worker.run import Run

_LINES_PER_SECOND = 20
_STOPPED = {
    "cancelled": "was cancelled",
    "superseded": "was given up, since the job is no longer this worker's",
}


class Journal:
    """Counts may be a little off, since threads write here without a lock."""

    def __init__(self) -> None:
        self._since = time.monotonic()
        self._counts: Counter[str] = Counter()

    def record(self, run: Run, error: BaseException | None) -> None:
        outcome = run.ending.outcome if run.ending else "succeeded"
        self._counts[outcome] += 1
        if self._counts[outcome] <= _LINES_PER_SECOND:
            _write(run, error)

    def summarise(self) -> None:
        """Call this often."""
        if time.monotonic() - self._since >= 1:
            self.flush()

    def flush(self) -> None:
        counts, self._counts, self._since = self._counts, Counter(), time.monotonic()
        for outcome, count in list(counts.items()):
            if count > _LINES_PER_SECOND:
                level = logging.WARNING if outcome in ("failed", "fatal") else logging.INFO
                log.log(level, "and %s more: %s", f"{count - _LINES_PER_SECOND:,}", outcome)


def label(run: Run) -> str:
    return printable.line(f"job {run.id} {run.queue}/{run.task}")


def _write(run: Run, error: BaseException | None) -> None:
    ending, took = run.ending, units.duration(time.monotonic() - run.started if run.started else 0)
    if ending is None and run.stop_reason == "superseded" and not run.committed:
        log.info("%s returned after %s, but the job is no longer this worker's", label(run), took)
    elif ending is None:
        log.info("%s succeeded in %s", label(run), took)
    elif ending.outcome == "snoozed":
        log.info("%s snoozed for %s", label(run), units.duration(ending.delay))
    elif ending.outcome == "released":
        log.info("%s %s after %s", label(run), _STOPPED.get(run.stop_reason or "", "was released"), took)
    else:
        final = ending.outcome == "fatal" or run.attempt >= run.max_attempts
        log.log(
            logging.ERROR if final else logging.WARNING,
            "%s failed %s after %s (attempt %d of %d): %s",
            *(
                label(run),
                "for good" if final else "and will be retried",
                took,
                run.attempt,
                run.max_attempts,
            ),
            printable.line(f"{ending.type}: {ending.message}", 300),
            exc_info=None if run.stop_reason else error,
        )
