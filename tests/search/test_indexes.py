"""Storing documents, following tables, and who may look."""

import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from pgconsole import Client
from pgconsole.db.install import install
from pgconsole.errors import InvalidInput, NotFound, PermissionDenied
from pgconsole.search import loading
from pgconsole.search.results import BadDocument
from tests.support import execute


def found(pg, text, index="posts", **options):
    return sorted(hit.id for hit in pg.search.query(index, text, limit=1000, correct=False, **options).hits)


def table(conn, kind):
    ((name,),) = conn.execute("SELECT pgconsole.search_table(i, %s) FROM pgconsole.search_indexes i", (kind,))
    return name


def assert_statistics_are_exact(pg, conn):
    pg.sweep()
    kept = dict(conn.execute(f"SELECT token, count FROM {table(conn, 'tokens')}").fetchall())
    documents = table(conn, "documents")
    recounted = conn.execute(
        f"""SELECT token, count(*) FROM {documents}, unnest(tsvector_to_array(vector)) token GROUP BY 1
        UNION ALL SELECT '~documents', count(*) FROM {documents}
        UNION ALL SELECT '~length', sum(length) FROM {documents}"""
    )
    assert kept == dict(recounted.fetchall())


def assert_mirrors_posts(pg, conn):
    indexed = conn.execute(f"SELECT id::int, fields ->> 'title' FROM {table(conn, 'documents')} ORDER BY 1")
    assert indexed.fetchall() == conn.execute("SELECT id, title FROM posts ORDER BY 1").fetchall()
    assert_statistics_are_exact(pg, conn)


@pytest.fixture
def posts(conn):
    conn.execute("CREATE TABLE posts (id int PRIMARY KEY, title text, body text, status text, views int)")
    conn.execute("INSERT INTO posts VALUES (1, 'apple', NULL, 'draft'), (2, NULL, 'pear', 'live')")


@pytest.fixture
def attached(pg, posts):
    assert pg.search.attach("posts", "posts", {"title": 2, "body": 1}, filters=["status"]) == 2


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(loading, "BATCH_DOCUMENTS", 3)


def test_documents_are_replaced_and_removed(pg, conn):
    assert (pg.search.create("posts"), pg.search.create("posts")) == (True, False)
    pg.search.add("posts", [{"id": 1, "text": "old"}, {"id": "2", "text": "old"}, {"id": 2, "tags": ["new"]}])
    pg.search.add("posts", [{"id": 1.0, "text": "new"}, {"id": 3}])
    assert (found(pg, "old"), found(pg, "new")) == ([], ["1", "2"])
    assert pg.search.remove("posts", [1, "missing"]) == 1
    (index,) = pg.search.indexes()
    assert (index.name, index.documents, index.table, index.state) == ("posts", 2, None, "ready")
    assert index.bytes > 0
    assert_statistics_are_exact(pg, conn)
    with pytest.raises(InvalidInput, match="exists with language english"):
        pg.search.create("posts", language="french")
    with pytest.raises(InvalidInput, match="stores its own documents"):
        pg.search.detach("posts")
    pg.search.drop("posts")
    assert pg.search.indexes() == []


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ({"text": "x"}, 'no "id"'),
        ({"id": [1]}, "neither text nor a number"),
        ({"id": "x" * 3000}, "longer than 1,000 bytes"),
        ("text", "not an object"),
        ({"id": 1, "text": "\0"}, "NUL"),
        ({"id": 1, "size": float("nan")}, "NaN"),
    ],
)
def test_a_bad_document_is_named_and_nothing_is_loaded(pg, small_batches, bad, reason):
    with pytest.raises(BadDocument, match=f"document 8: .*{reason}") as refused:
        pg.search.add("posts", [*({"id": n} for n in range(7)), bad, {"id": 9}], create=True)
    assert refused.value.position == 8
    assert pg.search.indexes() == []


def test_a_load_is_streamed_and_can_be_stopped(pg, small_batches):
    read, steps = [], []

    def documents():
        for n in range(100):
            read.append(n)
            yield {"id": n}

    pg.search.create("posts")
    assert (
        pg.search.add("posts", documents(), progress=lambda *step: steps.append(step) or len(steps) < 2) == 0
    )
    assert (steps, len(read)) == ([(3, None), (6, None)], 7)
    assert pg.search.indexes()[0].documents == 0


