import json

import psycopg
import pytest

from pgconsole import InvalidInput, NotFound


@pytest.fixture(autouse=True)
def views(conn):
    conn.execute("""
        CREATE TABLE sales AS SELECT 1 AS id;
        CREATE MATERIALIZED VIEW keyed AS TABLE sales;
        CREATE UNIQUE INDEX ON keyed (id);
        CREATE MATERIALIZED VIEW "Odd; name" AS TABLE sales WITH NO DATA;
        INSERT INTO sales VALUES (2)""")


def test_a_keyed_view_is_refreshed_while_it_is_being_read(pg, dsn, conn):
    with psycopg.connect(dsn) as reader:
        reader.execute("TABLE keyed")
        assert pg.views.refresh("keyed").concurrent
    assert conn.execute("SELECT count(*) FROM keyed").fetchone() == (2,)
    odd, keyed = pg.views.list()
    assert (keyed.name, keyed.concurrent, odd.populated, odd.refreshed_at) == (
        "public.keyed",
        True,
        False,
        None,
    )
    assert keyed.bytes > 0 and keyed.refreshed_seconds_ago >= keyed.refresh_seconds > 0


def test_the_list_does_not_wait_for_a_blocking_refresh(pg, conn):
    with conn.transaction():
        assert not pg.views.refresh('public."Odd; name"', conn=conn).concurrent
        assert [view.refreshing for view in pg.views.list()] == [True, False]
    assert pg.views.list()[0].populated


def test_other_names_are_refused(pg):
    for name in ("sales", "absent"):
        with pytest.raises(NotFound, match="views list"):
            pg.views.refresh(name)
    for name in ("keyed; DROP TABLE sales", "a.b.c.d", "", "other.public.keyed"):
        with pytest.raises((InvalidInput, NotFound), match="views list"):
            pg.views.refresh(name)


def test_commands(cli):
    assert "refreshed public.keyed concurrently" in cli("views", "refresh", "keyed").stdout
    assert "lets readers carry on" in cli("views", "list").stdout
    assert json.loads(cli("views", "list", "--json").stdout)[1]["refreshed_at"]
