"""A search with its options, and the lists of searches that can be replayed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from pgconsole import units
from pgconsole.db.values import pretty_json
from pgconsole.errors import InvalidInput
from pgconsole.search.options import parse_filter
from pgconsole.search.results import Sample
from pgconsole.tui.dialogs import Field, Form, Values
from pgconsole.tui.table import Column
from pgconsole.tui.text import Line, Span, clock, muted

_SWITCHES = ("prefix", "substring", "correct")


@dataclass(frozen=True, slots=True)
class Question:
    index: str
    text: str
    filter: str = ""
    """JSON."""
    prefix: bool = False
    substring: bool = False
    correct: bool = True

    @classmethod
    def of(cls, sample: Sample) -> Self:
        wanted = pretty_json(sample.filter, one_line=True) if sample.filter else ""
        return cls(sample.index, sample.text, wanted, sample.prefix, sample.substring)

    @property
    def switches(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SWITCHES}

    @property
    def arguments(self) -> dict[str, Any]:
        """For `query`, `explain` and `why`."""
        return {"index": self.index, "text": self.text, "filter": parse_filter(self.filter), **self.switches}

    def remarks(self) -> Line:
        """The options that are not at their default."""
        options = (
            self.filter,
            self.prefix and "prefix",
            self.substring and "substring",
            not self.correct and "as typed",
        )
        return [muted(f"  {option}") for option in options if option]

    def line(self) -> Line:
        return [self.text, self.remarks()]

    def form(self, indexes: Sequence[str]) -> "Form[Question]":
        async def read(values: Values) -> Question:
            parse_filter(values["filter"])
            if unclear := next((name for name in _SWITCHES if values[name] not in ("yes", "no")), None):
                raise InvalidInput(f"{unclear} is yes or no")
            switches = (values[name] == "yes" for name in _SWITCHES)
            return Question(values["index"].strip(), self.text, values["filter"].strip(), *switches)

        fields = [
            Field("index", self.index, choices=indexes),
            Field("filter", self.filter, '{"status": "published"}'),
            *(
                Field(name, "yes" if on else "no", choices=("yes", "no"))
                for name, on in self.switches.items()
            ),
        ]
        intro = [
            muted("prefix: complete the last word even if it is a word already"),
            muted("substring: find the text anywhere, also inside words"),
            muted("correct: replace typos with the index's own words"),
        ]
        return Form("Search options", fields, "Search", read, intro=intro)


@dataclass(frozen=True, slots=True)
class Asked:
    question: Question
    scored: int
    exact: bool
    seconds: float


HISTORY_COLUMNS: list[Column[Asked]] = [
    Column("query", lambda asked: asked.question.line(), grow=True),
    Column("index", lambda asked: asked.question.index, drop=1),
    Column("matches", lambda asked: units.count(asked.scored) + ("" if asked.exact else "+"), right=True),
    Column("took", lambda asked: units.duration(asked.seconds), right=True),
]
SAMPLE_COLUMNS: list[Column[Sample]] = [
    Column("query", lambda sample: Question.of(sample).line(), grow=True),
    Column("index", lambda sample: sample.index, drop=1),
    Column("was", lambda sample: Span(sample.reason, "warn" if sample.reason == "slow" else "plain")),
    Column("times", lambda sample: units.count(sample.times), right=True),
    Column("took", lambda sample: units.duration(sample.seconds), right=True),
    Column("last", lambda sample: muted(clock(sample.at)), right=True),
]
