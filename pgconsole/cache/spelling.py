"""Text that identifies a function or a value, and is the same in every process."""

import contextlib
import dataclasses
import datetime
import decimal
import enum
import inspect
import pathlib
import uuid
from collections.abc import Callable

from pgconsole.errors import InvalidInput

# Types whose repr says everything about the value, and says the same in every process.
_PLAIN = (
    *(type(None), bool, int, float, str, bytes, decimal.Decimal, uuid.UUID, pathlib.PurePath),
    *(datetime.date, datetime.time, datetime.timedelta, enum.Enum),
)


def name_of(function: Callable[..., object]) -> str:
    module = function.__module__
    if module in ("__main__", "__mp_main__"):  # Every script is called that.
        module = pathlib.Path(inspect.getfile(inspect.unwrap(function))).stem
    return f"{module}.{function.__qualname__}"


class Captured:
    """What a closure was made with, which tells it from the others that its factory or decorator makes."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.constants: list[str] = []
        """Plain values and functions."""
        self.data: list[str] = []
        """Containers, as they are now."""
        self.objects: list[object] = []
        """Whatever has no spelling."""
        self._seen = {function}
        self._add_cells(function)

    def _add_cells(self, function: Callable[..., object]) -> None:
        for cell in getattr(inspect.unwrap(function), "__closure__", None) or ():
            with contextlib.suppress(ValueError):  # A name that is not bound yet, such as the function's own.
                self._add(cell.cell_contents)

    def _add(self, value: object) -> None:
        if isinstance(value, _PLAIN):
            self.constants.append(spell(value))
        elif inspect.isclass(value):
            self.constants.append(value.__qualname__)
        elif inspect.isfunction(value):
            if value not in self._seen:
                self._seen.add(value)
                line = value.__code__.co_firstlineno if value.__name__ == "<lambda>" else ""
                self.constants.append(f"{name_of(value)}{line}")
                self._add_cells(value)
        else:
            try:
                self.data.append(spell(value))
            except (InvalidInput, RecursionError):
                self.objects.append(value)


def spell(value: object) -> str:
    """Text that differs for different values, and for equal values of different types."""
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, list):
        return f"[{','.join(map(spell, value))}]"
    if isinstance(value, tuple):
        return f"({','.join(map(spell, value))})"
    if isinstance(value, set | frozenset):
        return f"set({','.join(sorted(map(spell, value)))})"
    if isinstance(value, dict):
        return f"{{{','.join(sorted(f'{spell(name)}:{spell(item)}' for name, item in value.items()))}}}"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
        return type(value).__qualname__ + spell(fields)
    raise InvalidInput(
        f"an argument of type {type(value).__name__} cannot be part of a cache key; "
        "give memoize a key= function that returns what identifies the call"
    )