def test_documents_join_the_callers_transaction(pg, conn, small_batches):
    pg.search.create("posts")
    with conn.transaction(force_rollback=True):
        pg.search.add("posts", [{"id": 1, "text": "apple"}], conn=conn)
        with pytest.raises(BadDocument):
            pg.search.add("posts", [*({"id": n, "text": "apple"} for n in range(2, 9)), {}], conn=conn)
        assert (found(pg, "apple", conn=conn), found(pg, "apple")) == (["1"], [])
    assert found(pg, "apple") == []


@pytest.mark.parametrize("fields", [{}, {"a": 0}, {"a": "2"}, dict(zip("abcde", range(1, 6), strict=True))])
def test_bad_weights_are_refused(pg, fields):
    with pytest.raises(InvalidInput, match="weight"):
        pg.search.create("posts", fields=fields)


def test_an_index_follows_its_table(pg, conn, attached):
    assert found(pg, "apple pear") == ["1", "2"]  # Each has a NULL column.
    with conn.transaction(force_rollback=True):
        conn.execute("INSERT INTO posts VALUES (3, 'apple')")
        assert (found(pg, "apple", conn=conn), found(pg, "apple")) == (["1", "3"], ["1"])
    for statement, expected in [
        ("INSERT INTO posts VALUES (1, 'fig'), (3, 'apple') ON CONFLICT (id) DO UPDATE SET title = 'fig'", ["3"]),
        ("UPDATE posts SET id = id + 10", ["13"]),
        ("MERGE INTO posts USING abs(11) n ON id = n WHEN MATCHED THEN UPDATE SET title = 'apple'", ["11", "13"]),
        ("DELETE FROM posts WHERE id = 13", ["11"]),
        ("TRUNCATE posts", []),
        ("INSERT INTO posts VALUES (5, 'apple', '', 'live')", ["5"]),
    ]:  # fmt: skip
        conn.execute(statement)
        assert found(pg, "apple") == expected, statement
    assert found(pg, "apple", filter={"status": "draft"}) == []
    assert found(pg, "apple", filter={"status": "live"}) == ["5"]
    assert_mirrors_posts(pg, conn)
    with pytest.raises(InvalidInput, match="cannot filter by views"):
        found(pg, "apple", filter={"views": 1})
    with pytest.raises(InvalidInput, match="write to that table"):
        pg.search.add("posts", [{"id": 1}])


def test_an_update_of_other_columns_writes_nothing(pg, conn, attached):
    pg.sweep()
    conn.execute("UPDATE posts SET views = 7")
    assert conn.execute(f"SELECT count(*) FROM {table(conn, 'changes')}").fetchone() == (0,)


def test_a_row_that_another_trigger_rewrites_is_indexed_as_it_ends_up(pg, conn, attached):
    conn.execute(
        """CREATE FUNCTION retitle() RETURNS trigger LANGUAGE plpgsql AS
        $$ BEGIN UPDATE posts SET title = 'final' WHERE id = NEW.id; RETURN NULL; END $$;
        CREATE TRIGGER retitle AFTER INSERT ON posts FOR EACH ROW EXECUTE FUNCTION retitle();
        INSERT INTO posts VALUES (3, 'first')"""
    )
    assert (found(pg, "first"), found(pg, "final")) == ([], ["3"])


def test_odd_names_and_keys(pg, conn):
    conn.execute(
        """CREATE SCHEMA "My %s"; CREATE TABLE "My %s"."T'1" ("when" timestamptz NOT NULL UNIQUE, "a ""%b" text[]);
        INSERT INTO "My %s"."T'1" VALUES ('2020-01-01 00:00Z', '{apple,pear}')"""
    )
    pg.search.attach("it's %s", '"My %s"."T\'1"', ['a "%b'], key="when")
    conn.execute("""SET timezone = 'Asia/Tokyo'; UPDATE "My %s"."T'1" SET "a ""%b" = '{apple,fig}'""")
    assert found(pg, "apple", "it's %s") == found(pg, "fig", "it's %s") == ["2020-01-01 00:00:00+00"]


def test_attach_names_what_is_wrong(pg, posts):
    with pytest.raises(NotFound, match="no table 'nope'"):
        pg.search.attach("posts", "nope", ["title"])
    with pytest.raises(InvalidInput, match="no column 'titel'; choose from id, title"):
        pg.search.attach("posts", "posts", ["titel"])
    with pytest.raises(InvalidInput, match="status does not identify"):
        pg.search.attach("posts", "posts", ["title"], key="status")
    assert pg.search.indexes() == []


