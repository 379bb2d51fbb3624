"""`pg.search`."""

import contextlib
import re
import time
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any, TypeAlias

import msgspec

from pgconsole.db.api import Api, R, action, operation
from pgconsole.db.values import to_json
from pgconsole.db.work import Committed, Progress, Row, Statement, Steps, each, nothing, scalar
from pgconsole.errors import Error, InvalidInput, NotFound, Timeout
from pgconsole.plans.reading import read_plan
from pgconsole.search import loading
from pgconsole.search.results import Explained, Index, Part, Results, Sample, Why
from pgconsole.units import Duration, to_seconds

Fields: TypeAlias = Mapping[str, float] | Sequence[str]
"""Each field's weight, or just names if they weigh the same."""
Filter: TypeAlias = Mapping[str, Any]

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_QUESTION = """index => $1::text, query => $2::text, filter => $3::jsonb, prefix => $4::boolean,
    infix => $5::boolean, correct => $6::boolean, timeout => pg_catalog.make_interval(secs => $7::float8)"""
_PAGE = f"{_QUESTION}, max_hits => $8::integer, after => $9::text, exhaustive => $10::boolean"
_QUERY = f"SELECT pgconsole.search_page({_PAGE}, record => $11::boolean)"
_EXPLAIN = f"SELECT purpose, sql, plan FROM pgconsole.search_explain({_PAGE})"
_WHY = f"SELECT pgconsole.search_why({_QUESTION}, id => $8::text, ranked => $9::boolean)"
_RECORD_TIMEOUT = """SELECT pgconsole.search_record($1::text, 'slow', $2::text,
    pg_catalog.jsonb_build_object('filter', $3::jsonb, 'prefix', $4::boolean, 'infix', $5::boolean), $6::float8)"""
_ATTACH = """SELECT pgconsole.search_attach($1::text, source, $3::jsonb, $4::text, $5::text[], $6::text)
    FROM pg_catalog.to_regclass($2::text) source WHERE source IS NOT NULL"""


def _weights(fields: Fields | None) -> str | None:
    if fields is None:
        return None
    weights = dict(fields) if isinstance(fields, Mapping) else dict.fromkeys(_names(fields) or (), 1)
    return to_json(weights, "fields")


def _names(names: Iterable[object] | None) -> list[str] | None:
    if names is None:
        return None
    return [str(name) for name in ([names] if isinstance(names, str | int) else names)]


def _question(
    index: str,
    text: str,
    filter: Filter | None,
    prefix: bool,
    substring: bool,
    correct: bool,
    timeout: Duration | None,
) -> tuple[Any, ...]:
    if not isinstance(text, str):
        raise InvalidInput(f"the query must be text, not {type(text).__name__}")
    return (
        index,
        _UNSTORABLE.sub(" ", text),
        None if filter is None else to_json(filter, "filter"),
        prefix,
        substring,
        correct,
        None if timeout is None else to_seconds(timeout, "timeout"),
    )


