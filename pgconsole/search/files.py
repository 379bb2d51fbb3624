"""Documents from a JSON Lines, JSON or CSV file, one at a time, each with its line."""

import csv
import functools
import gzip
import io
import itertools
import json
import re
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from pgconsole import printable
from pgconsole.db.values import from_json
from pgconsole.errors import InvalidInput
from pgconsole.search.loading import BATCH_DOCUMENTS
from pgconsole.search.results import BadDocument

LONGEST_RECORD = 32_000_000
"""In characters."""
FORMATS = ("jsonl", "json", "csv", "tsv")

_OTHER_FORMATS = ("xlsx", "xls", "ods", "parquet", "zip", "xml", "pdf")
_UNDECODED = re.compile("[\udc80-\udcff]")
_SPACE = re.compile(r"[\s\ufeff]*")
_CHUNK = 65_536
_LINES_BEFORE_HEADER = 30
_PLAIN_QUOTES = "if quotes are plain text in this file, pass --format tsv"


class Record(NamedTuple):
    line: int
    document: dict[str, Any]


def _bad_line(line: int, cause: str) -> InvalidInput:
    return InvalidInput(f"line {line}: {cause}")


class Documents:
    """Records as `add` takes them. Raises at the end if there were none, or none with an `expected` field."""

    def __init__(self, records: Iterable[Record], expected: Iterable[str]) -> None:
        self._records, self._unseen = records, set(expected)
        self._recent_lines: deque[tuple[int, int]] = deque(maxlen=BATCH_DOCUMENTS + 1)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for position, (line, document) in enumerate(self._records, 1):
            self._recent_lines.append((position, line))
            self._unseen.difference_update(document)
            yield document
        if not self._recent_lines:
            raise InvalidInput("the file holds no documents")
        if self._unseen:
            fields = printable.line(", ".join(document), 80)
            raise InvalidInput(f"no document has the field {min(self._unseen)!r}; the last one has {fields}")

    def locate(self, error: BadDocument) -> InvalidInput:
        return _bad_line(dict(self._recent_lines)[error.position], error.reason)


def read_records(
    file: io.BufferedReader,
    name: str,
    *,
    format: str | None = None,
    key: str = "id",
    encoding: str | None = None,
    spellings: Sequence[str] = (),
) -> Iterator[Record]:
    """The field called `key`, in any case, becomes each document's `id`; `spellings` match in any case too.

    Unless `format` is given, the file's name and start tell it.
    """
    if format not in (None, *FORMATS):
        raise InvalidInput(f"the format is one of {', '.join(FORMATS)}, not {format!r}")
    try:
        source = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        start = source.peek(_CHUNK)
        table = functools.partial(_csv, format=format)
        read = {"jsonl": _json_lines, "json": _json}.get(format or _format_of(name, start), table)
        for line, value in read(_Text(source, encoding or json.detect_encoding(start[:4])), key):
            document = _document(line, value, key)
            for wanted in spellings:
                if wanted not in document and (written := _field(document, wanted)):
                    document[wanted] = document.pop(written)
            yield Record(line, document)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidInput(f"cannot decompress {name}: {error}") from None


def _format_of(name: str, start: bytes) -> str:
    suffix = name.lower().removesuffix(".gz").rpartition(".")[2]
    if suffix in _OTHER_FORMATS:
        raise InvalidInput(f"{name} is not JSON Lines, JSON or CSV; save it as one of those")
    # Without byte-order marks, and without the zeros that UTF-16 puts beside ASCII.
    text = start.translate(None, b"\xef\xbb\xbf\xff\xfe\0").lstrip()
    if suffix in ("csv", "tsv"):
        return "csv"
    if re.match(rb"\{.*\}\s*\n\s*\{", text):
        return "jsonl"
    if suffix in ("jsonl", "ndjson") and not re.match(rb"\[|\{\s*\n", text):
        return "jsonl"
    return "json" if suffix == "json" or text.startswith((b"{", b"[")) else "csv"


def _field(names: Any, key: str) -> str | None:
    """The name among these that stands for `key`."""
    return key if key in names else next((name for name in names if name.lower() == key.lower()), None)