def test_detaching_leaves_the_table_as_it_was(pg, server, dsn, posts):
    def dump():
        text = subprocess.check_output(
            [server.binaries / "pg_dump", "--exclude-schema=pgconsole", dsn], text=True
        )
        return [line for line in text.splitlines() if not line.startswith("\\")]

    before = dump()
    pg.search.attach("posts", "posts", ["title"])
    pg.search.rebuild("posts")
    assert dump() != before
    pg.search.detach("posts")
    assert dump() == before


def test_a_long_document_is_cut_and_never_fails_the_write(pg, conn, attached):
    conn.execute(
        """INSERT INTO posts SELECT 3, repeat('x', 5000), 'opening ' || string_agg(md5(n::text), ' ') || ' ending'
        FROM generate_series(1, 40000) n"""
    )
    assert (found(pg, "opening"), found(pg, "ending")) == (["3"], [])
    assert pg.search.why("posts", "ending", 3, correct=False, timeout=0).verdict == "truncated"


def test_a_changed_table_still_takes_writes_and_the_index_says_so(pg, conn, attached):
    conn.execute("ALTER TABLE posts ALTER title TYPE varchar(50); INSERT INTO posts VALUES (3, 'fig')")
    assert found(pg, "fig") == ["3"]
    conn.execute("ALTER TABLE posts RENAME title TO heading; INSERT INTO posts VALUES (4, 'fig')")
    with pytest.raises(InvalidInput, match="no column title any more"):
        found(pg, "fig")
    conn.execute("ALTER TABLE posts RENAME heading TO title")
    assert not pg.search.query("posts", "fig").exact
    assert "rebuild" in pg.search.indexes()[0].problem
    pg.search.rebuild("posts")
    assert (found(pg, "fig"), pg.search.indexes()[0].problem) == (["3", "4"], None)
    conn.execute("DROP TABLE posts")
    assert "dropped" in pg.search.indexes()[0].problem
    pg.sweep()
    pg.search.detach("posts")


def test_partitions(pg, conn):
    conn.execute(
        """CREATE TABLE posts (id int PRIMARY KEY, title text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF posts FOR VALUES FROM (0) TO (10);
        CREATE TABLE high PARTITION OF posts FOR VALUES FROM (10) TO (20);
        INSERT INTO posts VALUES (1, 'apple'), (2, 'apple')"""
    )
    pg.search.attach("posts", "posts", ["title"])
    conn.execute("INSERT INTO high VALUES (15, 'apple'); UPDATE posts SET id = 11 WHERE id = 1; TRUNCATE low")
    conn.execute("CREATE TABLE top PARTITION OF posts DEFAULT; INSERT INTO top VALUES (30, 'apple')")
    assert found(pg, "apple") == ["11", "15", "30"]
    pg.sweep()
    conn.execute("TRUNCATE top")
    assert_mirrors_posts(pg, conn)
    conn.execute("ALTER TABLE posts DETACH PARTITION low; TRUNCATE low")
    assert found(pg, "apple") == ["11", "15"]
    pg.sweep()
    assert "rebuild" in pg.search.indexes()[0].problem


def test_a_stopped_attach_says_so_and_resumes(pg, conn, posts):
    conn.execute("INSERT INTO posts SELECT n, 'fig' FROM generate_series(3, 1200) n")
    assert pg.search.attach("posts", "posts", ["title"], progress=lambda done, total: False) == 1000
    assert (pg.search.indexes()[0].state, pg.search.query("posts", "apple").exact) == ("filling", False)
    assert pg.search.attach("posts", "posts", ["title"]) == 1200
    assert_mirrors_posts(pg, conn)


def test_the_backfill_comes_back_to_locked_rows(pg, conn, dsn, posts):
    execute(dsn, """SELECT pgconsole.search_attach('posts', 'posts', '{"title": 1, "body": 1}')""")
    step = "SELECT indexed, more FROM pgconsole.search_backfill('posts')"
    with conn.transaction(force_rollback=True):
        conn.execute("DELETE FROM posts WHERE id = 1")
        assert execute(dsn, step) == [(1, True)]
    assert execute(dsn, step) == [(1, False)]
    assert_mirrors_posts(pg, conn)


