"""How values travel between Python and PostgreSQL."""

import math
import re
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Loader
from psycopg.pq import Format

from pgconsole.errors import InvalidInput

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(float_hook=float).decode
# After an even run of backslashes, so that a literal "\\u0000" passes.
_ESCAPED_NUL = re.compile(r"(?<!\\)(?:\\\\)*\\u0000")
_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)


def to_json(value: object, name: str) -> str:
    """JSON text that `jsonb` accepts, for the argument called `name`."""
    try:
        text = _encode(value).decode()
    except (TypeError, ValueError, RecursionError, msgspec.EncodeError) as error:
        raise InvalidInput(f"{name} cannot be stored as JSON: {error}") from None
    if "\\u0000" in text and _ESCAPED_NUL.search(text):
        raise InvalidInput(f"{name} holds a NUL character, which PostgreSQL cannot store")
    # The encoder writes NaN and infinity as null.
    if "null" in text and _holds_non_finite(msgspec.to_builtins(value)):
        raise InvalidInput(f"{name} holds NaN or infinity, which JSON cannot express")
    return text


def _holds_non_finite(value: object) -> bool:
    if isinstance(value, float):
        return not math.isfinite(value)
    if isinstance(value, dict):
        return any(map(_holds_non_finite, value.values()))
    return isinstance(value, list | tuple) and any(map(_holds_non_finite, value))


def from_json(text: str | Buffer, name: str) -> Any:
    try:
        return _decode(text)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        cause = str(error).removeprefix("JSON is malformed: ")
        raise InvalidInput(f"{name} is not valid JSON: {cause}") from None


def pretty_json(value: object, *, one_line: bool = False) -> str:
    return msgspec.json.format(_encode(value), indent=0 if one_line else 2).decode()


class _JsonLoader(Loader):
    format = Format.BINARY

    def load(self, data: Buffer) -> Any:
        return from_json(data, "stored JSON")


class _JsonbLoader(Loader):
    format = Format.BINARY

    def load(self, data: Buffer) -> Any:
        return from_json(data[1:], "stored JSON")  # The first byte is the format's version.


class _TimestampLoader(Loader):
    """Gives UTC, and the nearest datetime for what Python has no room for, such as `infinity`."""

    format = Format.BINARY

    def load(self, data: Buffer) -> datetime:
        microseconds = int.from_bytes(data, signed=True)
        try:
            return _EPOCH + timedelta(microseconds=microseconds)
        except OverflowError:
            return (datetime.max if microseconds > 0 else datetime.min).replace(tzinfo=UTC)


class _RawTextLoader(Loader):
    format = Format.BINARY

    def load(self, data: Buffer) -> str:
        return str(data, "utf-8", "replace")


class _RawJsonLoader(_RawTextLoader):
    def load(self, data: Buffer) -> Any:
        return from_json(super().load(data).removeprefix("\x01"), "stored JSON")


def read_unchecked_text(adapters: AdaptersMap) -> None:
    for name in ("text", "varchar", "bpchar", "name"):
        adapters.register_loader(name, _RawTextLoader)
    for name in ("json", "jsonb"):
        adapters.register_loader(name, _RawJsonLoader)


def register_loaders(adapters: AdaptersMap) -> AdaptersMap:
    adapters.register_loader("json", _JsonLoader)
    adapters.register_loader("jsonb", _JsonbLoader)
    adapters.register_loader("timestamptz", _TimestampLoader)
    return adapters


ADAPTERS = register_loaders(AdaptersMap(psycopg.adapters))