def _document(line: int, value: object, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _bad_line(line, f"a document is a JSON object, not {printable.line(json.dumps(value), 40)}")
    field = _field(value, key)
    if field is None:
        fields = printable.line(", ".join(value), 80) or "none"
        nested = all(isinstance(member, dict | list) for member in value.values())
        fix = "save the documents as an array" if value and nested else "name the key with --id"
        raise _bad_line(line, f"there is no {key!r} among the fields ({fields}); {fix}")
    if value[field] in (None, ""):
        raise _bad_line(line, f"{field} is empty")
    if field.lower() == "id":
        value["id"] = value.pop(field)
        return value
    if "id" in value:
        spare = "source_id"
        while spare in value:
            spare += "_"
        value[spare] = value["id"]
    return value | {"id": value[field]}


class _Text:
    """A file's text, with every kind of line ending as a newline."""

    def __init__(self, file: io.BufferedReader | gzip.GzipFile, encoding: str) -> None:
        try:
            self._file = io.TextIOWrapper(file, encoding, errors="surrogateescape")
        except LookupError:
            raise InvalidInput(f"there is no encoding called {encoding!r}") from None
        self._line = 1

    def lines(self) -> Iterator[str]:
        while line := self.read(LONGEST_RECORD + 1, one_line=True):
            if len(line) > LONGEST_RECORD:
                raise _too_long(self._line - line.endswith("\n"))
            yield line.removeprefix("\ufeff")  # Files that were joined keep their byte-order marks.

    def read(self, size: int, *, one_line: bool = False) -> str:
        try:
            text = self._file.readline(size) if one_line else self._file.read(size)
        except UnicodeError:
            raise self._wrong_encoding(self._line) from None
        if not text.isascii() and (undecoded := _UNDECODED.search(text)):
            raise self._wrong_encoding(self._line + text.count("\n", 0, undecoded.start()))
        self._line += text.count("\n")
        return text

    def _wrong_encoding(self, line: int) -> InvalidInput:
        name = self._file.encoding.removesuffix("-sig").upper()
        return _bad_line(
            line, f"the text is not {name}; save it as UTF-8, or pass --encoding, such as cp1252"
        )


def _too_long(line: int) -> InvalidInput:
    return _bad_line(line, f"the record is longer than {LONGEST_RECORD:,} characters")


def _json_lines(text: _Text, key: str) -> Iterator[tuple[int, object]]:
    for number, line in enumerate(text.lines(), 1):
        if line := line.strip():
            yield number, from_json(line, f"line {number}: the record")


def _json(text: _Text, key: str) -> Iterator[tuple[int, object]]:
    """An array of documents, an object that wraps such an array, or documents one after another."""
    scanner = _Scanner(text)
    if scanner.next_character() == "{":
        yield from _document_or_wrapper(scanner, key)
    while character := scanner.next_character():
        yield from scanner.elements() if character == "[" else [scanner.value()]


def _document_or_wrapper(scanner: "_Scanner", key: str) -> Iterator[tuple[int, object]]:
    line, wrapped = scanner.line, []
    members: dict[str, object] = {}
    for _ in scanner.separated("{", "}"):
        if scanner.next_character() != '"':
            raise scanner.unexpected("a name in double quotes")
        name = scanner.value()[1]
        scanner.take(":")
        if scanner.next_character() != "[" or _field(members, key):
            members[name] = scanner.value()[1]
            continue
        elements = scanner.elements()
        first = list(itertools.islice(elements, 1))
        if not (first and isinstance(first[0][1], dict) and _field(first[0][1], key)):
            members[name] = [value for _, value in itertools.chain(first, elements)]
            continue
        wrapped.append(name)
        if len(wrapped) > 1:
            raise _bad_line(
                scanner.line, f"both {wrapped[0]!r} and {name!r} hold documents; keep one of them"
            )
        yield from itertools.chain(first, elements)
    if not wrapped:
        yield line, members
    elif _field(members, key):
        raise _bad_line(
            line, f"this is one document, or a list of them in {wrapped[0]!r}; save the documents as an array"
        )


class _Scanner:
    """Walks JSON while holding one value in memory."""

    def __init__(self, text: _Text) -> None:
        self.line = 1
        self._text, self._buffer, self._at = text, "", 0
        self._decode = json.JSONDecoder().raw_decode

    def next_character(self) -> str:
        """After any space. Empty at the end."""
        while True:
            space = _SPACE.match(self._buffer, self._at)
            self._advance(space.end() if space else self._at)
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def take(self, character: str) -> None:
        if self.next_character() != character:
            raise self.unexpected(repr(character))
        self._at += 1

    def unexpected(self, wanted: str) -> InvalidInput:
        found = repr(character) if (character := self.next_character()) else "the end of the file"
        return _bad_line(self.line, f"not valid JSON: expected {wanted}, found {found}")

    def separated(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each item, for the caller to read it."""
        self.take(opening)
        while self.next_character() != closing:
            yield
            if self.next_character() != closing:
                self.take(",")
        self.take(closing)

    def elements(self) -> Iterator[tuple[int, Any]]:
        return (self.value() for _ in self.separated("[", "]"))

    def value(self) -> tuple[int, Any]:
        self.next_character()
        while True:
            # Near the buffer's end, a number may go on and an error may be no more than a cut token.
            safe_end = len(self._buffer) - 16
            try:
                value, end = self._decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                if (error.pos >= safe_end or error.msg.startswith("Unterminated")) and self._read_more():
                    continue
                line = self.line + error.doc.count("\n", self._at, error.pos)
                raise _bad_line(line, f"not valid JSON: {error.msg.removesuffix(' at').lower()}") from None
            except (RecursionError, ValueError):
                raise _bad_line(
                    self.line, "the record nests too deeply, or holds too long a number"
                ) from None
            if end < safe_end or not self._read_more():
                line = self.line
                self._advance(end)
                return line, value

    def _advance(self, to: int) -> None:
        self.line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        held = len(self._buffer) - self._at
        if held > LONGEST_RECORD:
            raise _too_long(self.line)
        if more := self._text.read(max(min(held, LONGEST_RECORD + 1 - held), _CHUNK)):
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)


def _csv(text: _Text, key: str, format: str | None) -> Iterator[tuple[int, object]]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD))
    lines = text.lines()
    start = list(itertools.islice(lines, _LINES_BEFORE_HEADER))
    if not any(map(str.strip, start)):
        return
    skipped, delimiter = _find_header(start, key)
    rows = _rows(itertools.chain(start[skipped:], lines), delimiter, skipped, format)
    line, header = next(rows)
    names = [name.strip() for name in header]
    if repeated := next((name for name in names if name and names.count(name) > 1), None):
        raise _bad_line(line, f"two columns are called {repeated!r}; rename one")
    named = max(position for position, name in enumerate(names, 1) if name)
    for line, cells in rows:
        if cells == header:
            continue  # Files that were joined keep their headers.
        if len(cells) < named or any(map(str.strip, cells[named:])):
            raise _bad_line(
                line,
                f"the header has {named} columns and this row has {len(cells)}; "
                f"put quotes around text that holds {delimiter!r} or a line break",
            )
        values = zip(names, map(str.strip, cells), strict=False)
        yield (
            line,
            {name or f"column_{n}": value for n, (name, value) in enumerate(values, 1) if name or value},
        )


def _find_header(lines: list[str], key: str) -> tuple[int, str]:
    """The header is the first line with a column called `key`. Gives the lines above it, and its delimiter."""
    for skipped, line in enumerate(lines):
        readings = {d: next(csv.reader([line], delimiter=d, skipinitialspace=True), []) for d in ",;\t|"}
        with_key = [d for d, cells in readings.items() if _field([cell.strip() for cell in cells], key)]
        if with_key:
            return skipped, max(with_key, key=lambda delimiter: len(readings[delimiter]))
    first = printable.line(next(line for line in lines if line.strip()).strip(), 80)
    raise InvalidInput(f"no header has a column {key!r} (the file starts: {first}); name the key with --id")


def _rows(
    lines: Iterator[str], delimiter: str, skipped: int, format: str | None
) -> Iterator[tuple[int, list[str]]]:
    quote = None if format == "tsv" else '"'
    reader = csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=True)
    # Spreadsheets quote the cells of a tab-separated file, and most programs do not.
    unsure = delimiter == "\t" and format is None
    line = skipped + 1
    try:
        for cells in reader:
            if unsure and any("\t" in cell and "\n" in cell for cell in cells):
                raise _bad_line(
                    line, f"a quote runs over tabs and lines; {_PLAIN_QUOTES}, or else --format csv"
                )
            if any(map(str.strip, cells)):
                yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        fix = _PLAIN_QUOTES if unsure else 'close each quote, and write a quote inside quotes as ""'
        raise _bad_line(line, f"not valid CSV ({str(error).replace(chr(9), 'tab')}); {fix}") from None
