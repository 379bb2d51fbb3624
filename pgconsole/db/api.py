"""Makes one definition of an operation callable from both clients, with its signature intact."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from pgconsole.db.async_runner import AsyncRunner
from pgconsole.db.recording import recorded
from pgconsole.db.runner import Runner
from pgconsole.db.work import Steps, Work

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", bound=Runner | AsyncRunner)
"""Which client an API belongs to. It decides whether the operations are awaited."""


class Api(Generic[R]):
    """A group of operations, such as `pg.jobs`."""

    def __init__(self, runner: R) -> None:
        self.runner: R = runner


class operation(Generic[P, T]):
    """Decorates a method that returns its work; callers get that work's result.

    One operation uses another with `yield from Other.name.work(self, ...)`.
    """

    def __init__(self, work: Callable[Concatenate[Any, P], Work[T]]) -> None:
        self.work = work
        self.__doc__ = work.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def _work_for(self, api: Api[Any]) -> Callable[Concatenate[Any, P], Work[T]]:
        return self.work

    @overload
    def __get__(self, api: None, owner: type) -> Self: ...
    @overload
    def __get__(self, api: Api[Runner], owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, api: Api[AsyncRunner], owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, api: Api[Any] | None, owner: type) -> Any:
        if api is None:
            return self
        work, run = self._work_for(api), api.runner.run

        def blocking(*args: P.args, **kwargs: P.kwargs) -> Any:
            return run(work(api, *args, **kwargs))

        async def awaited(*args: P.args, **kwargs: P.kwargs) -> Any:
            return await run(work(api, *args, **kwargs))

        call = awaited if isinstance(api.runner, AsyncRunner) else blocking
        # Stored on the instance, which shadows this descriptor from now on.
        bound = api.__dict__[self._name] = functools.wraps(self.work.__get__(api))(call)
        return bound


class _Action(operation[P, T]):
    def __init__(self, work: Callable[Concatenate[Any, P], Work[T]], name: str, count: Callable[[T], int]):
        super().__init__(work)
        self._action, self._count = name, count

    def _work_for(self, api: Api[Any]) -> Callable[Concatenate[Any, P], Work[T]]:
        return self._recorded if api.runner.database.actor else self.work

    def _recorded(self, api: Api[Any], /, *args: P.args, **kwargs: P.kwargs) -> Steps[T]:
        work = self.work(api, *args, **kwargs)
        arguments = inspect.signature(self.work).bind(api, *args, **kwargs).arguments
        return recorded(work, api.runner.database.actor, self._action, arguments, self._count)


def action(
    name: str, count: Callable[[Any], int] = lambda result: 1
) -> Callable[[Callable[Concatenate[Any, P], Work[T]]], operation[P, T]]:
    """An `operation` that changes something. The console's and the CLI's use of it is recorded.

    `count` says, from the result, how many things were changed.
    """
    return lambda work: _Action(work, name, count)
