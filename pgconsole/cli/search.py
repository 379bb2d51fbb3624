"""`pgconsole search`: the commands that build and keep indexes."""

import contextlib
import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from pgconsole import units
from pgconsole.cli import search_queries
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
)
from pgconsole.cli.search_queries import Index
from pgconsole.errors import Error, InvalidInput, NotFound

if TYPE_CHECKING:
    from pgconsole.client import Client
    from pgconsole.search.results import Index as IndexRecord

app = group("Build indexes, and query and explain them.")
app.add_typer(search_queries.app)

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
        str | None,
        typer.Option(metavar="jsonl|json|csv|tsv", help="Else told from the file; tsv has no quoting."),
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
    report({"detached": index}, as_json, f"detached {index}; its table is as it was")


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
