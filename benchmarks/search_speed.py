"""Loading and querying a synthetic corpus, beside a plain table with a stored vector and a GIN index."""

import itertools
import json
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil
import psycopg

from benchmarks import harness
from pgconsole import Client

DOCUMENTS = int(os.environ.get("PGCONSOLE_BENCH_DOCUMENTS", 500_000))
QUERIES_A_CLASS = 6
# A word's place in the Zipf order. The commonest is in nearly every document.
BANDS = {"very common": (0, 30), "common": (30, 300), "middling": (300, 5_000), "rare": (5_000, 50_000)}

_SYLLABLES = [consonant + vowel for consonant in "bdfgkmnprtvz" for vowel in "aou"]
# They end in k, which the stemmer leaves alone.
WORDS = ["".join(parts) + "k" for parts in itertools.product(_SYLLABLES, repeat=4)]
WORDS = random.Random(0).sample(WORDS, 100_000)

_PLAIN = """CREATE TABLE plain (id text PRIMARY KEY, title text, body text, vector tsvector GENERATED ALWAYS AS
    (setweight(to_tsvector('english', title), 'A') || to_tsvector('english', body)) STORED);
    CREATE INDEX plain_vector ON plain USING gin (vector)"""
_TS_RANK = """SELECT id FROM plain WHERE vector @@ to_tsquery('english', %(query)s)
    ORDER BY ts_rank(vector, to_tsquery('english', %(query)s)) DESC LIMIT 10"""


def write_corpus(path: Path) -> None:
    """Zipf words, log-normal lengths of about 70 words, and a word in ten repeating one of the document's."""
    chance = random.Random(1)
    weights = list(itertools.accumulate(1 / (place + 2.7) for place in range(len(WORDS))))
    with path.open("w") as file:
        for id in range(DOCUMENTS):
            words = chance.choices(WORDS, cum_weights=weights, k=8 + int(chance.lognormvariate(3.9, 0.6)))
            words += chance.choices(words, k=len(words) // 10)
            document = {"id": str(id), "title": " ".join(words[:5]), "body": " ".join(words[5:])}
            print(json.dumps(document), file=file)


def _read(path: Path) -> Iterator[dict[str, str]]:
    with path.open() as file:
        yield from map(json.loads, file)


def _seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def load(pg: Client, plain: psycopg.Connection[Any], path: Path) -> None:
    memory: list[float] = []

    def note_memory(done: int, total: int | None) -> bool:
        memory.append(psutil.Process().memory_info().rss / 2**20)
        return True

    def copy() -> None:
        plain.execute(_PLAIN)
        with plain.cursor().copy("COPY plain (id, title, body) FROM STDIN") as rows:
            for document in _read(path):
                rows.write_row(list(document.values()))
        plain.execute("SELECT gin_clean_pending_list('plain_vector')")

    ours = _seconds(lambda: pg.search.add("corpus", _read(path), create=True, progress=note_memory))
    plain.execute("CHECKPOINT")
    theirs = _seconds(copy)
    figures = {"pgconsole": ours, "COPY into a table with a GIN index": theirs}
    harness.report(f"Loading {DOCUMENTS:,} documents", figures, "s", lower_is_better=True)
    print(f"  {ours / theirs:.2f}× the plain table's time (target: at most 3×)")
    print(f"  client memory: {memory[len(memory) // 10]:.0f} MB after a tenth, {max(memory):.0f} MB at most")
    ((plain_bytes,),) = plain.execute("SELECT pg_total_relation_size('plain')")
    print(f"  size: {pg.search.indexes()[0].bytes / 2**20:,.0f} MB against {plain_bytes / 2**20:,.0f} MB")
    plain.execute("VACUUM ANALYZE")
    plain.execute("CHECKPOINT")


def classes() -> dict[str, list[list[str]]]:
    chance = random.Random(2)
    queries = {}
    for size in (1, 2, 3):
        for band, (first, last) in BANDS.items():
            name = f"{size} {band}"
            queries[name] = [chance.sample(WORDS[first:last], size) for _ in range(QUERIES_A_CLASS)]
        if size > 1:
            queries[f"{size} mixed"] = [
                [
                    chance.choice(WORDS[first:last])
                    for first, last in chance.sample(list(BANDS.values()), size)
                ]
                for _ in range(3 * QUERIES_A_CLASS)
            ]
    return queries


def query(pg: Client, plain: psycopg.Connection[Any]) -> None:
    def ts_rank(operator: str) -> Callable[[Sequence[str]], object]:
        return lambda words: plain.execute(
            _TS_RANK, {"query": operator.join(words)}, prepare=False
        ).fetchall()

    sides = {
        "pgconsole": lambda words: pg.search.query("corpus", " ".join(words)),
        "ts_rank, any word": ts_rank(" | "),
        "ts_rank, all words": ts_rank(" & "),
    }
    every: dict[str, list[float]] = {name: [] for name in sides}
    recalls, gaps = [], []
    print(f"Median ms by class of query{'pgconsole':>14}{'any word':>12}{'all words':>12}{'of top 10':>12}")
    for name, queries in classes().items():
        medians = []
        for side, search in sides.items():
            # The better of two runs, so that each side is measured warm.
            times = [1000 * min(_seconds(search, words) for _ in range(2)) for words in queries]
            every[side] += times
            medians.append(statistics.median(times))
        shares = [recall(pg, " ".join(words)) for words in queries]
        recalls += shares
        gaps.append(medians[0] - medians[1])
        columns = "".join(f"{median:12.1f}" for median in medians)
        print(f"  {name:<27}{columns}{statistics.mean(shares):12.0%}", flush=True)
    harness.report(
        f"p95 of {len(recalls)} queries on {DOCUMENTS:,} documents (targets: 8× any word, 4× all words)",
        {side: harness.percentile(times, 95) for side, times in every.items()},
        "ms",
        lower_is_better=True,
    )
    print(f"  worst class against any word: {max(gaps):+.1f} ms (target: at most +10)")
    print(f"  share of exhaustive BM25's top 10: {statistics.mean(recalls):.1%} (target 95%)")


def recall(pg: Client, text: str) -> float:
    best = {hit.id for hit in pg.search.query("corpus", text, exhaustive=True, timeout=0).hits}
    return len(best & {hit.id for hit in pg.search.query("corpus", text).hits}) / len(best) if best else 1


def speed() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        harness.postgres() as server,
        Client(server.dsn()) as pg,
        psycopg.connect(server.dsn(), autocommit=True) as plain,
    ):
        write_corpus(path := Path(folder, "corpus.jsonl"))
        load(pg, plain, path)
        query(pg, plain)
