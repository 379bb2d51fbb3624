"""Between a task's parameters and a job's payload."""

import contextlib
import functools
import inspect
import types
import typing
from collections.abc import Callable
from typing import Any

import msgspec

from pgconsole.db.values import from_json, to_json
from pgconsole.errors import InvalidInput

_EXAMPLES: dict[object, object] = {str: "", int: 0, float: 0.0, bool: False, list: [], dict: {}}
_AS_IN_JSON = (*_EXAMPLES, None, type(None), Any, object)

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Parameters:
    def __init__(self, task: str, function: Callable[..., Any]) -> None:
        self._task, self._function = task, function
        every = inspect.signature(function).parameters.values()
        if any(p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in every):
            raise InvalidInput(f"every parameter of task {task} needs a name, to be a key of the payload")
        self._named = {p.name: p for p in every if p.kind is not p.VAR_KEYWORD}
        self._takes_any = len(self._named) < len(every)
        self._positional = [p.name for p in every if p.kind is p.POSITIONAL_OR_KEYWORD]
        self._required = {p.name for p in self._named.values() if p.default is p.empty}

    def payload(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The payload for a call, refused now if the task would refuse it later."""
        payload = dict(zip(self._positional, args, strict=False), **kwargs) if args else kwargs
        if len(payload) < len(args) + len(kwargs):
            raise InvalidInput(f"too many arguments for task {self._task}")
        if not self._takes_any and not payload.keys() <= self._named.keys():
            unknown = min(payload.keys() - self._named.keys())
            hint = "; a job's options go in .options()" if unknown in ("conn", "delay", "queue") else ""
            raise InvalidInput(f"task {self._task} has no parameter {unknown!r}{hint}")
        if not self._required <= payload.keys():
            raise InvalidInput(f"task {self._task} needs {min(self._required - payload.keys())!r}")
        return payload

    def arguments(self, payload: str) -> dict[str, Any]:
        """Keyword arguments, with a datetime, UUID, dataclass and so on restored from its JSON form."""
        arguments: dict[str, Any] = from_json(payload, "the payload")
        # From the text, since a Decimal would lose digits on its way through a float.
        written = _members(payload) if self._restored else {}
        for name, hint in self._restored:
            if arguments.get(name) is not None:
                try:
                    arguments[name] = msgspec.json.decode(written[name], type=hint)
                except msgspec.ValidationError as error:
                    raise InvalidInput(f"{name} in the payload does not fit the task: {error}") from None
        return arguments

    def example(self) -> dict[str, Any]:
        """A payload to start from in a form."""
        example = {}
        for name, parameter in self._named.items():
            hint = self._hints.get(name)
            example[name] = _EXAMPLES.get(typing.get_origin(hint) or hint)
            if parameter.default is not parameter.empty:
                with contextlib.suppress(InvalidInput):
                    example[name] = from_json(to_json(parameter.default, name), name)
        return example

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        """Resolved late, and one by one: a name may be defined further down, or only for type checkers."""
        hints: dict[str, Any] = {}
        scope = getattr(inspect.unwrap(self._function), "__globals__", {})
        for name, parameter in self._named.items():
            if parameter.annotation is not parameter.empty:
                holder = types.SimpleNamespace(__annotations__={name: parameter.annotation})
                with contextlib.suppress(NameError, TypeError, AttributeError):
                    hints |= typing.get_type_hints(holder, scope)
        return hints

    @functools.cached_property
    def _restored(self) -> list[tuple[str, Any]]:
        return [(name, hint) for name, hint in self._hints.items() if _needs_restoring(hint)]


def _needs_restoring(hint: Any) -> bool:
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if hint in _AS_IN_JSON or typing.is_typeddict(hint) or origin is typing.Literal:
        return False
    plain_container = origin in (list, typing.Union, types.UnionType) or (
        origin is dict and inner[:1] == (str,)
    )
    if plain_container and not any(map(_needs_restoring, inner)):
        return False
    try:
        return not isinstance(msgspec.inspect.type_info(hint), msgspec.inspect.CustomType)
    except (TypeError, NameError):
        return False
