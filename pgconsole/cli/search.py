"""`pgconsole search`."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pgconsole import units
from pgconsole.cli.common import (
    AsJson,
    Dsn,
    Yes,
    confirm,
    connect,
    group,
    print_json,
    print_table,
    progress_bar,
    report,
    say,
)
from pgconsole.cli.explain import Raw, print_lines
from pgconsole.errors import Error, InvalidInput, NotFound

if TYPE_CHECKING:
    from pgconsole.client import Client
    from pgconsole.search.results import Index as IndexRecord
    from pgconsole.tui.text import Line

app = group("Build indexes, and query and explain them.")

Index = Annotated[str, typer.Argument(help="The index's name.")]
Text = Annotated[str, typer.Argument(help='words "a phrase" this or that -not pre* *part*')]
Fields = Annotated[
    list[str] | None,
    typer.Option(
        "--field", "-f", metavar="NAME[=WEIGHT]", help="A field to search. Repeat it, or use commas."
    ),
]
FilterColumns = Annotated[
    list[str] | None,
    typer.Option("--filter-by", metavar="COLUMN", help="A further column to filter by and return with hits."),
]
Language = Annotated[str | None, typer.Option(help="A text search configuration; english for a new index.")]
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


def _find(pg: "Client", name: str) -> "IndexRecord | None":
    return next((index for index in pg.search.indexes() if index.name == name), None)


def _get(pg: "Client", name: str) -> "IndexRecord":
    if index := _find(pg, name):
        return index
    raise NotFound(f"there is no index {name!r}; `pgconsole search list` shows them")


def _report_built(index: "IndexRecord", as_json: bool, verb: str) -> None:
    if index.state != "ready":
        raise Error(f"stopped before {index.name} was complete; run the same command to go on")
    report(index, as_json, f"{verb} {index.name}: {units.plural(index.documents or 0, 'document')}")


@app.command("list")
def list_indexes(as_json: AsJson = False, dsn: Dsn = None) -> None:
    """List the indexes, with their sizes."""
    from pgconsole.tui.search_text import searched_fields

    with connect(dsn) as pg:
        indexes = pg.search.indexes()
    if as_json:
        print_json(indexes)
        return
    print_table(
        ("index", ">documents", ">size", "language", "table", "fields", "state"),
        [
            (
                index.name,
                units.count(index.documents),
                units.size(index.bytes),
                index.language,
                index.table,
                searched_fields(index),
                index.problem or index.state,
            )
            for index in indexes
        ],
        "no indexes; make one with `pgconsole search load` or `pgconsole search attach`",
    )


@app.command()
def load(
    index: Index,
    file: Annotated[str, typer.Argument(help="JSON Lines, JSON or CSV, also as .gz; - for standard input.")],
    id: Annotated[
        str, typer.Option("--id", metavar="FIELD", help="The field that identifies a document.")
    ] = "id",
    field: Fields = None,
    language: Language = None,
    format: Annotated[
        str | None, typer.Option(metavar="jsonl|json|csv", help="Else told from the file.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="For a file that is not Unicode, such as cp1252.")
    ] = None,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Store a file's documents, all or none, in an index that is made if need be."""
    from pgconsole.search.files import Documents, read_records
    from pgconsole.search.options import parse_fields
    from pgconsole.search.results import BadDocument

    fields = parse_fields(field or ())
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(open(sys.stdin.fileno() if file == "-" else file, "rb"))
        pg = stack.enter_context(connect(dsn))
        size = os.fstat(source.fileno()).st_size if source.seekable() else 0
        existing = _find(pg, index)
        spellings = [*(fields or (existing.fields if existing else ["title"]))]
        records = read_records(source, file, format=format, key=id, encoding=encoding, spellings=spellings)
        documents = Documents(records, expected=fields.keys() - {"*"})
        advance = stack.enter_context(progress_bar(f"loading {index}"))
        try:
            loaded = pg.search.add(
                index,
                documents,
                create=True,
                language=language,
                fields=fields or None,
                # The total is estimated from how far into the file the documents so far reach.
                progress=lambda done, _: advance(
                    done, done * size // source.tell() if size and not source.closed else None
                ),
            )
        except InvalidInput as error:
            cause = documents.locate(error) if isinstance(error, BadDocument) else error
            raise InvalidInput(f"nothing was loaded: {cause}") from None
        if not loaded:
            raise Error("stopped; nothing was loaded")
        held = _get(pg, index).documents or 0
    replaced = loaded - held + ((existing.documents or 0) if existing else 0)
    report(
        {"index": index, "loaded": loaded, "documents": held},
        as_json,
        f"loaded {units.plural(loaded, 'document')} into {index}, which now holds {held:,}"
        + (f"; {replaced:,} replaced one with the same id" if replaced > 0 else ""),
    )


