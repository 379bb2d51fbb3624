"""Search: relevance beside Tantivy, typos, and speed beside PostgreSQL's own `ts_rank`.

PGCONSOLE_BENCH_DATA names the folder that holds `cranfield/` and `misspellings/`.
PGCONSOLE_BENCH_DOCUMENTS sets the size of the synthetic corpus (500,000).
"""

import csv
import json
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import psycopg
import tantivy

from benchmarks import harness
from benchmarks.search_speed import speed
from pgconsole import Client

Ranker = Callable[[str], Sequence[str]]


def _records(name: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in harness.public_data(name).read_text().splitlines()]


def _table(name: str) -> list[list[str]]:
    return list(
        csv.reader(harness.public_data(name).read_text().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
    )


def _ndcg(ranked: Sequence[str], grades: Mapping[str, int]) -> float:
    """At 10, with the grade as the gain, as trec_eval has it."""

    def gain(found: Sequence[int]) -> float:
        return sum(grade / math.log2(place + 2) for place, grade in enumerate(found[:10]))

    return gain([grades.get(id, 0) for id in ranked]) / gain(sorted(grades.values(), reverse=True))


def _tantivy(documents: Sequence[Mapping[str, str]]) -> Ranker:
    schema = tantivy.SchemaBuilder()
    schema.add_text_field("id", stored=True, tokenizer_name="raw")
    for field in ("title", "body"):
        schema.add_text_field(field, tokenizer_name="en_stem")
    index = tantivy.Index(schema.build())
    writer = index.writer()
    for document in documents:
        writer.add_document(tantivy.Document(**document))
    writer.commit()
    index.reload()
    searcher = index.searcher()

    def rank(text: str) -> list[str]:
        query = index.parse_query(re.sub(r"\W", " ", text), ["title", "body"])
        return [searcher.doc(address)["id"][0] for _, address in searcher.search(query, 10).hits]

    return rank


def _ts_rank(connection: psycopg.Connection[Any], query: str) -> Ranker:
    sql = f"""SELECT id FROM plain, CAST({query} AS tsquery) q WHERE vector @@ q
        ORDER BY ts_rank(vector, q) DESC LIMIT 10"""
    return lambda text: [id for (id,) in connection.execute(sql.encode(), (text,))]


def relevance() -> None:
    documents, queries = _records("cranfield/docs.jsonl"), _records("cranfield/queries.jsonl")
    grades: dict[str, dict[str, int]] = defaultdict(dict)
    for query, document, grade in _table("cranfield/qrels.tsv"):
        grades[query][document] = int(grade)
    with harness.postgres() as server, Client(server.dsn()) as pg, psycopg.connect(server.dsn()) as plain:
        pg.search.add("cranfield", documents, create=True)
        plain.execute(
            """CREATE TABLE plain AS
            SELECT id, setweight(to_tsvector('english', title), 'A') || to_tsvector('english', body) AS vector
            FROM json_to_recordset(%s) d (id text, title text, body text)""",
            (json.dumps(documents),),
        )
        rankers: dict[str, Ranker] = {
            "pgconsole": lambda text: [hit.id for hit in pg.search.query("cranfield", text).hits],
            "Tantivy, stemmed": _tantivy(documents),
            "ts_rank, any word": _ts_rank(plain, "replace(plainto_tsquery('english', %s)::text, '&', '|')"),
            "ts_rank, all words": _ts_rank(plain, "websearch_to_tsquery('english', %s)"),
        }
        figures = {
            name: statistics.mean(_ndcg(rank(query["text"]), grades[query["id"]]) for query in queries)
            for name, rank in rankers.items()
        }
    harness.report(f"nDCG@10 on Cranfield's {len(queries)} questions (target 0.37)", figures, "")


def typos() -> None:
    """Each right word is a document of its own; then also with Cranfield's words as commoner rivals."""
    pairs = _table("misspellings/misspellings.tsv")
    words = [{"id": word, "body": word} for word in sorted({right for _, right in pairs})]
    prose = _records("cranfield/docs.jsonl")
    with harness.postgres() as server, Client(server.dsn()) as pg:
        pg.search.add("words", words, create=True)
        pg.search.add("mixed", words + prose, create=True)

        def found(index: str) -> float:
            return 100 * statistics.mean(
                any(hit.id == right for hit in pg.search.query(index, wrong).hits) for wrong, right in pairs
            )

        figures = {"among the right words": found("words"), "among those and Cranfield": found("mixed")}
    for name, figure in figures.items():
        harness.report(
            f"{len(pairs):,} misspellings: the right word is in the top 10 (target 85%)", {name: figure}, "%"
        )


if __name__ == "__main__":
    harness.run_cases(relevance, typos, speed)
