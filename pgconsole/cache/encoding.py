"""Checks keys and values before they leave, so that a bad one cannot sink the calls it would be merged with."""

import itertools
from collections.abc import Iterable
from typing import Any, TypeAlias

from pgconsole import units
from pgconsole.db.values import from_json, to_json
from pgconsole.errors import InvalidInput

LONGEST_KEY = 1024
LARGEST_VALUE = 16 * 1024 * 1024
DEEPEST_VALUE = 200
MOST_KEYS = 1_000_000
LARGEST_CALL = 256 * 1024 * 1024

EncodedValue: TypeAlias = tuple[str | None, bytes | None]
"""JSON text, or bytes."""

_SCALARS = frozenset({str, int, float, bool, type(None)})


def checked_key(key: str) -> str:
    # Up to four bytes a character; NUL and surrogates are not printable.
    if type(key) is str and 0 < len(key) <= LONGEST_KEY // 4 and key.isprintable():
        return key
    if not isinstance(key, str):
        raise InvalidInput(f"a cache key is text, not {type(key).__name__}")
    try:
        encoded = key.encode()
    except UnicodeEncodeError:
        raise InvalidInput("a cache key cannot hold a lone surrogate") from None
    if not 0 < len(encoded) <= LONGEST_KEY:
        raise InvalidInput(f"a cache key is 1 to 1,024 bytes long, not {len(encoded):,}; hash a long one")
    if 0 in encoded:
        raise InvalidInput("a cache key cannot hold a NUL character")
    return encoded.decode()  # Plain text, whichever subclass came in.


def checked_keys(keys: Iterable[str]) -> list[str]:
    if isinstance(keys, str):
        raise InvalidInput("keys must be a list of keys, not one key")
    checked = list(map(checked_key, itertools.islice(keys, MOST_KEYS + 1)))
    if len(checked) > MOST_KEYS:
        raise InvalidInput(f"one call takes {MOST_KEYS:,} keys at most")
    return checked


def checked_ttl(ttl: units.Duration | None) -> float | None:
    return None if ttl is None else float(units.to_seconds(ttl, "ttl"))


def checked_amount(amount: int) -> int:
    if type(amount) is not int or not -(2**63) <= amount < 2**63:
        raise InvalidInput(f"a counter goes up or down by a 64-bit integer, not {amount!r}")
    return amount


def encode(value: object) -> EncodedValue:
    """Refuses what would come back as something else, such as a tuple, a date or a dict with numbers for keys."""
    if type(value) is bytes:
        _check_size(len(value))
        return None, value
    text = to_json(value, "the value")
    _check_size(len(text) if text.isascii() else len(text.encode()))
    if type(value) not in _SCALARS:
        _check_types(value)
    return text, None


def _check_size(size: int) -> None:
    if size > LARGEST_VALUE:
        raise InvalidInput(f"the value is larger than the limit of {units.size(LARGEST_VALUE)}")


def _check_types(value: object) -> None:
    level: list[Any] = [value]
    for _ in range(DEEPEST_VALUE):
        inner: list[object] = []
        for container in level:
            if type(container) is dict:
                for name in container:
                    if type(name) is not str:
                        raise _would_change(f"a dict key of type {type(name).__name__}")
                inner += container.values()
            elif type(container) is list:
                inner += container
            else:
                raise _would_change(f"a value of type {type(container).__name__}")
        level = [item for item in inner if type(item) not in _SCALARS]
        if not level:
            return
    raise InvalidInput(f"the value is nested more than {DEEPEST_VALUE} levels deep")


def _would_change(what: str) -> InvalidInput:
    return InvalidInput(
        f"{what} would not come back from the cache as it went in; "
        "store bytes, or dicts with str keys, lists, str, int, float, bool and None"
    )


def from_typed(text: str) -> Any:
    """A value as a person types it: JSON, or else plain text that does not look like an attempt at JSON."""
    try:
        return from_json(text, "the value")
    except InvalidInput:
        if text.lstrip().startswith(("{", "[", '"')):
            raise
        return text
