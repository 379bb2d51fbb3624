"""Search results as lines of text, for the console and the command line alike."""

import re
from collections.abc import Sequence

from pgconsole import printable, units
from pgconsole.search.results import Hit, Index, Part, Results, Term, Why
from pgconsole.tui.plan_text import bar, milliseconds
from pgconsole.tui.text import Line, Span, fit, muted, spans, strong, width_of

_WIDEST_WORD = 24
_PREVIEW = 160


def summary(results: Results) -> Line:
    time = milliseconds(results.seconds * 1000)
    if results.exact:
        return [strong(units.plural(results.scored, "match", "matches")), muted(" in "), time]
    return [strong(f"{results.scored:,} scored"), muted(" in "), time, Span(", approximate", "warn")]


def title(hit: Hit) -> str:
    return str(hit.fields.get("title") or "")


def snippet(hit: Hit, *, lead: int | None = None) -> Line:
    """With its matches marked. `lead` is how many characters to keep before the first, for a narrow place."""
    others = [
        value for name, value in hit.fields.items() if name not in ("id", "title") and isinstance(value, str)
    ]
    if hit.field == "title" and others:  # The title is on show already.
        return muted(printable.line(" ".join(max(others, key=len)[:1000].split()), _PREVIEW))
    text, at = hit.snippet, 0
    if lead is not None and hit.spans and hit.spans[0][0] > lead:
        at = text.find(" ", hit.spans[0][0] - lead, hit.spans[0][0]) + 1 or hit.spans[0][0]
    parts = [muted("…" if at else "")]
    for start, stop in hit.spans:
        parts += [Span(text[at:start]), Span(text[start:stop], "match")]
        at = stop
    return [Span(re.sub(r"\s+", " ", part.text), part.tone) for part in (*parts, Span(text[at:]))]


def understood(results: Results) -> list[Line]:
    """How each word was read, then what the engine has to say about the query."""
    terms = [["   " if position else "", _term(term)] for position, term in enumerate(results.terms)]
    return [terms, *notes(results)]


def notes(results: Results) -> list[Line]:
    return [Span(f"! {' · '.join(results.notes)}", "warn")] if results.notes else []


def _term(term: Term) -> Line:
    if term.kind in ("stop", "unknown"):
        return muted(f"{term.word} ({'stop word' if term.kind == 'stop' else 'in no document'})")
    looked_up = term.matched or term.lexemes
    shown = ", ".join(looked_up[:3]) + (f" +{len(looked_up) - 3}" if len(looked_up) > 3 else "")
    kind = "" if term.kind == "word" else f"{term.kind}, "
    return [
        strong(term.word),
        [muted(" → "), shown] if shown and shown != term.word else "",
        muted(f" ({kind}{units.count(term.documents)} {'doc' if term.documents == 1 else 'docs'})"),
    ]


def breakdown(parts: Sequence[Part]) -> list[Line]:
    """Each word's share of a score. A full bar is the most that the query's rarest word can add."""
    scored = [part for part in parts if part.weight]
    most = max((part.weight for part in scored), default=1)
    width = min(max((width_of(spans(part.word)) for part in scored), default=0), _WIDEST_WORD)

    def line(part: Part) -> Line:
        word = fit(spans(part.word), width)
        if not part.score:
            return [word, muted(f"{'–':>7} {'':8} absent; could add up to {part.weight:.2f}")]
        cause = f" frequency {part.frequency:g}, in {units.plural(part.documents, 'document')}"
        return [word, f"{part.score:7.2f} ", Span(bar(min(part.score / most, 1), 8), "accent"), muted(cause)]

    return [line(part) for part in scored]


def verdict(why: Why) -> list[Line]:
    found = why.verdict == "ranked"
    score = muted("" if why.score is None else f"  score {why.score:.2f}")
    parts = breakdown(why.parts)
    return [
        [Span(f"{'✓' if found else '✗'} {why}", "good" if found else "warn"), score],
        *([""] if parts else []),
        *parts,
    ]


def searched_fields(index: Index) -> str:
    """`title×2, all other text`."""
    heaviest_first = sorted(index.fields.items(), key=lambda field: (-field[1], field[0] == "*"))
    rest = "all other text" if len(index.fields) > 1 else "all text"
    return ", ".join(
        (rest if name == "*" else name) + ("" if weight == 1 else f"×{weight:g}")
        for name, weight in heaviest_first
    )