class Search(Api[R]):
    """`pg.search`."""

    @action("create index", count=int)
    def create(
        self, index: str, *, language: str | None = None, fields: Fields | None = None, conn: object = None
    ) -> Statement[bool]:
        """Make an index for documents stored with `add`. False if it exists already.

        Args:
            language: A PostgreSQL text search configuration; `english` by default.
            fields: By default all text is searched, and `title` counts double.
        """
        sql = "SELECT pgconsole.search_create($1::text, $2::text, $3::jsonb)"
        return Statement(sql, (index, language, _weights(fields)), scalar, conn)

    @action("add documents", count=int)
    def add(
        self,
        index: str,
        documents: Iterable[Mapping[str, Any]],
        *,
        create: bool = False,
        language: str | None = None,
        fields: Fields | None = None,
        progress: Progress | None = None,
        conn: object = None,
    ) -> Steps[int]:
        """Store documents, replacing any with the same `id`. Returns how many.

        They are streamed in one transaction: after a `BadDocument`, or if `progress` stops it, none is stored.
        With `create`, a missing index is made in that transaction, from `language` and `fields`.
        """
        if isinstance(documents, Mapping | str | bytes):
            raise InvalidInput("documents must be a list or another iterable of dicts")
        if not create and (language or fields):
            raise InvalidInput("language and fields describe a new index; pass create=True with them")
        creation = Search.create.work(self, index, language=language, fields=fields, conn=conn)
        assert isinstance(creation, Statement)
        total = len(documents) if isinstance(documents, Sized) else None
        return loading.add(index, documents, total, creation if create else None, progress, conn)

    @action("remove documents", count=int)
    def remove(
        self, index: str, ids: Iterable[str | int] | str | int, *, conn: object = None
    ) -> Statement[int]:
        """Delete stored documents. Returns how many existed."""
        listed = _names([ids] if isinstance(ids, int) else ids)
        return Statement(
            "SELECT pgconsole.search_remove($1::text, $2::text[])", (index, listed), scalar, conn
        )

    @action("attach index", count=int)
    def attach(
        self,
        index: str,
        table: str,
        fields: Fields,
        *,
        key: str | None = None,
        filters: Sequence[str] = (),
        language: str | None = None,
        progress: Progress | None = None,
    ) -> Steps[int]:
        """Index a table's rows, and follow its changes from now on. Returns the number of documents.

        If it is stopped or interrupted, the same call goes on from there.

        Args:
            fields: The columns to search.
            key: A unique NOT NULL column; the primary key by default.
            filters: Further columns to filter by and to return with hits.
        """
        arguments = (index, table, _weights(fields), key, _names(filters), language)
        if not (yield from loading.patiently(Statement(_ATTACH, arguments, bool))):
            raise NotFound(f"there is no table {table!r}; write it as in SQL, with its schema if need be")
        yield Committed(0)
        return (yield from loading.backfill(index, progress))

    @action("rebuild index", count=int)
    def rebuild(
        self,
        index: str,
        *,
        language: str | None = None,
        fields: Fields | None = None,
        filters: Sequence[str] | None = None,
        progress: Progress | None = None,
    ) -> Steps[int]:
        """Build the index afresh while it serves, with any changes given. Returns the number of documents.

        If it is stopped or interrupted, the same call goes on from there.
        """
        sql = "SELECT pgconsole.search_rebuild($1::text, $2::text, $3::jsonb, $4::text[])"
        arguments = (index, language, _weights(fields), _names(filters))
        yield from loading.patiently(Statement(sql, arguments, nothing))
        yield Committed(0)
        return (yield from loading.backfill(index, progress))

    @action("detach index")
    def detach(self, index: str) -> Steps[None]:
        """Remove an index that follows a table, and leave the table as it was."""
        return loading.patiently(Statement("SELECT pgconsole.search_detach($1::text)", (index,), nothing))

    @action("drop index")
    def drop(self, index: str) -> Steps[None]:
        """Remove an index of either kind. Stored documents go with it."""
        return loading.patiently(Statement("SELECT pgconsole.search_drop($1::text)", (index,), nothing))

    @operation
    def query(
        self,
        index: str,
        text: str,
        *,
        limit: int = 10,
        filter: Filter | None = None,
        cursor: str | None = None,
        prefix: bool = False,
        substring: bool = False,
        correct: bool = True,
        exhaustive: bool = False,
        timeout: Duration | None = None,
        record: bool | None = None,
        conn: object = None,
    ) -> Steps[Results]:
        """The best matches for `words "a phrase" this or that -not pre* *part*`.

        Args:
            filter: JSON that a hit's fields must contain.
            cursor: The previous page's.
            prefix: Complete the last word even if it is a word already, to search as someone types.
            substring: Find the whole text anywhere, also inside words.
            correct: Replace words that no document has with the nearest that one does.
            exhaustive: Score every match, however many.
            timeout: Else the setting `search_timeout`. 0 means none.
            record: Let it join the sample of slow and empty searches. By default only an application's
                searches do, not those of a client with an `actor`.
        """
        question = _question(index, text, filter, prefix, substring, correct, timeout)
        recorded = not self.runner.database.actor if record is None else record
        started = time.monotonic()
        try:
            page = yield from Statement(
                _QUERY, (*question, limit, cursor, exhaustive, recorded), scalar, conn
            )
        except Timeout:
            # The failure rolled back whatever the search itself could have noted.
            if recorded and conn is None:
                with contextlib.suppress(Error):
                    sample = (*question[:5], time.monotonic() - started)
                    yield Statement(_RECORD_TIMEOUT, sample, nothing, settings={"lock_timeout": "10ms"})
            raise
        return msgspec.convert(page, Results)

    @operation
    def explain(
        self,
        index: str,
        text: str,
        *,
        limit: int = 10,
        filter: Filter | None = None,
        cursor: str | None = None,
        prefix: bool = False,
        substring: bool = False,
        correct: bool = True,
        exhaustive: bool = False,
        timeout: Duration | None = None,
    ) -> Steps[list[Explained]]:
        """Run the search, and give EXPLAIN (ANALYZE, BUFFERS) of each statement that it ran, in order."""
        question = _question(index, text, filter, prefix, substring, correct, timeout)
        ran: list[Row] = yield from Statement(_EXPLAIN, (*question, limit, cursor, exhaustive), list)
        explained = []
        for purpose, sql, raw in ran:
            explained.append(Explained(purpose, (yield from read_plan(raw, sql))))
        return explained

    @operation
    def why(
        self,
        index: str,
        text: str,
        id: str | int,
        *,
        filter: Filter | None = None,
        prefix: bool = False,
        substring: bool = False,
        correct: bool = True,
        timeout: Duration | None = None,
    ) -> Statement[Why]:
        """Why the document ranks where it does, or is missing. It scores every match to find the rank."""
        question = _question(index, text, filter, prefix, substring, correct, timeout)
        return Statement(_WHY, (*question, str(id), True), lambda rows: msgspec.convert(scalar(rows), Why))

    @operation
    def breakdown(
        self,
        index: str,
        text: str,
        id: str | int,
        *,
        prefix: bool = False,
        substring: bool = False,
        correct: bool = True,
    ) -> Statement[list[Part]]:
        """What each word adds to the document's score. Quick, however many documents match."""
        question = _question(index, text, None, prefix, substring, correct, None)
        return Statement(
            _WHY, (*question, str(id), False), lambda rows: msgspec.convert(scalar(rows), Why).parts
        )

    @operation
    def samples(self, index: str | None = None) -> Statement[list[Sample]]:
        """The application's recent slow and empty searches, newest first."""
        return Statement("SELECT * FROM pgconsole.search_sample($1::text)", (index,), each(Sample))

    @operation
    def indexes(self) -> Statement[list[Index]]:
        """Every index, with its size."""
        return Statement("SELECT * FROM pgconsole.search_list()", (), each(Index))
