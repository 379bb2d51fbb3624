"""Turns a function's arguments into a cache key, and the function into one that asks the cache first."""

import functools
import hashlib
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeAlias, TypeVar, cast

from pgconsole.cache.spelling import Captured, name_of, spell
from pgconsole.errors import InvalidInput

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

Firsts: TypeAlias = dict[str, tuple[str, list[object]]]
"""By name, the key prefix and the captured objects of the first function that a client memoized."""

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
    firsts: Firsts,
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
    if getattr(function, "__name__", "<lambda>") == "<lambda>":
        raise InvalidInput("a memoized function is known by its name; define it with def")
    name, captured = name_of(function), Captured(function)
    # Functions that share a namespace still keep apart.
    prefix = f"{namespace}:{name}:" if namespace else f"{name}:"
    if made_with := captured.constants + ([] if identify else captured.data):
        prefix += _digest(spell(made_with))[:16] + ":"
    if not (identify or namespace):
        _refuse_a_twin(name, prefix, captured.objects, firsts)
    signature = inspect.signature(function)

    def key(*args: P.args, **kwargs: P.kwargs) -> str:
        if identify:
            text = spell(identify(*args, **kwargs))
        else:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            text = ",".join(map(spell, bound.arguments.values()))
        if len(text) > _LONGEST_READABLE:
            text = "#" + _digest(text)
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


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _refuse_a_twin(name: str, prefix: str, objects: list[object], firsts: Firsts) -> None:
    """Two closures that differ only in objects with no spelling would answer for each other."""
    first_prefix, first_objects = firsts.setdefault(name, (prefix, objects))
    if prefix == first_prefix and list(map(id, objects)) != list(map(id, first_objects)):
        raise InvalidInput(
            f"{name} was memoized before with other objects, and both would share one set of keys; "
            "give memoize a key= or a namespace="
        )
