"""Turns a function's arguments into a cache key, and the function into one that asks the cache first."""

import contextlib
import dataclasses
import datetime
import decimal
import enum
import functools
import hashlib
import inspect
import pathlib
import uuid
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, cast

from pgconsole.errors import InvalidInput

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

# Types whose repr says everything about the value, and says the same in every process.
_PLAIN = (
    *(type(None), bool, int, float, str, bytes, decimal.Decimal, uuid.UUID, pathlib.PurePath),
    *(datetime.date, datetime.time, datetime.timedelta, enum.Enum),
)
_LONGEST_READABLE = 150


class Memoized(Protocol[P, T_co]):
    """With an `AsyncClient`, `invalidate` and `invalidate_all` are awaited."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T_co: ...
    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., T_co]: ...
    def key(self, *args: P.args, **kwargs: P.kwargs) -> str: ...
    def invalidate(self, *args: P.args, **kwargs: P.kwargs) -> Any: ...
    def invalidate_all(self) -> Any: ...


def memoized(
    function: Callable[P, T],
    *,
    namespace: str | None,
    identify: Callable[..., object] | None,
    get_or_set: Callable[[str, Callable[[], T]], Any],
    delete: Callable[[str], Any],
    delete_prefix: Callable[[str], Any],
) -> Memoized[P, T]:
    awaited = inspect.iscoroutinefunction(function)
    if awaited != inspect.iscoroutinefunction(delete):
        kind, client = ("an async", "an AsyncClient") if awaited else ("a plain", "a Client")
        raise InvalidInput(f"{function.__qualname__} is {kind} function; memoize it with {client}")
    if inspect.ismethod(function) and not (identify or namespace):
        raise InvalidInput(
            f"every object's {function.__name__} would share one set of keys; give memoize a key= or a namespace="
        )
    # Functions that share a namespace still keep apart.
    prefix = f"{namespace}:{_name(function)}:" if namespace else f"{_name(function)}:"
    prefix += _captured(function)
    signature = inspect.signature(function)

    def key(*args: P.args, **kwargs: P.kwargs) -> str:
        if identify:
            text = _spell(identify(*args, **kwargs))
        else:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            text = ",".join(map(_spell, bound.arguments.values()))
        if len(text) > _LONGEST_READABLE:
            text = "#" + hashlib.sha256(text.encode()).hexdigest()
        return prefix + text

    def blocking(*args: P.args, **kwargs: P.kwargs) -> Any:
        return get_or_set(key(*args, **kwargs), lambda: function(*args, **kwargs))

    async def awaiting(*args: P.args, **kwargs: P.kwargs) -> Any:
        return await blocking(*args, **kwargs)

    wrapper: Any = functools.wraps(function)(awaiting if awaited else blocking)
    wrapper.key = key
    wrapper.invalidate = lambda *args, **kwargs: delete(key(*args, **kwargs))
    wrapper.invalidate_all = lambda: delete_prefix(prefix)
    return cast("Memoized[P, T]", wrapper)


def _name(function: Callable[..., object]) -> str:
    if getattr(function, "__name__", "<lambda>") == "<lambda>":
        raise InvalidInput("a memoized function is known by its name; define it with def")
    module = function.__module__
    if module in ("__main__", "__mp_main__"):  # Every script is called that.
        module = pathlib.Path(inspect.getfile(inspect.unwrap(function))).stem
    return f"{module}.{function.__qualname__}"


def _captured(function: Callable[..., object]) -> str:
    """Tells apart the closures that one factory makes, by the plain values that they were made with."""
    values = []
    for cell in getattr(inspect.unwrap(function), "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # A name that is not bound yet, such as the function's own.
            if isinstance(cell.cell_contents, _PLAIN):
                values.append(cell.cell_contents)
    return hashlib.sha256(_spell(values).encode()).hexdigest()[:16] + ":" if values else ""


def _spell(value: object) -> str:
    """Text that differs for different values, and for equal values of different types."""
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, list):
        return f"[{','.join(map(_spell, value))}]"
    if isinstance(value, tuple):
        return f"({','.join(map(_spell, value))})"
    if isinstance(value, set | frozenset):
        return f"set({','.join(sorted(map(_spell, value)))})"
    if isinstance(value, dict):
        return f"{{{','.join(sorted(f'{_spell(name)}:{_spell(item)}' for name, item in value.items()))}}}"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
        return type(value).__qualname__ + _spell(fields)
    raise InvalidInput(
        f"an argument of type {type(value).__name__} cannot be part of a cache key; "
        "give memoize a key= function that returns what identifies the call"
    )
