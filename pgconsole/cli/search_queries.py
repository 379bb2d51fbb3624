"""The `pgconsole search` commands that ask an index something."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pgconsole import units
from pgconsole.cli.common import (
    AsJson,
    Dsn,
    connect,
    group,
    print_json,
    say,
)
from pgconsole.cli.explain import Raw, print_lines

if TYPE_CHECKING:
    from pgconsole.tui.text import Line

app = group()

Index = Annotated[str, typer.Argument(help="The index's name.")]
Text = Annotated[str, typer.Argument(help='words "a phrase" this or that -not pre* *part*')]
Filter = Annotated[str | None, typer.Option(metavar="JSON", help="What a hit's fields must contain.")]
Limit = Annotated[int, typer.Option("--limit", "-n", help="Hits on the page.")]
Cursor = Annotated[str | None, typer.Option(help="The previous page's cursor.")]
Prefix = Annotated[
    bool, typer.Option("--prefix", help="Complete the last word even if it is a word already.")
]
Substring = Annotated[bool, typer.Option("--substring", help="Find the text anywhere, also inside words.")]
Correct = Annotated[bool, typer.Option(help="Correct typos from the index's own words.")]
Exhaustive = Annotated[bool, typer.Option("--exhaustive", help="Score every match, however many.")]
Timeout = Annotated[str | None, typer.Option(metavar="DURATION", help="Else the setting search_timeout.")]


def _question(
    filter: str | None, prefix: bool, substring: bool, correct: bool, timeout: str | None
) -> dict[str, Any]:
    from pgconsole.search.options import parse_filter

    return {
        "filter": parse_filter(filter),
        "prefix": prefix,
        "substring": substring,
        "correct": correct,
        "timeout": None if timeout is None else units.parse_duration(timeout),
    }


@app.command()
def query(
    index: Index,
    text: Text,
    limit: Limit = 10,
    filter: Filter = None,
    cursor: Cursor = None,
    prefix: Prefix = False,
    substring: Substring = False,
    correct: Correct = True,
    exhaustive: Exhaustive = False,
    timeout: Timeout = None,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Search an index. Put -- before a query that starts with a minus."""
    from pgconsole.tui import search_text
    from pgconsole.tui.text import Span, muted, strong, wrap

    question = _question(filter, prefix, substring, correct, timeout)
    with connect(dsn) as pg:
        results = pg.search.query(index, text, limit=limit, cursor=cursor, exhaustive=exhaustive, **question)

    def lines(width: int) -> Iterator["Line"]:
        yield search_text.summary(results)
        yield from search_text.notes(results)
        for hit in results.hits:
            yield ""
            yield [
                muted(f"{hit.score:6.2f}  "),
                Span(hit.id, "accent"),
                "  ",
                strong(search_text.title(hit)[:width]),
            ]
            yield from wrap([" " * 8, search_text.snippet(hit)], width)
        if results.cursor:
            yield from ("", muted(f"next page: --cursor {results.cursor}"))

    if as_json:
        print_json(results)
    else:
        print_lines(lines)


@app.command()
def explain(
    index: Index,
    text: Text,
    limit: Limit = 10,
    filter: Filter = None,
    cursor: Cursor = None,
    prefix: Prefix = False,
    substring: Substring = False,
    correct: Correct = True,
    exhaustive: Exhaustive = False,
    timeout: Timeout = None,
    sql: Annotated[bool, typer.Option("--sql", help="Print the statements instead of their plans.")] = False,
    raw: Raw = False,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Run a search, and show how it was read and the plan of each statement that it ran."""
    from pgconsole.tui import plan_text, search_text
    from pgconsole.tui.text import heading, wrap

    options = _question(filter, prefix, substring, correct, timeout)
    options |= {"limit": limit, "cursor": cursor, "exhaustive": exhaustive}
    with connect(dsn) as pg:
        plans = pg.search.explain(index, text, **options)
        if as_json or raw:
            print_json(plan_text.raw_of(plans) if raw else plans)
            return
        if sql:
            say(plan_text.sql_of(plans))
            return
        results = pg.search.query(index, text, **options)
    about = [[heading("query"), "  ", search_text.summary(results)], *search_text.understood(results), ""]
    print_lines(
        lambda width: [
            *(row for line in about for row in wrap(line, width)),
            *plan_text.titled_plans(plans, width),
        ]
    )


@app.command()
def why(
    index: Index,
    text: Text,
    id: Annotated[str, typer.Argument(help="The document's id.")],
    filter: Filter = None,
    prefix: Prefix = False,
    substring: Substring = False,
    correct: Correct = True,
    timeout: Timeout = None,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Say why a document ranks where it does, or is not found."""
    from pgconsole.tui.search_text import verdict

    with connect(dsn) as pg:
        answer = pg.search.why(index, text, id, **_question(filter, prefix, substring, correct, timeout))
    if as_json:
        print_json(answer)
    else:
        print_lines(lambda _: verdict(answer))
