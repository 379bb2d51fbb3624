"""What the search operations answer with."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypeAlias

from pgconsole.errors import InvalidInput
from pgconsole.plans.model import Plan

TermKind: TypeAlias = Literal[
    "word", "phrase", "corrected", "prefix", "substring", "excluded", "unknown", "stop"
]
Verdict: TypeAlias = Literal[
    "ranked",
    "not indexed",
    "filtered out",
    "excluded",
    "stemmed differently",
    "truncated",
    "no match",
    "empty query",
]


class BadDocument(InvalidInput):
    """One of the documents given to `add` was refused."""

    def __init__(self, position: int, reason: str) -> None:
        super().__init__(position, reason)
        self.position = position
        """Counted from 1."""
        self.reason = reason

    def __str__(self) -> str:
        return f"document {self.position}: {self.reason}"


@dataclass(frozen=True, slots=True)
class Index:
    name: str
    language: str
    fields: dict[str, float]
    """Each searched field's weight. `*` stands for every other field."""
    table: str | None
    """The table that it follows; None if it stores its own documents."""
    key: str | None
    filters: list[str]
    state: Literal["ready", "filling", "rebuilding"]
    documents: int | None
    """None for a role that may not use the index."""
    bytes: int | None
    problem: str | None


@dataclass(frozen=True, slots=True)
class Hit:
    id: str
    score: float
    snippet: str
    """Plain text from the document, never markup."""
    spans: list[tuple[int, int]]
    """`snippet[start:stop]` is a match."""
    field: str
    """Where the snippet comes from."""
    fields: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Term:
    """How one word of the query was understood."""

    word: str
    kind: TermKind
    lexemes: list[str]
    """The stems that were looked up."""
    matched: list[str]
    """The index's words that stood in for a typo, a prefix or a substring."""
    documents: int
    required: bool
    weight: float
    """The most that it can add to a score. Rare words weigh more."""


@dataclass(frozen=True, slots=True)
class Results:
    hits: list[Hit]
    corrected: str | None
    """The query as it was searched for, if a word was corrected."""
    exact: bool
    """Every match was scored."""
    cursor: str | None
    """Pass it back for the next page. None on the last."""
    scored: int
    """How many documents were scored: when `exact`, the number of matches."""
    seconds: float
    """Spent in the database."""
    terms: list[Term]
    parsed: str
    """What a hit must match, in tsquery notation."""
    notes: list[str]
    """What was dropped, corrected or cut short, in words."""


@dataclass(frozen=True, slots=True)
class Part:
    """What one term adds to a document's score."""

    word: str
    kind: TermKind
    documents: int
    weight: float
    frequency: float
    """Its occurrences in the document, each at its field's weight."""
    score: float


@dataclass(frozen=True, slots=True)
class Why:
    verdict: Verdict
    reason: str
    rank: int | None
    """Among all matches, from 1."""
    score: float | None
    parts: list[Part]

    def __str__(self) -> str:
        return self.reason if self.verdict == "ranked" else f"{self.verdict}: {self.reason}"


@dataclass(frozen=True, slots=True)
class Explained:
    """One of the statements that a search ran."""

    purpose: str
    plan: Plan


@dataclass(frozen=True, slots=True)
class Sample:
    """One of the application's searches that was slow or found nothing, with what it takes to repeat it."""

    index: str
    reason: Literal["slow", "empty"]
    text: str
    filter: dict[str, Any] | None
    prefix: bool
    substring: bool
    seconds: float
    times: int
    at: datetime
