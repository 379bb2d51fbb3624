"""A worker from registration to retirement.

The calling thread only watches. The event loop, the heartbeat and upkeep each have a thread, so a task that
blocks the loop delays neither a heartbeat, a timeout nor an exit.
"""

import asyncio
import concurrent.futures
import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import uvloop

from pgconsole import printable, units
from pgconsole.db.database import Database
from pgconsole.errors import InvalidInput
from pgconsole.jobs.worker import protocol
from pgconsole.jobs.worker.dispatch import Dispatcher
from pgconsole.jobs.worker.execution import Executor
from pgconsole.jobs.worker.heartbeat import Heartbeat
from pgconsole.jobs.worker.journal import Journal, label
from pgconsole.jobs.worker.line import DATABASE_ERRORS, Line, log
from pgconsole.jobs.worker.options import Options
from pgconsole.jobs.worker.run import Run, StopReason
from pgconsole.jobs.worker.state import State
from pgconsole.jobs.worker.transactions import Transactions
from pgconsole.jobs.worker.upkeep import Cron, Upkeep

if TYPE_CHECKING:
    from pgconsole.jobs.tasks import Task

_TICK, _DRAINING_TICK = 0.05, 0.005
# What a job that is cut short gets to clean up, and a blocked event loop to answer.
_LAST_CALL = 1.0
# A job whose thread is still alive is held back for this long, by when the process is gone.
_TIME_TO_EXIT = 1.0
_LAST_TRY_TO_RECORD = 3.0


@dataclass(frozen=True, slots=True)
class Exit:
    replace: bool
    """A new process should take over."""
    abandoned: int
    """Tasks that are still running although their jobs were given back. The process must end now."""


