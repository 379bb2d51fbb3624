"""Getting documents into an index, a batch at a time."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import TypeVar

from pgconsole.db.values import to_json
from pgconsole.db.work import Committed, Pause, Progress, Statement, Steps, nothing, one, scalar, transaction
from pgconsole.errors import InvalidInput, Timeout
from pgconsole.search.results import BadDocument

T = TypeVar("T")

BATCH_DOCUMENTS = 5000
"""A refused document is among the last `BATCH_DOCUMENTS + 1` that `add` has read."""
_BATCH_CHARACTERS = 4_000_000
_LOCK_ATTEMPTS = 20
_ADD = "SELECT pgconsole.search_add($1::text, $2::jsonb, $3::bigint, $4::boolean)"
_BACKFILL = "SELECT * FROM pgconsole.search_backfill($1::text)"


class _Stopped(Exception):
    """Rolls a load back."""


def _batches(documents: Iterable[object]) -> Iterator[tuple[str, bool]]:
    """JSON arrays, each with whether another follows."""
    batch: list[str] = []
    characters = 0
    for position, document in enumerate(documents, 1):
        if len(batch) == BATCH_DOCUMENTS or characters > _BATCH_CHARACTERS:
            yield f"[{','.join(batch)}]", True
            batch, characters = [], 0
        try:
            batch.append(to_json(document, "it"))
        except InvalidInput as error:
            raise BadDocument(position, str(error)) from None
        characters += len(batch[-1])
    yield f"[{','.join(batch)}]", False


def add(
    index: str,
    documents: Iterable[object],
    total: int | None,
    create: Statement[bool] | None,
    progress: Progress | None,
    conn: object,
) -> Steps[int]:
    batches = _batches(documents)
    first, several = next(batches)

    def send() -> Steps[int]:
        if create:
            yield create
        done = 0
        for batch, more in itertools.chain([(first, several)], batches):
            done += yield from Statement(_ADD, (index, batch, done, more), scalar, conn)
            if progress and progress(done, total) is False and more:
                raise _Stopped
        return done

    def undoable(steps: Steps[int]) -> Steps[int]:
        """The caller's transaction goes on after a refusal, without the earlier batches."""
        yield Statement("SAVEPOINT pgconsole_add", (), nothing, conn)
        try:
            done = yield from steps
        except Exception:
            yield Statement("ROLLBACK TO pgconsole_add", (), nothing, conn)
            raise
        yield Statement("RELEASE pgconsole_add", (), nothing, conn)
        return done

    try:
        if conn is not None:
            return (yield from undoable(send()) if several else send())
        return (yield from transaction(send()) if several or create else send())
    except _Stopped:
        return 0
    except InvalidInput as error:
        if refused := re.fullmatch(r"document (\d+): (.*)", str(error)):
            raise BadDocument(int(refused[1]), refused[2]) from None
        raise


def patiently(statement: Statement[T]) -> Steps[T]:
    """Repeats a statement that gives up its wait for a lock so that the application is not held up."""
    for _ in range(_LOCK_ATTEMPTS):
        try:
            return (yield from statement)
        except Timeout as error:
            if "statement timeout" in str(error) or "user request" in str(error):
                raise
            yield Pause(0.5)
    raise Timeout("a long transaction is using the index or its table; try again when it ends")


def backfill(index: str, progress: Progress | None) -> Steps[int]:
    """Fill the index, or its replacement. Returns its documents; if stopped, those indexed in this call."""
    done: int = 0
    more = True
    while more:
        indexed, total, more = yield from patiently(Statement(_BACKFILL, (index,), one(lambda *row: row)))
        yield Committed(indexed)
        done += indexed
        if progress and progress(done, (total and max(total, done)) if more else done) is False and more:
            return done
        if more and not indexed:
            yield Pause(0.1)  # Only rows that others have locked are left.
    yield Statement("SELECT pgconsole.search_tidy($1::text)", (index,), nothing)
    finish: Statement[int] = Statement("SELECT pgconsole.search_finish($1::text)", (index,), scalar)
    return (yield from patiently(finish))