def test_a_delete_under_an_old_snapshot_leaves_no_ghost(pg, conn, dsn, posts):
    conn.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    pg.search.attach("posts", "posts", ["title"])
    with pytest.raises(psycopg.errors.SerializationFailure):
        conn.execute("DELETE FROM posts WHERE id = 1")
    conn.execute("ROLLBACK")
    assert_mirrors_posts(pg, conn)


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
def test_writers_of_the_same_words_do_not_wait_for_each_other(pg, conn, dsn, attached, isolation):
    with psycopg.connect(dsn, autocommit=True) as other:
        for writer in (conn, other):
            writer.execute(f"SET lock_timeout = '1s'; BEGIN ISOLATION LEVEL {isolation}")
        for first, writer in ((1000, conn), (2000, other), (3000, conn)):
            writer.execute(
                "INSERT INTO posts SELECT %s + n, 'apple' FROM generate_series(1, 150) n", (first,)
            )
        pg.sweep()
        for writer in (conn, other):
            writer.execute("COMMIT")
    assert_mirrors_posts(pg, conn)


def test_attach_and_rebuild_while_writers_and_searches_go_on(pg, conn, dsn, posts):
    conn.execute("INSERT INTO posts SELECT n, 'apple w' || n FROM generate_series(3, 1500) n")
    running = True

    def write(seed):
        chance, writes = random.Random(seed), 0
        with psycopg.connect(dsn, autocommit=True) as writer:
            while running:
                statement = chance.choice(
                    [
                        "INSERT INTO posts VALUES (%s, 'apple new') ON CONFLICT (id) DO UPDATE SET title = 'pear'",
                        "UPDATE posts SET title = title || ' more' WHERE id = %s",
                        "DELETE FROM posts WHERE id = %s",
                    ]
                )
                writer.execute(statement, (chance.randrange(1600),))
                writes += 1
        return writes

    def read():
        while running:
            assert pg.search.query("posts", "apple", timeout=0).hits

    with ThreadPoolExecutor() as pool:
        try:
            writers = [pool.submit(write, seed) for seed in range(2)]
            pg.search.attach("posts", "posts", ["title"])
            reader = pool.submit(read)
            pg.search.rebuild("posts")
        finally:
            running = False
    reader.result()
    assert all(writer.result() for writer in writers)
    assert_mirrors_posts(pg, conn)


def test_stored_documents_written_during_a_rebuild_are_kept(pg, conn):
    pg.search.add("posts", [{"id": f"{n:04}", "text": "Häuser"} for n in range(1100)], create=True)

    def meddle(done, total):
        if done == 1000:
            assert found(pg, "haus") == []
            pg.search.add("posts", [{"id": "0001", "text": "Katzen"}, {"id": "0", "text": "Katzen"}])
            pg.search.remove("posts", ["0002", "1099"])
        return True

    assert pg.search.rebuild("posts", language="german", progress=meddle) == 1099
    assert found(pg, "katze") == ["0", "0001"]
    assert pg.search.query("posts", "haus").scored == 1097
    pg.search.add("posts", [{"id": "later"}])
    assert_statistics_are_exact(pg, conn)


def test_pending_lists_are_merged_after_a_load_and_by_the_sweep(pg, conn):
    def pending():
        return conn.execute(
            "SELECT pgconsole.search_clean_pending(i) FROM pgconsole.search_indexes i"
        ).fetchone()[0]

    pg.search.add("posts", [{"id": n, "text": "apple"} for n in range(200)], create=True)
    assert pending() == 0
    pg.search.add("posts", [{"id": 1, "text": "pear"}])
    assert pg.sweep()["pending search index pages merged"] > 0
    assert pending() == 0


def test_changes_stay_bounded_when_nobody_sweeps(conn, attached):
    conn.execute("DO $$ BEGIN FOR n IN 3..650 LOOP INSERT INTO posts VALUES (n, 'fig'); END LOOP; END $$")
    assert conn.execute(f"SELECT count(*) FROM {table(conn, 'changes')}").fetchone()[0] < 1150


@pytest.fixture
def reader(server, database, superuser_dsn):
    """A role that may call every function, and has no right to any table."""
    role = f"reader_{database}"
    execute(
        superuser_dsn,
        f"""CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA pgconsole TO {role};
        GRANT SELECT ON pgconsole.schema_version TO {role};
        GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA pgconsole TO {role}""",
    )
    with Client(server.dsn(database, role), sweep=False) as client:
        yield role, client