class Worker:
    def __init__(
        self,
        database: Database,
        tasks: Mapping[str, "Task[Any, ..., Any]"],
        options: Options,
        *,
        cron: Cron | None = None,
        on_end: Callable[[Run], None] | None = None,
    ) -> None:
        if not tasks:
            raise InvalidInput("this client has no tasks; import the modules that use @pg.task")
        self._database, self._tasks, self._options, self._on_end = database, dict(tasks), options, on_end
        light = all(task.is_async and not task.transactional for task in tasks.values())
        self._state = State(options.concurrency or (100 if light else 10))
        self._executor = Executor(
            self._tasks, Transactions(database, self._state, options.lease), self._ended
        )
        self._upkeep = Upkeep(database, options, self._state, cron)
        self._journal = Journal()
        self._loop_seen = 0.0

    def stop(self, why: str = "asked to stop", *, at_once: bool = False) -> None:
        """Finish or give back the running jobs, and have `run` return. Safe in a signal handler."""
        self._state.drain(why, within=0 if at_once else self._options.grace)

    def run(self, loop: asyncio.AbstractEventLoop | None = None) -> Exit:
        """Work until stopped. Async tasks run on `loop`, which another thread runs, or on a new one."""
        state, options, upkeep = self._state, self._options, self._upkeep
        line = Line(self._database, "recording the last jobs", timeout=10)
        registration = protocol.register(self._tasks, state.slots, options)
        with contextlib.closing(line):
            line.run(protocol.declare(self._tasks))
            if options.burst and options.upkeep:
                upkeep.before_a_burst()
            state.id = line.run(registration)
        log.info(
            "worker %d started with %s for %s; tasks: %s",
            *(state.id, units.plural(state.slots, "slot")),
            printable.line(", ".join(options.queues) if options.queues else "every queue"),
            printable.line(", ".join(sorted(self._tasks)), 500),
        )
        heartbeat = Heartbeat(self._database, options, state, registration, self._stop_run)
        with contextlib.nullcontext(loop) if loop else _loop_in_a_thread() as self._loop:
            self._dispatcher = Dispatcher(self._database, options, state, self._loop, self._executor.start)
            dispatching = asyncio.run_coroutine_threadsafe(self._dispatcher.run(), self._loop)
            beating = _in_thread(heartbeat.run, "heartbeat")
            parts = [dispatching, beating, *([_in_thread(upkeep.run, "upkeep")] if options.upkeep else [])]
            try:
                self._watch(parts)
            finally:
                state.drain("interrupted", replace=state.replace)
                self._dispatcher.closing = True
                self._dispatcher.wake()
                concurrent.futures.wait([dispatching], _LAST_CALL)
                abandoned = self._retire(line)
                dispatching.cancel()
        if not abandoned:
            concurrent.futures.wait(parts[1:], _LAST_CALL)
        return Exit(state.replace, abandoned)

    def _ended(self, run: Run, error: BaseException | None) -> None:
        if self._on_end:
            self._on_end(run)
        self._dispatcher.ended(run)
        self._journal.record(run, error)

    def _stop_run(self, run: Run, reason: StopReason) -> None:
        if run.ask_to_stop(reason):
            self._loop.call_soon_threadsafe(self._executor.interrupt, run)

    def _watch(self, parts: list[concurrent.futures.Future[None]]) -> None:
        state = self._state
        while not state.draining:
            self._check(parts)
            time.sleep(_DRAINING_TICK if self._options.burst and not state.held else _TICK)
        log.info("%s; waiting for %s", state.draining, units.plural(len(state.running()), "running job"))
        state.beat_now.set()
        self._dispatcher.wake()
        self._see_loop()
        for tick in itertools.count():
            # In this order: once claims are over, no run can appear.
            no_more = state.claims_over or self._loop_blocked(max(self._options.overrun, _LAST_CALL))
            awaited = self._check(parts)
            now = time.monotonic()
            if (no_more and not awaited) or now > state.deadline + _LAST_CALL:
                return
            if now >= state.deadline:
                for run in awaited:
                    self._stop_run(run, "shutdown")
            if not self._loop_blocked(2 * _TICK) or tick % 100 == 0:
                self._loop.call_soon_threadsafe(self._see_loop)
            time.sleep(_DRAINING_TICK if tick < 20 else _TICK)

    def _check(self, parts: list[concurrent.futures.Future[None]]) -> list[Run]:
        """Enforce timeouts. Returns the runs that are worth waiting for."""
        for part in parts:
            if part.done():
                part.result()
        self._journal.summarise()
        state, now = self._state, time.monotonic()
        awaited: list[Run] = []
        hopeless: list[Run] = []
        for run in state.running():
            if run.timeout and run.started and now > run.started + run.timeout:
                self._stop_run(run, "timeout")
            # A thread need not heed a cancellation, so that alone costs nobody a process.
            must_stop = run.stop_reason in ("timeout", "superseded")
            since = run.stop_asked
            if not must_stop and run.timeout and run.started:
                must_stop, since = True, run.started + run.timeout
            (hopeless if must_stop and now > since + self._options.overrun else awaited).append(run)
        if hopeless and not state.draining:
            log.error("%s will not stop. It is here:\n%s", label(hopeless[0]), hopeless[0].stack().rstrip())
            state.drain("this process has to be replaced", replace=True)
        if hopeless and self._loop_seen and self._loop_blocked(max(self._options.overrun, _LAST_CALL)):
            return [run for run in awaited if run.started and not self._tasks[run.task].is_async]
        return awaited

    def _see_loop(self) -> None:
        self._loop_seen = time.monotonic()

    def _loop_blocked(self, seconds: float) -> bool:
        return time.monotonic() - self._loop_seen > seconds

    def _retire(self, line: Line) -> int:
        """Record every run that is left, ended or not, and say how many had not ended."""
        state = self._state
        give_up_at = max(min(state.deadline, time.monotonic() + self._options.grace), time.monotonic())
        left = list(state.held.copy())
        unfinished = [run for run in left if not run.done]
        # Stand-ins, since a thread may yet end its run.
        records = [run for run in left if run not in unfinished] + [
            Run(run.id, run.fence, 0, 0, "", "", "", None, ending=run.stopped(_TIME_TO_EXIT))
            for run in unfinished
        ]
        for run in unfinished:
            log.warning("%s is still running, and ends with this process", label(run))
        while True:
            try:
                if records:
                    line.run(protocol.trade(state.id, records))
                line.run(protocol.retire(state.id))
                break
            except DATABASE_ERRORS as error:
                line.failed(error)
                if time.monotonic() > min(give_up_at, state.deadline) + _LAST_TRY_TO_RECORD:
                    log.error("%s will be rescued after the lease", units.plural(len(records), "job"))
                    break
                time.sleep(self._options.beat / 4)
        state.over.set()
        state.beat_now.set()
        line.close()
        self._executor.close()
        self._journal.flush()
        log.info("worker %d stopped", state.id)
        return len(unfinished)


def _in_thread(function: Callable[[], None], name: str) -> concurrent.futures.Future[None]:
    """An executor's threads would be waited for at exit."""
    outcome: concurrent.futures.Future[None] = concurrent.futures.Future()

    def run() -> None:
        try:
            function()
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name=f"pgconsole-{name}", daemon=True).start()
    return outcome


@contextlib.contextmanager
def _loop_in_a_thread() -> Iterator[asyncio.AbstractEventLoop]:
    loop, over = uvloop.new_event_loop(), asyncio.Event()

    def spin() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            while not over.is_set():
                # asyncio lets these two out of any task, even one that a job's task started.
                with contextlib.suppress(SystemExit, KeyboardInterrupt):
                    runner.run(over.wait())

    spinning = _in_thread(spin, "loop")
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(over.set)
        concurrent.futures.wait([spinning], _TICK * 4)
