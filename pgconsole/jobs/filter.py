"""Which jobs are meant: as a value, and as the text that people type."""

import dataclasses
import difflib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from pgconsole.db.values import from_json, pretty_json, to_json
from pgconsole.errors import InvalidInput
from pgconsole.units import parse_duration, to_seconds

STATES = ("scheduled", "ready", "running", "succeeded", "failed", "cancelled")
FILTER_STATES = (*STATES, "retrying", "failing")
LARGEST_ID = 2**63 - 1

_KEYS = (
    "state", "queue", "task", "error", "error_type", "worker", "unique_key", "older", "newer", "max_id", "text",
    "id", "payload",
)  # fmt: skip
_ALIASES = {"is": "state", "status": "state", "type": "error_type", "ids": "id", "key": "unique_key"}
_KEY = re.compile(r"([a-zA-Z_]+)[:=]")
_WORD = re.compile(r"'([^']*)'(?!\S)|\S*")
_IDS = re.compile(r"#?[0-9]+(?:,#?[0-9]+)*,?")


@dataclass(frozen=True, slots=True, kw_only=True)
class JobFilter:
    """A job matches when it meets every field that is given."""

    state: str | None = None
    """One or several, as in `failed,cancelled`. `retrying` waits after an error; `failing` is that or failed."""
    queue: str | None = None
    task: str | None = None
    error: str | None = None
    """Text in the last error, in any case."""
    error_type: str | None = None
    payload: dict[str, Any] | None = None
    """JSON that the payload contains."""
    worker: int | str | None = None
    """The worker of the latest attempt: its id, or `host:pid`."""
    unique_key: str | None = None
    older: float | None = None
    """Created more than this many seconds ago."""
    newer: float | None = None
    max_id: int | None = None
    text: str | None = None
    """Text in the queue, task, last error or payload, in any case."""
    ids: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        for state in () if self.state is None else self.state.split(","):
            if state not in FILTER_STATES:
                raise InvalidInput(f"there is no job state {state!r}; {_suggest(state, FILTER_STATES)}")
        if self.payload is not None and not isinstance(self.payload, dict):
            raise InvalidInput('a payload filter is a JSON object such as {"to": "a@example.com"}')
        for age in ("older", "newer"):
            if getattr(self, age) is not None:
                object.__setattr__(self, age, to_seconds(getattr(self, age), age))
        if self.ids is not None:
            object.__setattr__(self, "ids", tuple(map(check_id, self.ids)))

    def __bool__(self) -> bool:
        """False for the filter that matches every job."""
        return bool(self._given())

    def __hash__(self) -> int:
        return hash((self.state, self.queue, self.task, self.error_type, self.ids))

    def __str__(self) -> str:
        return " ".join(_term(name, value) for name, value in self._given().items())

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `state:failed queue:mail error:"timed out" {"to": "a"}`.

        A bare state is that state, a number is an id, and other words are text to look for.
        """
        fields: dict[str, Any] = {}
        for key, value in _terms(text):
            name, value = _field(key, value)
            if name not in fields:
                fields[name] = value
            elif name in ("state", "text"):
                fields[name] += ("," if name == "state" else " ") + value
            elif name == "ids":
                fields[name] += value
            else:
                raise InvalidInput(f"the filter gives {name} twice")
        return cls(**fields)

    def for_retry(self, *, editing: bool = False, running: bool = False) -> Self:
        """What a retry takes. Without states or ids, that leaves out jobs that were delayed or cancelled on purpose."""
        return self._in_states("failing" + (",ready" if editing else "") + (",running" if running else ""))

    def for_cancel(self) -> Self:
        """What a cancellation takes."""
        return self._in_states("scheduled,ready,running")

    def _in_states(self, states: str) -> Self:
        return dataclasses.replace(self, state=states) if self.state is None and self.ids is None else self

    def to_json(self) -> str:
        """As the SQL functions take it."""
        return to_json(self._given(), "the filter")

    def _given(self) -> dict[str, Any]:
        return {name: value for name in self.__slots__ if (value := getattr(self, name)) is not None}


def as_filter(filter: JobFilter | str | None) -> JobFilter:
    return filter if isinstance(filter, JobFilter) else JobFilter.parse(filter or "")


def check_id(value: object, what: str = "job") -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not 0 <= value <= LARGEST_ID:
        raise InvalidInput(f"a {what} id is a whole number from 1 to 2^63 - 1, not {value!r}")
    return value


def _suggest(word: str, choices: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, choices, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(choices)}"


def _terms(text: str) -> Iterator[tuple[str, Any]]:
    rest = text.strip()
    while rest:
        key = ""
        if named := _KEY.match(rest):
            written = named[1].lower()
            if _ALIASES.get(written, written) in _KEYS:
                key, rest = _ALIASES.get(written, written), rest[named.end() :].lstrip()
                if not rest:
                    raise InvalidInput(f"the filter's {written}: needs a value")
            elif difflib.get_close_matches(written, _KEYS, cutoff=0.8):
                raise InvalidInput(f"jobs cannot be filtered by {written}; {_suggest(written, _KEYS)}")
        if rest[0] == '"' or (rest[0] == "{" and key in ("", "payload")):
            try:
                end = json.JSONDecoder().raw_decode(rest)[1]
            except (ValueError, RecursionError):
                end = len(rest)  # Reading it all names the fault.
            name = "the filter's quoted text" if rest[0] == '"' else "the filter's payload"
            value = from_json(rest[:end], name, exact=True)
            key = key or ("text" if rest[0] == '"' else "payload")
        else:
            word = _WORD.match(rest)
            assert word
            value, end = word[0] if word[1] is None else word[1], word.end()
            key = key or _key_of_bare(word[0])
        yield key, value
        rest = rest[end:].lstrip()


def _key_of_bare(word: str) -> str:
    if _IDS.fullmatch(word):
        return "id"
    return "state" if set(word.lower().split(",")) <= set(FILTER_STATES) else "text"


def _field(key: str, value: Any) -> tuple[str, Any]:
    if key == "id":
        if value and not _IDS.fullmatch(value):
            raise InvalidInput(f"id: takes numbers such as 12,15, not {value!r}")
        return "ids", tuple(int(number[:30]) for number in re.findall(r"[0-9]+", value))
    if key in ("max_id", "worker") and re.fullmatch(r"[0-9]{1,19}", value):
        return key, int(value)
    if key == "max_id":
        raise InvalidInput(f"max_id: takes a number, not {value!r}")
    if key in ("older", "newer"):
        return key, parse_duration(value)
    return key, value.lower() if key == "state" else value


def _term(name: str, value: Any) -> str:
    if name == "payload":
        return pretty_json(value, one_line=True)
    if name == "ids":
        return "id:" + (",".join(map(str, value)) or '""')
    if name in ("older", "newer"):
        whole = (f"{value // size:.0f}{unit}" for size, unit in _UNITS if value and not value % size)
        return f"{name}:" + next(whole, f"{value:f}".rstrip("0").rstrip(".") + "s")
    text = str(value)
    plain = re.fullmatch(r"""[^\s"'{]\S*""", text) and text.isprintable()
    if name == "text" and plain and not _KEY.match(text) and _key_of_bare(text) == "text":
        return text
    return f"{name}:{text if plain else pretty_json(text)}"


_UNITS = ((86400, "d"), (3600, "h"), (60, "m"))
