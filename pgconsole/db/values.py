"""How values travel between Python and PostgreSQL."""

import math
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec
import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Loader
from psycopg.pq import Format

from pgconsole.errors import InvalidInput


class _ExactNumber(float):
    """A number with more digits than a float keeps. It is written back as it was read."""

    text: str


def _read_exactly(text: str) -> float:
    if repr(number := float(text)) == text or Decimal(repr(number)).as_tuple() == Decimal(text).as_tuple():
        return number
    exact = _ExactNumber(text)
    exact.text = text
    return exact


def _write_exactly(value: object) -> msgspec.Raw:
    if not isinstance(value, _ExactNumber):
        raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")
    return msgspec.Raw(value.text)


_encode = msgspec.json.Encoder(enc_hook=_write_exactly).encode
_decode_exactly = msgspec.json.Decoder(float_hook=_read_exactly).decode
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
    if "null" in text and _holds_non_finite(msgspec.to_builtins(value, enc_hook=str)):
        raise InvalidInput(f"{name} holds NaN or infinity, which JSON cannot express")
    return text


def _holds_non_finite(value: object) -> bool:
    if isinstance(value, float):
        return not math.isfinite(value)
    if isinstance(value, dict):
        return any(map(_holds_non_finite, value.values()))
    return isinstance(value, list | tuple) and any(map(_holds_non_finite, value))


def from_json(text: str | Buffer, name: str, *, exact: bool = False) -> Any:
    """With `exact`, numbers keep all their digits for `to_json`. That is slower."""
    try:
        return (_decode_exactly if exact else _decode)(text)
    except (msgspec.DecodeError, ValueError, ArithmeticError, RecursionError) as error:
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
