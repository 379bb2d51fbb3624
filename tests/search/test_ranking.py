"""Searches with more matches than are worth scoring."""

import itertools
import random
import statistics

import psycopg
import pytest

from pgconsole import Client
from pgconsole.errors import Timeout
from tests.support import execute

WORDS = [f"w{n}" for n in range(2000)]


@pytest.fixture(scope="module")
def dsn(server):
    """One corpus for the whole file, with the limit on exhaustive scoring scaled down to suit."""
    execute(server.dsn(), "CREATE DATABASE ranking TEMPLATE installed OWNER owner")
    chance = random.Random(1)
    weights = list(itertools.accumulate(1 / (place + 2) for place in range(len(WORDS))))
    documents = [
        {"id": n, "text": " ".join(chance.choices(WORDS, cum_weights=weights, k=chance.randint(5, 50))), "shelf": n % 7}
        for n in range(6000)
    ]  # fmt: skip
    with Client(server.dsn("ranking", "owner"), sweep=False) as pg:
        pg.search.add("zipf", documents, create=True)
        pg.configure("search_exhaustive", "200")
        yield pg.database.dsn
    execute(server.dsn(), "DROP DATABASE ranking WITH (FORCE)")


def scores(results):
    return [hit.score for hit in results.hits]


def test_an_approximate_result_says_so(pg):
    quick, full = pg.search.query("zipf", "w0"), pg.search.query("zipf", "w0", exhaustive=True)
    assert (quick.exact, full.exact, pg.search.query("zipf", "w900").exact) == (False, True, True)
    assert quick.notes == [f"too many matches to score them all; scored the likeliest {quick.scored}"]
    assert quick.scored < full.scored / 10
    assert quick.hits == full.hits


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ("{} {}", {}),
        ("{} {} {}", {}),
        ("{} {} {} {} {} {} {} {} {} {}", {}),
        ("{} {}", {"filter": {"shelf": 3}}),
        ("{} {} -w0", {}),
        ('"w0 w1" {}', {}),
        ('"{}" {}', {}),
        ("{} w1", {"prefix": True}),
    ],
)
def test_the_best_hits_are_not_lost(pg, shape, options):
    chance, shares = random.Random(2), []
    for _ in range(8):
        text = shape.format(*chance.sample(WORDS[1 : chance.choice([12, 60, 400])], 10))
        best = scores(pg.search.query("zipf", text, exhaustive=True, **options))
        quick = scores(pg.search.query("zipf", text, **options))
        assert len(quick) == len(best) == 10
        shares.append(sum(score >= best[-1] for score in quick) / 10)
    assert statistics.mean(shares) >= 0.95


def test_paging_goes_past_the_likeliest_matches_to_the_last(pg):
    seen, cursor = [], None
    while (page := pg.search.query("zipf", "w30", limit=60, cursor=cursor)).cursor:
        seen += page.hits
        cursor = page.cursor
    assert seen + page.hits == pg.search.query("zipf", "w30", limit=1000, exhaustive=True).hits


def test_why_gives_the_rank_among_all_matches(pg):
    hits = pg.search.query("zipf", "w0 w5", limit=47, exhaustive=True).hits
    why = pg.search.why("zipf", "w0 w5", hits[-1].id)
    assert (why.rank, why.score) == (47, pytest.approx(hits[-1].score))
    assert why.reason.startswith("ranked 47th of ")


@pytest.mark.parametrize("text", ["w0 w1", '"w0 w1 w2 w3 w4 w5"'])
def test_a_search_that_takes_too_long_is_stopped_and_sampled(pg, text):
    with pytest.raises(Timeout, match="ran out of time"):
        pg.search.query("zipf", text, timeout=0.000_001)
    assert (pg.search.samples()[0].reason, pg.search.samples()[0].text) == ("slow", text)


def test_the_default_timeout_holds_in_sql_too(conn):
    with pytest.raises(psycopg.errors.QueryCanceled), conn.transaction():
        conn.execute("SELECT pgconsole.configure('search_timeout', '1 microsecond')")
        conn.execute("SELECT * FROM pgconsole.search('zipf', 'w0')")


def test_a_search_leaves_the_callers_settings_alone(conn):
    settings = "SELECT name, setting FROM pg_settings ORDER BY 1"
    conn.execute("SELECT similarity('a', 'b'); SET pg_trgm.similarity_threshold = 0.7; DO 'BEGIN END'")
    with conn.transaction():
        before = conn.execute(settings).fetchall()
        conn.execute("SELECT * FROM pgconsole.search('zipf', 'w0 misspeled')")
        assert conn.execute(settings).fetchall() == before


def test_explain_shows_the_statements_that_ran_and_they_are_healthy(pg, conn):
    for text, options in [
        ("w0 w7", {}),
        ("w900 wrnog", {}),
        ('"w1 w2" w19', {"prefix": True, "filter": {"shelf": 1}}),
    ]:
        hits = pg.search.query("zipf", text, **options).hits
        steps = pg.search.explain("zipf", text, timeout=0, **options)
        assert [step.plan.findings for step in steps] == [()] * len(steps)
        assert any("Bitmap Index Scan" in node.label for node in steps[-1].plan.nodes)
        ((answer,),) = conn.execute(steps[-1].plan.sql.encode())
        assert [hit["id"] for hit in answer["hits"]][:10] == [hit.id for hit in hits]


def test_the_plan_does_not_turn_generic_after_five_runs(pg):
    def ranking():
        return [
            (node.label, node.estimated_rows) for node in pg.search.explain("zipf", "w900")[-1].plan.nodes
        ]

    first = ranking()
    for _ in range(8):
        pg.search.explain("zipf", "w0")
    assert ranking() == first
