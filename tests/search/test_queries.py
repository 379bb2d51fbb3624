"""What a query means, and what comes back."""

import math
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgconsole import Client
from pgconsole.errors import InvalidInput, NotFound

ARTICLES = {
    "queue": ("Postgres queue", "Workers claim jobs with row locks, the state of the art."),
    "cache": ("A cache", "Postgres caches pages. A queue forms behind a state in an art show."),
    "cafe": ("Café society", "The barista’s naïve résumé, and/or <b>part</b> AB-1234x."),
    "tokyo": ("東京タワー", "東京は日本の首都です"),
    "kyoto": ("京都", "京都は古い町です"),
    "run": ("Running", "Vitamin A helps a runner; database tuning does not."),
    "data": ("Data", "They run on vitamin D and data."),
}


@pytest.fixture
def search(pg):
    documents = [{"id": id, "title": title, "body": body} for id, (title, body) in ARTICLES.items()]
    pg.search.add("articles", documents, create=True)
    return lambda text, **options: pg.search.query("articles", text, **options)


def ids(results):
    return [hit.id for hit in results.hits]


def marked(hit):
    return [hit.snippet[start:stop] for start, stop in hit.spans]


@pytest.mark.parametrize("swept", [False, True])
def test_what_queries_match(pg, search, swept):
    if swept:
        pg.sweep()
    expected = {
        "postgres queue": ["queue", "cache"],
        "what queue do workers prefer?": ["queue", "cache"],
        '"postgres queue"': ["queue"],
        "“postgres queue”": ["queue"],
        '"queue postgres"': [],
        '"queue workers"': [],  # The title ends and the body begins.
        '"row locks" cache': ["queue"],
        '"row locks': ["queue"],
        '"row locks" "caches pages"': [],
        '"row locks" OR "caches pages"': ["cache", "queue"],
        '"row locks" or barista': ["cafe", "queue"],
        "barista or workers": ["cafe", "queue"],
        "postgres -workers": ["cache"],
        "postgres\N{NO-BREAK SPACE}-workers": ["cache"],
        'postgres -"row locks"': ["cache"],
        'postgres -"locks row"': ["queue", "cache"],
        "postgres -work*": ["cache"],
        '"state of the art"': ["queue"],
        'state -"state of the art"': ["cache"],
        '"vitamin a"': ["run"],
        'vitamin -"vitamin a"': ["data"],
        "vitamin -they": ["run"],
        '"postgres quue"': [],
        "cafe": ["cafe"],
        "CAFÉ": ["cafe"],
        unicodedata.normalize("NFD", "résumé"): ["cafe"],
        "barista's": ["cafe"],
        "barista’s": ["cafe"],
        "part": ["cafe"],
        "東京": ["tokyo"],
        "首都": ["tokyo"],
        "町": ["kyoto"],
        "datab*": ["run"],
        "*arist*": ["cafe"],
        "*nning": ["run"],  # Not "run", though it has the same stem.
    }
    found = {text: ids(search(text)) for text in expected}
    assert {text: sorted(hits) for text, hits in found.items()} == {t: sorted(h) for t, h in expected.items()}
    assert found["postgres queue"] == ["queue", "cache"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("b-123", ["cafe"]), ("ow loc", ["queue"]), ("the art", ["queue"]), ("ow cla", []), ("RISTA", ["cafe"])],
)
def test_substring(search, text, expected):
    assert ids(search(text, substring=True)) == expected


def test_a_substring_keeps_its_punctuation(pg):
    texts = ["C++ guide", "cooking", "50% off", "150 chairs", "Café’s menu"]
    pg.search.add("notes", [{"id": n, "body": text} for n, text in enumerate(texts)], create=True)
    found = [ids(pg.search.query("notes", text, substring=True)) for text in ("c++", "50%", "FE'S  m")]
    assert found == [["0"], ["2"], ["4"]]


def test_a_quoted_stop_word_is_not_reported_as_dropped(search):
    assert search('"the" barista').notes == []
    assert search("the barista").notes == search('"the"').notes == ["too common to be indexed: the"]


