"""`@pg.task`."""

import asyncio
import functools
import inspect
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, Unpack, overload

from pgconsole.db.api import Api, R, operation
from pgconsole.db.async_runner import AsyncRunner
from pgconsole.db.runner import Runner
from pgconsole.db.work import Call
from pgconsole.errors import InvalidInput
from pgconsole.jobs.arguments import Parameters
from pgconsole.jobs.enqueue import Defaults, Enqueueing, JobOptions
from pgconsole.jobs.schedules import Schedules
from pgconsole.units import Duration, to_seconds

P = ParamSpec("P")
T = TypeVar("T")
_LARGEST_INTEGER = 2**31 - 1


class Enqueuer(Generic[R, P]):
    """Adds jobs of one task, with one set of options."""

    def __init__(self, jobs: Enqueueing[R], name: str, parameters: Parameters, options: dict[str, Any]):
        self.name = name
        self.parameters = parameters
        self._jobs: Enqueueing[Any] = jobs
        self._options = options

    def options(self, *, unique_key: str | None = None, **options: Unpack[JobOptions]) -> "Enqueuer[R, P]":
        """The same task with other options for the jobs that it adds."""
        keyed = {} if unique_key is None else {"unique_key": unique_key}
        return Enqueuer(self._jobs, self.name, self.parameters, {**self._options, **options, **keyed})

    @overload
    def enqueue(self: "Enqueuer[Runner, P]", /, *args: P.args, **kwargs: P.kwargs) -> int: ...
    @overload
    def enqueue(
        self: "Enqueuer[AsyncRunner, P]", /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, int]: ...
    def enqueue(self, /, *args: Any, **kwargs: Any) -> Any:
        """Add a job that calls the task with these arguments, and return its id."""
        return self._jobs.enqueue(self.name, self.parameters.payload(args, kwargs), **self._options)


class Task(Enqueuer[R, P], Generic[R, P, T]):
    """A function that workers can run. Calling it still just calls it."""

    def __init__(
        self,
        jobs: Enqueueing[R],
        function: Callable[P, T],
        name: str,
        defaults: Defaults,
        backoff: float,
        transactional: bool,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        super().__init__(jobs, name, Parameters(name, function), {})
        self.function = function
        self.defaults = defaults
        self.backoff = backoff
        self.transactional = transactional
        self.is_async = inspect.iscoroutinefunction(function)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<task {self.name}>"


class _Decorator(Protocol[R]):
    def __call__(self, function: Callable[P, T], /) -> Task[R, P, T]: ...


class TaskRegistry(Api[R]):
    jobs: Enqueueing[R]
    schedules: Schedules[R]

    @property
    def tasks(self) -> Mapping[str, Task[R, ..., Any]]:
        """The tasks declared on this client, by name."""
        return self.jobs.declared

    @overload
    def task(self, function: Callable[P, T], /) -> Task[R, P, T]: ...
    @overload
    def task(
        self,
        /,
        *,
        name: str | None = None,
        queue: str = "default",
        priority: int = 0,
        max_attempts: int = 5,
        timeout: Duration | None = None,
        backoff: Duration = 2,
        transactional: bool = False,
    ) -> _Decorator[R]: ...
    def task(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        queue: str = "default",
        priority: int = 0,
        max_attempts: int = 5,
        timeout: Duration | None = None,
        backoff: Duration = 2,
        transactional: bool = False,
    ) -> Any:
        """Declare a `def` or `async def` function as a task. The payload's keys are its keyword arguments.

        Args:
            name: Else the function's.
            priority: Within a queue, higher runs first.
            timeout: How long one attempt may take.
            backoff: The wait before the second attempt. It doubles with each further one, up to an hour.
            transactional: What the task writes on `current_job().conn` commits with its completion.
        """
        _check_integer("priority", priority, -_LARGEST_INTEGER)
        _check_integer("max_attempts", max_attempts, 1)
        seconds = None if timeout is None else to_seconds(timeout, "timeout")
        if seconds == 0:
            raise InvalidInput("timeout must be above 0; leave it out for no timeout")
        defaults = Defaults(queue, priority, max_attempts, seconds)

        def declare(function: Callable[P, T]) -> Task[R, P, T]:
            if not callable(function):
                raise InvalidInput('@pg.task takes its options by name, as in @pg.task(name="…")')
            if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
                raise InvalidInput(f"{_origin(function)} is a generator, so calling it would do nothing")
            chosen = name or function.__name__
            earlier = self.tasks.get(chosen)
            if earlier and _origin(earlier.function) != _origin(function):
                raise InvalidInput(
                    f"{_origin(earlier.function)} is already the task {chosen}; give {_origin(function)} a name="
                )
            task = Task(self.jobs, function, chosen, defaults, to_seconds(backoff, "backoff"), transactional)
            self.jobs.declared[chosen] = task
            return task

        return declare if function is None else declare(function)

    @operation
    def run_jobs(self, queues: Sequence[str] | None = None, *, concurrency: int = 1) -> Call[list[int]]:
        """For tests: be a worker, in this process, until no job is ready. Returns the ids run, in order.

        An `AsyncClient` runs its async tasks on the caller's event loop.
        """
        from pgconsole.jobs.worker.lifecycle import Worker
        from pgconsole.jobs.worker.options import Options

        def run(loop: asyncio.AbstractEventLoop | None) -> list[int]:
            worker.run(loop)
            return ran

        async def run_on_this_loop() -> list[int]:
            try:
                return await asyncio.to_thread(run, asyncio.get_running_loop())
            finally:
                worker.stop(at_once=True)

        ran: list[int] = []
        options = Options(queues=queues, concurrency=concurrency, burst=True, upkeep=False)
        worker = Worker(self.runner.database, self.tasks, options, on_end=lambda job: ran.append(job.id))
        return Call(run_on_this_loop if isinstance(self.runner, AsyncRunner) else lambda: run(None))


def _check_integer(name: str, value: object, least: int) -> None:
    if not isinstance(value, int) or not least <= value <= _LARGEST_INTEGER:
        raise InvalidInput(f"{name} must be a whole number from {least} to {_LARGEST_INTEGER}, not {value!r}")


def _origin(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{getattr(function, '__qualname__', function)}"