@app.command()
def attach(
    index: Index,
    table: Annotated[str, typer.Argument(help="The table, as it is written in SQL.")],
    field: Annotated[
        list[str],
        typer.Option(
            "--field", "-f", metavar="COLUMN[=WEIGHT]", help="A column to search. Repeat it, or use commas."
        ),
    ],
    key: Annotated[str | None, typer.Option(metavar="COLUMN", help="Else the primary key.")] = None,
    filter_by: FilterColumns = None,
    language: Language = None,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Index a table's rows while writes go on, and follow its changes from then on."""
    from pgconsole.search.options import parse_fields, parse_names

    fields, filters = parse_fields(field), parse_names(filter_by or ())
    with connect(dsn) as pg:
        with progress_bar(f"indexing {index}") as advance:
            pg.search.attach(
                index, table, fields, key=key, filters=filters, language=language, progress=advance
            )
        _report_built(_get(pg, index), as_json, "attached")


@app.command()
def rebuild(
    index: Index,
    field: Fields = None,
    filter_by: FilterColumns = None,
    language: Language = None,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Build an index afresh while it serves, with other fields or another language if given."""
    from pgconsole.search.options import parse_fields, parse_names

    fields, filters = parse_fields(field or ()) or None, parse_names(filter_by) if filter_by else None
    with connect(dsn) as pg:
        with progress_bar(f"rebuilding {index}") as advance:
            pg.search.rebuild(index, language=language, fields=fields, filters=filters, progress=advance)
        _report_built(_get(pg, index), as_json, "rebuilt")


@app.command()
def detach(index: Index, yes: Yes = False, as_json: AsJson = False, dsn: Dsn = None) -> None:
    """Remove an index that follows a table, and leave the table as it was."""
    with connect(dsn) as pg:
        found = _get(pg, index)
        if found.table:
            confirm(f"Remove the index {index} of {units.count(found.documents)} rows of {found.table}?", yes)
        pg.search.detach(index)
    report({"detached": index}, as_json, f"detached {index}; {found.table} is as it was")


@app.command()
def drop(index: Index, yes: Yes = False, as_json: AsJson = False, dsn: Dsn = None) -> None:
    """Remove an index, with the documents that it stores."""
    with connect(dsn) as pg:
        found = _get(pg, index)
        loss = (
            f"of {found.table}"
            if found.table
            else f"and its {units.plural(found.documents or 0, 'document')}"
        )
        confirm(f"Remove the index {index} {loss}?", yes)
        pg.search.drop(index)
    report({"dropped": index}, as_json, f"dropped {index}")


@app.command()
def remove(
    index: Index,
    ids: Annotated[list[str], typer.Argument(metavar="ID...")],
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Delete stored documents."""
    with connect(dsn) as pg:
        removed = pg.search.remove(index, ids)
    absent = len(set(ids)) - removed
    sentence = f"removed {units.plural(removed, 'document')}" + (f", {absent:,} not found" if absent else "")
    report({"removed": removed, "not_found": absent}, as_json, sentence, changed=bool(removed))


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


@app.command()
def samples(
    index: Annotated[str | None, typer.Argument(help="Else every index.")] = None,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """List the application's recent slow and empty searches."""
    from pgconsole.db.values import pretty_json

    with connect(dsn) as pg:
        found = pg.search.samples(index and _get(pg, index).name)
    if as_json:
        print_json(found)
        return
    print_table(
        ("last (UTC)", "index", "was", ">times", ">took", "query", "filter"),
        [
            (
                f"{sample.at:%Y-%m-%d %H:%M:%S}",
                sample.index,
                sample.reason,
                units.count(sample.times),
                units.duration(sample.seconds),
                sample.text,
                sample.filter and pretty_json(sample.filter, one_line=True),
            )
            for sample in found
        ],
        "no slow or empty searches",
    )
