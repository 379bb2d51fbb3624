import json

from pgconsole.search.loading import BATCH_DOCUMENTS

CSV = """SKU;Title;body;kind
a;Job queue;Workers claim jobs from the queue;guide
b;Cache;Keys \x1b[2J expire and a queue does not;note
c;Search;Ranking by relevance;guide
"""


def test_load_then_query_explain_and_why(cli, pg, tmp_path):
    (file := tmp_path / "export.csv").write_text(CSV, "utf-8-sig")
    assert "loaded 3 documents into docs" in cli("search", "load", "docs", file, "--id", "sku").stdout
    assert pg.search.query("docs", "queue").hits[0].fields["title"] == "Job queue"

    printed = cli("search", "query", "docs", "queeu").stdout
    assert "2 matches" in printed and "queeu" in printed and "\x1b" not in printed
    assert printed.index("Job queue") < printed.index("Cache")
    page = json.loads(
        cli("search", "query", "docs", "queue", "--filter", '{"kind": "note"}', "--json").stdout
    )
    assert [hit["id"] for hit in page["hits"]] == ["b"]

    explained = cli("search", "explain", "docs", "the queues").stdout
    assert "stop word" in explained and "Scan" in explained and "Function Scan on search" not in explained
    assert "ranked 2nd of 2" in cli("search", "why", "docs", "queue", "b").stdout
    assert pg.search.samples() == []


def test_a_bad_record_is_named_by_its_line_and_nothing_is_loaded(cli, pg):
    good = "".join(f'{{"id": {n}, "body": "text"}}\n\n' for n in range(BATCH_DOCUMENTS + 5))
    line = good.count("\n") + 1
    for bad in ('{"id": "x", "body": "\\u0000"}', '{"id": ["x"]}', '{"id": "x",'):
        refused = cli("search", "load", "docs", "-", input=f"{good}{bad}\n{good}", status=1)
        assert f"nothing was loaded: line {line}: " in refused.stderr
    misspelt = cli("search", "load", "docs", "-", "-f", "bdoy", input=good, status=1)
    assert "no document has the field 'bdoy'" in misspelt.stderr
    assert "no documents" in cli("search", "load", "docs", "-", status=1).stderr
    assert pg.search.indexes() == []


def test_attach_list_rebuild_and_detach(cli, pg, conn):
    conn.execute("CREATE TABLE posts (id int PRIMARY KEY, title text, body text, state text)")
    conn.execute("INSERT INTO posts SELECT g, 'post ' || g, 'running', 'draft' FROM generate_series(1, 30) g")
    attached = cli("search", "attach", "posts", "posts", "-f", "title=3,body", "--filter-by", "state")
    assert attached.stdout == "attached posts: 30 documents\n"
    assert "title×3, body" in cli("search", "list").stdout
    assert (
        json.loads(cli("search", "rebuild", "posts", "--language", "simple", "--json").stdout)["documents"]
        == 30
    )
    assert pg.search.query("posts", "running", filter={"state": "draft"}).terms[0].lexemes == ["running"]
    assert "--yes" in cli("search", "detach", "posts", status=1).stderr
    cli("search", "detach", "posts", "--yes")
    assert pg.search.indexes() == [] and conn.execute("TABLE posts").rowcount == 30


def test_samples_remove_and_drop(cli, pg):
    pg.search.add("docs", [{"id": 1, "body": "one"}, {"id": 2, "body": "two"}], create=True)
    pg.search.query("docs", "kubernetes")
    assert "kubernetes" in cli("search", "samples").stdout
    assert cli("search", "remove", "docs", "1", "9").stdout == "removed 1 document, 1 not found\n"
    assert "and its 1 document?" in cli("search", "drop", "docs", status=1).stderr
    cli("search", "drop", "docs", "-y")
    assert pg.search.indexes() == []
