"""Calls the tasks: `async def` on the event loop, `def` on threads."""

import asyncio
import contextvars
import functools
import inspect
import queue
import sys
import threading
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from pgconsole.jobs.context import Fail, running_job
from pgconsole.jobs.worker.run import Run
from pgconsole.jobs.worker.transactions import Transactions

if TYPE_CHECKING:
    from pgconsole.jobs.tasks import Task

# A task that never has to wait then costs no trip through the event loop.
_EAGERLY: dict[str, Any] = {"eager_start": True} if sys.version_info >= (3, 12) else {}


class Executor:
    """`on_end` is called, on whichever thread ran the task, with each run and what it raised."""

    def __init__(
        self,
        tasks: Mapping[str, "Task[Any, ..., Any]"],
        transactions: Transactions,
        on_end: Callable[[Run, BaseException | None], None],
    ) -> None:
        self._tasks, self._transactions, self._on_end = tasks, transactions, on_end
        self._for_threads: queue.SimpleQueue[Run | None] = queue.SimpleQueue()
        self._threads = 0
        self._idle_threads: list[None] = []  # A counter that needs no lock.

    def start(self, runs: list[Run]) -> None:
        loop, thread, tasks = asyncio.get_running_loop(), threading.get_ident(), self._tasks
        for run in runs:
            task = tasks[run.task]
            if task.is_async:
                run.thread, run.coroutine = thread, self._run_async(run, task)
                future = asyncio.Task(run.coroutine, loop=loop, **_EAGERLY)
                if not run.done:
                    run.future = future
            else:
                self._hand_to_thread(run)

    def interrupt(self, run: Run) -> None:
        """On the event loop, cancel an async task. A thread has to notice by itself."""
        if run.future:
            run.stop_noticed = True
            run.future.cancel()

    def close(self) -> None:
        for _ in range(self._threads):
            self._for_threads.put(None)
        self._transactions.close()

    async def _run_async(self, run: Run, task: "Task[Any, ..., Any]") -> None:
        run.started = time.monotonic()
        running_job.set(run)
        try:
            arguments = task.parameters.arguments(run.payload_json)
            if task.transactional:
                await self._transactions.run_async(run, functools.partial(task.function, **arguments))
            else:
                run.returned(await task.function(**arguments))
        except BaseException as error:
            self._end(run, error)
        else:
            self._end(run, None)

    def _hand_to_thread(self, run: Run) -> None:
        if self._idle_threads:
            self._idle_threads.pop()
        else:
            try:
                threading.Thread(
                    target=self._serve, name=f"pgconsole-task-{self._threads}", daemon=True
                ).start()
            except RuntimeError as error:  # The system allows no more threads.
                self._end(run, error)
                return
            self._threads += 1
        self._for_threads.put(run)

    def _serve(self) -> None:
        while run := self._for_threads.get():
            contextvars.Context().run(self._run_in_thread, run, self._tasks[run.task])

    def _run_in_thread(self, run: Run, task: "Task[Any, ..., Any]") -> None:
        run.thread, run.started = threading.get_ident(), time.monotonic()
        running_job.set(run)
        failure = None
        try:
            call = functools.partial(_call, task.function, task.parameters.arguments(run.payload_json))
            if task.transactional:
                self._transactions.run(run, call)
            else:
                run.returned(call())
        except BaseException as error:
            failure = error
        self._idle_threads.append(None)
        self._end(run, failure)

    def _end(self, run: Run, error: BaseException | None) -> None:
        if error is not None:
            run.raised(error)
        run.done = True
        run.future = run.coroutine = None
        self._on_end(run, error)


def _call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    result = function(**arguments)
    if inspect.iscoroutine(result):
        result.close()
        raise Fail("the task returned a coroutine that nobody awaits; make it, and any wrapper, `async def`")
    return result