def test_a_query_with_nothing_to_look_for_says_so(search):
    for text, note in {
        "the of": "too common to be indexed: the, of",
        "?!&|": "the query has no words",
        "": "the query has no words",
        "-postgres": "the query only excludes; add a word to look for",
        "zzzzzz": "in no document: zzzzzz",
    }.items():
        results = search(text)
        assert (results.hits, results.notes, results.exact) == ([], [note], True)


def test_no_text_is_a_syntax_error(pg, search):
    fragments = st.sampled_from(
        [*"\"'\\-*%_:&|!()<>{}~$ \0\ud800東é😀“", " or ", "the", "queue", "<->", "postgrs"]
    )

    @given(st.lists(fragments | st.text(max_size=3), max_size=12).map("".join), st.booleans(), st.booleans())
    def check(text, prefix, substring):
        options = {"prefix": prefix, "substring": substring}
        found = "queue" in ids(search(text, **options))
        assert (pg.search.why("articles", text, "queue", **options).verdict == "ranked") == found

    check()


@pytest.mark.parametrize(
    "text",
    ["queue " + "x" * 100_000, "queue " + " ".join(f"w{n}" for n in range(5000)), "queue " + "東京" * 3000],
    ids=["word", "words", "ideographs"],
)
def test_a_huge_query_is_cut_and_says_so(search, text):
    results = search(text)
    assert "queue" in ids(results)
    assert not results.exact
    assert "the query is too long; its last words were left out" in results.notes


def test_scores_are_bm25_with_field_weights(pg):
    documents = [
        {"id": 1, "title": "apple", "body": "apple pear pear"},
        {"id": 2, "title": "plum", "body": "pear"},
        {"id": 3, "title": "fig", "body": None},
    ]
    pg.search.add("fruit", documents, create=True, fields={"title": 3, "body": 1})

    def bm25(frequency, holders, length):
        rarity = math.log(1 + (3 - holders + 0.5) / (holders + 0.5))
        return rarity * frequency * 2.2 / (frequency + 1.2 * (0.25 + 0.75 * length / (13 / 3)))

    first, second = pg.search.query("fruit", "apple pear").hits
    assert first.score == pytest.approx(bm25(4, 1, 6) + bm25(2, 2, 6))
    assert second.score == pytest.approx(bm25(1, 2, 4))
    parts = pg.search.breakdown("fruit", "apple pear", 1)
    assert [(part.word, part.frequency, part.documents) for part in parts] == [
        ("apple", pytest.approx(4), 1),
        ("pear", pytest.approx(2), 2),
    ]
    assert sum(part.score for part in parts) == pytest.approx(first.score)


def test_typos_are_corrected_and_the_result_says_so(search):
    results = search("Postgers quue -barsta")
    assert (ids(results), results.corrected) == (["queue", "cache"], "postgres queue -barsta")
    assert [term.kind for term in results.terms] == ["corrected", "corrected", "excluded"]
    assert search("databsae tunning").corrected == "database tuning"
    assert search("vittamen").corrected == "vitamin"
    assert search("postgres").corrected is None
    assert ids(search("postgers", correct=False)) == []
    assert ids(search("1235x")) == []


def test_a_removed_word_is_no_longer_suggested(pg, search):
    pg.sweep()
    pg.search.remove("articles", ["cafe"])
    assert search("barsta").corrected is None
    assert search("bari", prefix=True).terms[0].matched == []


def test_the_last_word_may_be_a_prefix(search):
    assert ids(search("data")) == ["data"]
    assert ids(search("data", prefix=True)) == ["data", "run"]
    assert ids(search("data ", prefix=True)) == ["data"]
    assert ids(search("bari", prefix=True)) == ["cafe"]
    unasked = search("bari")
    assert (ids(unasked), unasked.corrected) == (["cafe"], "barista")