def test_only_a_role_that_may_read_every_row_may_search(pg, conn, superuser_dsn, attached, reader):
    role, client = reader
    pg.search.query("posts", "secretive")

    def assert_refused(message):
        for attempt in (
            lambda: client.search.query("posts", "appel"),
            lambda: client.search.why("posts", "apple", 1),
            lambda: client.search.explain("posts", "apple"),
            lambda: client.search.rebuild("posts"),
            lambda: client.search.detach("posts"),
        ):
            with pytest.raises(PermissionDenied, match=message):
                attempt()
        assert (client.search.indexes()[0].documents, client.search.samples()) == (None, [])
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            execute(superuser_dsn, f"SET ROLE {role}; SELECT pgconsole.search('posts', 'apple')")

    assert_refused("may not read the indexed columns")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        execute(client.database.dsn, f"TABLE {table(conn, 'words')}")
    conn.execute(f"GRANT SELECT (id, title, body) ON posts TO {role}")
    assert_refused("may not read the indexed columns")
    conn.execute(f"GRANT SELECT (status) ON posts TO {role}")
    assert found(client, "apple") == ["1"]
    conn.execute("ALTER TABLE posts ENABLE ROW LEVEL SECURITY")
    assert_refused("row-level security")
    assert found(pg, "apple") == ["1"]


def test_a_writer_needs_no_right_to_the_index(pg, conn, attached, reader):
    role, client = reader
    conn.execute(f"GRANT INSERT ON posts TO {role}; REVOKE USAGE ON SCHEMA pgconsole FROM {role}")
    execute(client.database.dsn, "INSERT INTO posts VALUES (3, 'fig')")
    assert found(pg, "fig") == ["3"]


def test_indexes_survive_dump_and_restore(pg, server, dsn, empty_database, attached):
    pg.search.add("notes", [{"id": 1, "text": "café"}], create=True, language="french")
    copy = server.dsn(empty_database, "owner")
    dump = subprocess.check_output([server.binaries / "pg_dump", dsn])
    subprocess.run([server.binaries / "psql", "-qX", "-v", "ON_ERROR_STOP=1", copy], input=dump, check=True)
    execute(copy, "INSERT INTO posts VALUES (3, 'apple')")
    with Client(copy, sweep=False) as restored:
        assert (found(restored, "apple"), found(restored, "cafe", "notes")) == (["1", "3"], ["1"])
        restored.search.detach("posts")
    assert execute(copy, "SELECT tgname FROM pg_trigger WHERE tgrelid = 'posts'::regclass") == []


def test_extensions_are_used_where_they_live(server, empty_database):
    dsn = server.dsn(empty_database, "owner")
    with psycopg.connect(dsn, autocommit=True) as conn, Client(dsn, sweep=False) as pg:
        conn.execute('CREATE SCHEMA "Odd"; CREATE EXTENSION pg_trgm SCHEMA "Odd"; DROP SCHEMA public')
        install(conn)
        pg.search.add("posts", [{"id": 1, "text": "cafétéria"}], create=True)
        assert pg.search.query("posts", "caffeteira").corrected == "cafeteria"
        conn.execute("DROP SCHEMA pgconsole CASCADE")
        homes = conn.execute("SELECT extnamespace::regnamespace::text FROM pg_extension ORDER BY extname")
        assert homes.fetchall() == [('"Odd"',), ("pg_catalog",), ("extensions",)]


def test_a_database_that_is_not_utf8(server):
    execute(server.dsn(), "CREATE DATABASE latin OWNER owner TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'")
    with Client(server.dsn("latin", "owner"), sweep=False) as pg, pg.database.connect() as conn:
        install(conn)
        pg.search.add("posts", [{"id": 1, "text": "Un CAFÉ noir"}], create=True)
        assert [hit.spans for hit in pg.search.query("posts", "cafe").hits] == [[(3, 7)]]


def test_every_field_of_a_wide_document_is_searched(pg):
    pg.search.add("posts", [{"id": "1", **{f"f{n:03}": f"word{n}" for n in range(500)}}], create=True)
    assert [found(pg, f"word{n}") for n in (0, 199, 200, 499)] == [["1"]] * 4
    assert found(pg, '"word0 word1"') == []


def test_why_notices_a_row_that_changed_behind_the_triggers(pg, conn):
    conn.execute("CREATE TABLE animals (id int PRIMARY KEY, name text, seen timestamptz DEFAULT now())")
    conn.execute("INSERT INTO animals VALUES (1, 'zebra')")
    pg.search.attach("animals", "animals", ["name"], filters=["seen"])
    assert "rebuild" not in pg.search.why("animals", "okapi", "1").reason
    conn.execute("ALTER TABLE animals ALTER name TYPE varchar(50) USING 'okapi'")
    assert "rebuild the index" in pg.search.why("animals", "okapi", "1").reason
    conn.execute("DROP TABLE animals")
    assert pg.search.indexes()[0].table == "(dropped)"
