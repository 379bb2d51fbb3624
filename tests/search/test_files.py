import gzip
import io
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgconsole import InvalidInput
from pgconsole.search import files

DOCUMENTS = [{"id": "1", "title": "Café, open"}, {"id": "2", "title": 'Say "hi"\nagain'}]
CSV = 'id,title\n1,"Café, open"\n2,"Say ""hi""\nagain"\n'
LINES = "".join(json.dumps(document, ensure_ascii=False) + "\n" for document in DOCUMENTS)


def read(name, content, **options):
    data = content.encode() if isinstance(content, str) else content
    return list(files.read_records(io.BufferedReader(io.BytesIO(data)), name, **options))


@pytest.mark.parametrize(
    ("name", "content", "lines"),
    [
        ("a.jsonl", LINES, [1, 2]),
        ("a.NDJSON", "\ufeff" + LINES.replace("\n", "\r\n\r\n"), [1, 3]),
        ("a.jsonl.gz", gzip.compress(LINES.encode(), mtime=0), [1, 2]),
        ("a.json", LINES, [1, 2]),
        ("-", LINES, [1, 2]),
        ("-", gzip.compress(LINES.encode(), mtime=0), [1, 2]),
        ("-", CSV, [2, 3]),
        ("a.jsonl", json.dumps(DOCUMENTS), [1, 1]),
        ("a.json", json.dumps(DOCUMENTS), [1, 1]),
        ("a.json", json.dumps(DOCUMENTS, indent=2).encode("utf-16"), [2, 6]),
        ("a.json", json.dumps({"tags": ["a"], "data": DOCUMENTS, "next": None}), [1, 1]),
        ("a.csv", CSV, [2, 3]),
        ("a.csv", CSV.replace("\n", "\r").encode("utf-8-sig"), [2, 3]),
        (
            "a.csv",
            'sep=;\nExport of today\n\n ID ;title;\n1;Café, open;\n;;\n2; "Say ""hi""\nagain";\n',
            [5, 7],
        ),
        ("a.txt", 'id\ttitle\n1\tCafé, open\nid\ttitle\n2\t"Say ""hi""\nagain"'.encode("utf-16"), [2, 4]),
    ],
)
def test_files_as_they_are_saved(name, content, lines):
    assert read(name, content) == list(zip(lines, DOCUMENTS, strict=True))


def test_options_name_the_key_the_format_and_the_encoding():
    content = CSV.replace("id,", "sku,").encode("cp1252")
    documents = [r.document for r in read("-", content, format="csv", key="sku", encoding="cp1252")]
    assert documents == [{**document, "sku": document["id"]} for document in DOCUMENTS]


def test_another_key_loses_no_column():
    (record,) = read("a.csv", "id,sku,title\n100,A1,lamp\n", key="sku")
    assert record.document == {"id": "A1", "source_id": "100", "sku": "A1", "title": "lamp"}


@pytest.mark.parametrize("titles", [['"Open', "b", 'pipe 12"'], ['"Hamlet" review']])
def test_quotes_that_may_be_plain_text_are_asked_about(titles):
    content = "id\ttitle\tbody\n" + "".join(f"{n}\t{title}\tx\n" for n, title in enumerate(titles))
    with pytest.raises(InvalidInput, match=r"line 2: .* --format tsv"):
        read("a.tsv", content)
    assert [record.document["title"] for record in read("a.tsv", content, format="tsv")] == titles


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", LINES + '{"id": 3,\n', "line 3: the record is not valid JSON"),
        ("a.jsonl", LINES + '{"sku": 3}', r"line 3: there is no 'id' among the fields \(sku\)"),
        ("a.jsonl", LINES + "7", "line 3: a document is a JSON object, not 7"),
        ("a.json", '[\n{"id": 1},\n{"id": 2,\n oops}]', "line 4: not valid JSON"),
        ("a.json", '[{"id": 1},\n{"id": 2}', "line 2: .* the end of the file"),
        ("a.json", '[{"id": null}]', "line 1: id is empty"),
        ("a.json", '{"a": [{"id": 1}], "b": [{"id": 2}]}', "both 'a' and 'b'"),
        ("a.json", '{"authors": [{"id": 1}], "id": 2}', "one document, or a list"),
        ("a.json", "[" * 200_000, "nests too deeply"),
        ("a.csv", CSV + "3,a,b\n", "line 5: the header has 2 columns and this row has 3"),
        ("a.csv", CSV + "Total: 2\n", "line 5: the header has 2 columns and this row has 1"),
        ("a.csv", CSV + '3,"open\n4,b\n', "line 5: not valid CSV"),
        ("a.csv", CSV.encode("cp1252"), "line 2: the text is not UTF-8.*--encoding"),
        ("a.csv", "id,a,a\n", "two columns are called 'a'"),
        ("a.csv", "sku,title\n1,a\n", "--id"),
        ("a.csv.gz", gzip.compress(CSV.encode(), mtime=0)[:-9], "cannot decompress"),
        ("a.xlsx", "PK", "save it as one of those"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_bad_record_is_named(name, content, message):
    with pytest.raises(InvalidInput, match=message):
        read(name, content)


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_an_endless_record_is_refused(name, monkeypatch):
    monkeypatch.setattr(files, "LONGEST_RECORD", 100_000)
    with pytest.raises(InvalidInput, match="line 3: the record is longer than 100,000"):
        read(name, LINES + '{"id": "' + "x" * 500_000)


VALUES = st.recursive(st.none() | st.integers() | st.floats(-1e30, 1e30) | st.text(), st.lists, max_leaves=5)


@given(st.lists(VALUES, min_size=1), st.integers(1, 40), st.sampled_from([None, 1]))
def test_json_is_the_same_wherever_its_chunks_end(values, chunk, indent):
    documents = [{"id": number, "value": value} for number, value in enumerate(values)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_CHUNK", chunk)
        records = read("a.json", json.dumps({"total": 1.25e30, "data": documents}, indent=indent))
    assert [record.document for record in records] == documents


@pytest.mark.parametrize(
    ("name", "start", "record", "end"),
    [("a.json", '{"data":[', '{"id":1,"t":"%s"},', '{"id":2}]}'), ("a.csv", "id,t\n", "1,%s\n", "2,")],
)
def test_memory_stays_flat(name, start, record, end):
    file = io.BufferedReader(io.BytesIO((start + record % ("x" * 1000) * 10_000 + end).encode()))
    tracemalloc.start()
    count = sum(1 for _ in files.read_records(file, name))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 10_001 and peak < 1_000_000
