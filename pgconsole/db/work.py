"""What an operation asks for, written without doing it, so that sync and async callers share it.

An operation returns one step, or is a generator that takes several: `row = yield from Statement(...)`.
A step's failure is raised inside the generator.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

T = TypeVar("T")
Row: TypeAlias = tuple[Any, ...]
Progress: TypeAlias = Callable[[int, int | None], bool]
"""Told after each batch how many are done, of how many. It returns False to stop."""


class Step(Generic[T]):
    __slots__ = ()

    def __iter__(self) -> "Steps[T]":
        result: T = yield self
        return result


Steps: TypeAlias = Generator[Step[Any], Any, T]
Work: TypeAlias = Step[T] | Steps[T]


@dataclass(slots=True)
class Statement(Step[T]):
    """One round trip. Parameters are `$1::type`, always cast; results arrive in binary form."""

    sql: str
    params: Sequence[Any]
    decode: Callable[[list[Row]], T]
    conn: object = None
    """The caller's own connection, whose transaction the statement joins."""
    settings: Mapping[str, str] | None = None
    """Server settings for this statement alone, such as `statement_timeout`. Not applied on `conn`."""
    prepare: bool = True
    """False for text that varies, or whose best plan depends on the parameters."""


@dataclass(slots=True)
class Merged(Step[T]):
    """One item of a many-item statement. Async calls that arrive while one is in flight share the next."""

    statement: Callable[[list[Any]], Statement[list[T]]]
    """Answers each item, in order. Calls are merged when this is the same callable."""
    item: Any
    """Already validated: a failure of the statement reaches every caller that shares it."""
    alone: Callable[[list[Any]], Statement[list[T]]] | None = None
    """For a write. Shared, it waits only briefly for a key that some transaction holds, since that would hold
    up the other items. If it gives up or is refused, it has changed nothing, and each item goes by this."""


@dataclass(slots=True)
class Pause(Step[None]):
    seconds: float


@dataclass(slots=True)
class Committed(Step[None]):
    """A batch has changed this many things, which stay changed if the rest fails. Only the audit log heeds it."""

    count: int


@dataclass(slots=True)
class Call(Step[T]):
    """Calls the user's function, and awaits its result where the client is async."""

    function: Callable[[], Any]


@dataclass(slots=True)
class Session(Step[T]):
    """Runs `work` on one connection. A transaction left open at the end is rolled back."""

    work: Work[T]
    throwaway: bool = False
    """Open a connection for this alone, and close it afterwards."""


def transaction(work: Work[T]) -> Session[T]:
    def steps() -> Steps[T]:
        yield Statement("BEGIN", (), nothing, prepare=False)
        result = yield from work
        yield Statement("COMMIT", (), nothing, prepare=False)
        return result

    return Session(steps())


def substituted(work: Work[T], substitute: Callable[[Step[Any]], Work[Any]]) -> Steps[T]:
    """The same work, with `substitute(step)` done in place of each of its steps."""
    steps = iter(work)
    try:
        step = next(steps)
        while True:
            try:
                result = yield from substitute(step)
            except BaseException as error:
                step = steps.throw(error)
            else:
                step = steps.send(result)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]


def drive(steps: Steps[T], run: Callable[[Step[Any]], Any]) -> T:
    """Take a generator to its end, with `run` doing each step."""
    try:
        step = next(steps)
        while True:
            try:
                result = run(step)
            except BaseException as error:
                step = steps.throw(error)
            else:
                step = steps.send(result)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]


def nothing(rows: list[Row]) -> None:
    return None


def scalar(rows: list[Row]) -> Any:
    return rows[0][0]


def column(rows: list[Row]) -> list[Any]:
    return [row[0] for row in rows]


def one(record: Callable[..., T]) -> Callable[[list[Row]], T]:
    """Decodes the only row as `record(*row)`."""
    return lambda rows: record(*rows[0])


def each(record: Callable[..., T]) -> Callable[[list[Row]], list[T]]:
    return lambda rows: [record(*row) for row in rows]