def test_each_index_has_its_language(pg):
    pg.search.add("de", [{"id": 1, "text": "Die Häuser"}], create=True, language="german")
    pg.search.add("any", [{"id": 1, "text": "The Who"}], create=True, language="simple")
    assert ids(pg.search.query("de", "haus", correct=False)) == ["1"]
    assert ids(pg.search.query("any", '"the who"')) == ["1"]
    with pytest.raises(InvalidInput, match=r"no language 'klingon'.*english"):
        pg.search.create("x", language="klingon")


def test_filters_are_json_containment(pg):
    documents = [
        {"id": 1, "text": "lamp", "price": 1.0, "tags": ["red", "new"], "maker": {"land": "se"}},
        {"id": 2, "text": "lamp", "price": 2, "tags": ["red"], "maker": {"town": "se"}, "sale": None},
    ]
    pg.search.add("shop", documents, create=True)
    for filter, expected in [
        ({}, ["1", "2"]),
        ({"price": 1}, ["1"]),
        ({"tags": ["red"]}, ["1", "2"]),
        ({"tags": ["new", "red"]}, ["1"]),
        ({"maker": {"land": "se"}}, ["1"]),
        ({"sale": None}, ["2"]),
        ({"price": "1"}, []),
        ({"it's": "%s \\"}, []),
    ]:
        assert sorted(ids(pg.search.query("shop", "lamp", filter=filter))) == expected, filter
    with pytest.raises(InvalidInput, match="filter must be a JSON object"):
        pg.search.query("shop", "lamp", filter=["red"])


def test_snippets_are_text_with_spans(pg, search):
    (hit,) = search("naive resume part").hits
    assert (hit.snippet, hit.field) == (ARTICLES["cafe"][1], "body")
    assert marked(hit) == ["naïve", "résumé", "part"]
    assert marked(search("首都").hits[0]) == ["首都"]

    body = "alpha " + "filler  words, 東京 😀 " * 500 + "Alpha meets Omega. " + "more text " * 500
    pg.search.add("articles", [{"id": "long", "body": body}])
    (hit,) = search("alpha omega").hits
    assert marked(hit) == ["Alpha", "Omega"]
    assert len(hit.snippet) <= 200
    assert f" {hit.snippet} " in body


def test_snippets_are_made_for_the_page_only(pg, superuser_dsn):
    pg.search.add("many", [{"id": n, "text": "common"} for n in range(50)], create=True)
    with Client(superuser_dsn, sweep=False) as root, root.database.connect() as conn, conn.transaction():
        conn.execute("SET track_functions = pl")
        assert root.search.query("many", "common", limit=3, conn=conn).scored == 50
        calls = conn.execute(
            "SELECT calls FROM pg_stat_xact_user_functions WHERE funcname = 'search_snippet'"
        )
        assert calls.fetchone() == (3,)


def test_pages_neither_repeat_nor_skip_while_the_index_changes(pg):
    pg.search.add("pages", [{"id": n, "text": "word " * (1 + n % 3) + "pad"} for n in range(25)], create=True)
    expected = ids(pg.search.query("pages", "word", limit=100))
    seen, cursor = [], None
    for page in range(5):
        results = pg.search.query("pages", "word", limit=5, cursor=cursor)
        seen += ids(results)
        cursor = results.cursor
        pg.search.add("pages", [{"id": f"other{page}", "text": "unrelated " * 50}])
    assert (seen, cursor) == (expected, None)


def test_bad_arguments_are_named(pg, search):
    for cursor in ("nonsense", "", "e30=", search("postgres", limit=1).cursor):
        with pytest.raises(InvalidInput, match="cursor does not belong"):
            search("queue", cursor=cursor)
    with pytest.raises(InvalidInput, match="limit must be from 1 to 1,000"):
        search("queue", limit=0)
    with pytest.raises(NotFound, match="no search index 'artcles'; choose from articles"):
        pg.search.query("artcles", "queue")


