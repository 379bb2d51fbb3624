import pytest

from pgconsole import Client, InvalidInput, PermissionDenied, Timeout
from pgconsole.db.install import install

CATALOG = """
    SELECT pg_describe_object(classid, objid, 0)
    FROM (SELECT DISTINCT classid, objid FROM pg_depend WHERE objid >= 16384) d
    WHERE NOT EXISTS (SELECT FROM pg_depend e WHERE (e.classid, e.objid) = (d.classid, d.objid) AND e.deptype = 'e')
"""


def test_everything_goes_and_the_applications_tables_and_the_extensions_stay(pg, conn, cli, new_role):
    conn.execute("CREATE TABLE articles (id int PRIMARY KEY, title text) PARTITION BY RANGE (id)")
    conn.execute("CREATE TABLE articles_1 PARTITION OF articles DEFAULT")
    conn.execute("CREATE TABLE notes AS SELECT 1 AS id, 'kept' AS body")
    conn.execute("ALTER TABLE notes ADD PRIMARY KEY (id)")
    pg.search.attach("articles", "articles", ["title"])
    pg.search.attach("notes", "notes", ["body"])
    pg.search.create("stored")
    pg.jobs.enqueue("send")
    role, _ = new_role("app")
    pg.health.grant(role, "app")

    refusal = cli("uninstall", status=1).stderr
    assert "1 unfinished job" in refusal and "articles_1, notes" in refusal and "--yes" in refusal
    assert "removed pgconsole" in cli("uninstall", "--yes").stdout

    assert [name for (name,) in conn.execute(CATALOG) if "pgconsole" in name or "trigger" in name] == []
    assert conn.execute(
        "SELECT count(*) FROM pg_shdepend WHERE refobjid = %s::regrole", [role]
    ).fetchone() == (0,)
    conn.execute("INSERT INTO articles VALUES (1, 'still writable')")
    assert conn.execute("SELECT unaccent(body) FROM notes").fetchall() == [("kept",)]
    assert "pgconsole init" in cli("uninstall", "--yes", status=1).stderr
    assert install(conn)[0] == 0


def test_it_refuses_while_others_objects_depend_on_it(pg, conn, cli, database):
    conn.execute(f"ALTER DATABASE {database} SET standard_conforming_strings = off")
    conn.execute("""
        CREATE VIEW backlog AS SELECT count(*) FROM pgconsole.all_jobs;
        CREATE TABLE exports (
            job bigint REFERENCES pgconsole.jobs,
            welcome bigint DEFAULT pgconsole.enqueue('hi'), copy pgconsole.tasks);
        CREATE TABLE pgconsole.my_notes (id serial);
        CREATE FUNCTION pgconsole.mine() RETURNS int RETURN 1;
        CREATE FUNCTION on_signup() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN PERFORM PGConsole.enqueue('hi'); END $$;
        CREATE FUNCTION archive() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;
        CREATE TRIGGER archive AFTER INSERT ON pgconsole.finished_jobs EXECUTE FUNCTION archive();
    """)
    assert pg.health.removal().obstacles == [
        "column copy of table public.exports",
        "constraint exports_job_fkey on table public.exports",
        "default value for column welcome of table public.exports",
        "function pgconsole.mine()",
        "function public.on_signup()",
        "sequence pgconsole.my_notes_id_seq",
        "table pgconsole.my_notes",
        "trigger archive on table pgconsole.finished_jobs",
        "view public.backlog",
    ]
    assert "view public.backlog" in cli("uninstall", "--yes", status=1).stderr
    with pytest.raises(InvalidInput, match="nothing was removed"):
        pg.health.uninstall()
    assert conn.execute("SELECT * FROM backlog").fetchone() == (0,)


def test_it_gives_way_to_a_session_that_is_using_the_schema_and_needs_the_owner(pg, sessions, new_role):
    role, operator_dsn = new_role("operator")
    pg.health.grant(role, "operator")
    with (
        Client(operator_dsn, sweep=False) as operator,
        pytest.raises(PermissionDenied, match="connect as owner"),
    ):
        operator.health.uninstall()
    sessions.open("BEGIN", "SELECT pgconsole.enqueue('send')")
    with pytest.raises(Timeout, match="nothing was removed"):
        pg.health.uninstall()
    assert pg.jobs.count() == 0