def test_from_sql_under_any_settings(search, conn):
    conn.execute("SET search_path = ''; SET standard_conforming_strings = off; SET extra_float_digits = -5")
    conn.execute(
        "SET default_text_search_config = simple; SET datestyle = german; SET timezone = 'Asia/Kolkata'"
    )
    rows = conn.execute("SELECT id, score, corrected FROM pgconsole.search('articles', 'postgers queues')")
    assert rows.fetchall() == [
        (hit.id, pytest.approx(hit.score), "postgres queues") for hit in search("postgers queues").hits
    ]


async def test_async(apg):
    assert (
        await apg.search.add("notes", ({"id": n, "text": f"note n{n}"} for n in range(3)), create=True) == 3
    )
    assert await apg.search.rebuild("notes") == 3
    assert ids(await apg.search.query("notes", "n1")) == ["1"]
    assert (await apg.search.why("notes", "n1", 1)).rank == 1


def test_why(pg, search):
    pg.search.add("narrow", [{"id": 1, "title": "lamp", "note": "brass"}], create=True, fields=["title"])
    for text, id, options, expected in [
        ("postgres queue", "queue", {}, "ranked 1st of 2"),
        ("postgres workers", "cache", {}, "ranked 2nd of 2; it lacks workers"),
        ("queue", "nope", {}, "not indexed: the index has no document with the id 'nope'"),
        ("queue", "cache", {"filter": {"title": "x"}}, 'filtered out: the filter wants title to contain "x"'),
        ("queue -pages", "cache", {}, "excluded: the document has what the query excludes: pages"),
        ("runner", "data", {}, 'stemmed differently: the query\'s "runner" is looked up as "runner", but'),
        ("barista", "queue", {}, "no match: the document has none of the query's words"),
        ('"queue postgres"', "queue", {}, "no match: the document has words of the phrase, but not together"),
        ('"row locks" cache', "cache", {}, "no match: the document lacks a quoted word: row, locks"),
        ('"vitamin a"', "data", {}, "no match: the document has the indexed words"),
        ("the", "queue", {}, "empty query: "),
    ]:
        assert str(pg.search.why("articles", text, id, **options)).startswith(expected)
    assert str(pg.search.why("narrow", "brass", 1)) == (
        'not indexed: "brass" is in the field note, which is not searched'
    )


def test_slow_and_empty_searches_are_sampled(pg, dsn, search):
    search("postgres")
    search("zzzzzz", filter={"title": "x"}, prefix=True)
    search("zzzzzz", filter={"title": "x"}, prefix=True)
    search("unrecorded", record=False)
    for options in ({"actor": "someone"}, {"read_only": True}):
        with Client(dsn, sweep=False, **options) as other:
            assert other.search.query("articles", "yyyyyy").hits == []
    pg.configure("search_slow", "0")
    search("queue")
    assert [(s.reason, s.text, s.filter, s.prefix, s.times) for s in pg.search.samples()] == [
        ("slow", "queue", None, False, 1),
        ("empty", "zzzzzz", {"title": "x"}, True, 2),
    ]


def test_the_sample_is_bounded_and_never_waits(pg, conn, search):
    conn.execute("SELECT pgconsole.search_page('articles', 'x' || n) FROM generate_series(1, 300) n")
    assert 50 < len(pg.search.samples("articles")) <= 128
    with conn.transaction():
        search("zzzzzz", conn=conn)
        assert search("zzzzzz").hits == []


def test_why_tells_a_missing_row_from_one_that_the_index_missed(pg, conn):
    conn.execute("CREATE TABLE posts (id integer PRIMARY KEY, body text)")
    pg.search.attach("posts", "posts", ["body"])
    conn.execute("ALTER TABLE posts DISABLE TRIGGER USER; INSERT INTO posts VALUES (1, 'queue')")
    reasons = [pg.search.why("posts", "queue", id).reason for id in (1, 2, "two")]
    assert "triggers off" in reasons[0] and all("no such row" in reason for reason in reasons[1:])


def test_a_document_of_very_many_fields(pg):
    fields = {f"note{number}": f"word{number}" for number in range(20_000)}
    pg.search.add("wide", [{"id": 1, **fields}], create=True)
    assert [hit.id for hit in pg.search.query("wide", "word9999").hits] == ["1"]
