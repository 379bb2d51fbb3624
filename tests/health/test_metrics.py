import json
import os
import re
import signal
import subprocess
import sys
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from pgconsole import NotFound
from pgconsole.health import headroom
from tests.support import eventually, execute


def parse(text):
    families = text_string_to_metric_families(text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_metrics_print_in_the_exposition_format(pg, cli):
    pg.jobs.enqueue_many("send", [{}] * 3, queue='a "quoted" \\ queue')
    pg.cache.set("user:1", 1)
    pg.cache.get_many(["user:1", "user:2"])
    pg.cache.stats()
    samples = parse(cli("metrics").stdout)
    assert samples["pgconsole_jobs", 'a "quoted" \\ queue', "ready"] == 3
    assert samples["pgconsole_cache_hit_ratio", "user"] == 0.5
    assert samples["pgconsole_problems", "blocking", "problem"] == 0
    assert samples["pgconsole_size_bytes", "queue"] > 0
    assert samples["pgconsole_up",] == 1


def test_the_server_listens_on_loopback_and_outlives_an_outage(server, database, dsn, pg, cli):
    command = [sys.executable, "-m", "pgconsole", "metrics", "--port", "0"]
    with subprocess.Popen(
        command, env=os.environ | {"PGCONSOLE_DSN": dsn}, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            port = re.fullmatch(r"serving /metrics on 127.0.0.1 port (\d+)\n", process.stdout.readline())[1]
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def scrape():
                with opener.open(f"http://127.0.0.1:{port}/metrics") as response:
                    return parse(response.read().decode())

            pg.jobs.enqueue("send")
            assert scrape()["pgconsole_jobs", "default", "ready"] == 1
            assert "cannot listen" in cli("metrics", "--port", port, status=1).stderr

            execute(server.dsn(), f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
            execute(
                server.dsn(),
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s",
                [database],
            )
            assert scrape() == {("pgconsole_up",): 0}
            execute(server.dsn(), f"ALTER DATABASE {database} ALLOW_CONNECTIONS true")
            assert scrape()["pgconsole_up",] == 1
        finally:
            process.send_signal(signal.SIGTERM)


def shares(pg):
    return {share.part: share for share in pg.health.headroom()}


def test_headroom_divides_the_size_and_the_recent_work(pg, conn):
    conn.execute("CREATE TABLE orders AS SELECT generate_series(1, 5000) id")
    conn.execute("SELECT pg_stat_force_next_flush()")
    eventually(lambda: shares(pg)["everything else"].writes >= 5000)
    assert shares(pg)["cache"].seconds is None
    pg.sweep()
    conn.execute("UPDATE pgconsole.health_samples SET at = at - interval '10 seconds'")
    conn.execute(
        "SELECT pgconsole.cache_set('k:' || n, to_jsonb(repeat('x', 500))) FROM generate_series(1, 2000) n"
    )
    conn.execute("SELECT pg_stat_force_next_flush()")
    eventually(lambda: shares(pg)["cache"].writes >= 2000)

    now = shares(pg)
    assert list(now) == ["queue", "limiter", "cache", "search", "everything else"]
    assert now["cache"].write_share > 0.9 and now["cache"].bytes > 1_000_000 and now["cache"].seconds >= 10
    assert sum(share.size_share for share in now.values()) == pytest.approx(1)
    assert not any(share.signs for share in now.values())


def test_a_primitive_that_does_most_of_the_writing_is_a_sign(pg, conn):
    pg.sweep()
    conn.execute(
        "INSERT INTO pgconsole.limit_history SELECT to_timestamp(n), 0, 0 FROM generate_series(1, 200000) n"
    )
    conn.execute("SELECT pg_stat_force_next_flush()")
    eventually(lambda: shares(pg)["limiter"].writes >= 200_000)
    conn.execute("UPDATE pgconsole.health_samples SET at = now() - interval '10 seconds'")
    assert re.match(
        r"it writes .*k rows a second, 100% of all writes; .* Redis", shares(pg)["limiter"].signs[0]
    )


def test_a_primitive_that_outgrows_the_buffers_and_the_database_is_a_sign(pg, conn, monkeypatch):
    monkeypatch.setattr(headroom, "_LARGE_BYTES", 80 * 2**20)
    conn.execute("ALTER TABLE pgconsole.limit_history SET (fillfactor = 10)")
    conn.execute(
        "INSERT INTO pgconsole.limit_history SELECT to_timestamp(n), 0, 0 FROM generate_series(1, 250000) n"
    )
    conn.execute("SELECT pg_stat_force_next_flush()")
    eventually(lambda: shares(pg)["limiter"].writes >= 250_000)
    conn.execute("DELETE FROM pgconsole.health_samples")
    conn.execute("SELECT pgconsole.sweep_headroom()")
    for _ in range(3):
        conn.execute("SELECT sum(hits) FROM pgconsole.limit_history")
    conn.execute("SELECT pg_stat_force_next_flush()")
    conn.execute("UPDATE pgconsole.health_samples SET at = now() - interval '10 seconds'")
    buffers, size = shares(pg)["limiter"].signs
    assert buffers.startswith("it has outgrown shared buffers")
    assert re.match(r"it takes \d+ MB, \d+% of the database", size)


def test_the_costliest_statements_where_pg_stat_statements_is_on(pg, conn, superuser_dsn, cli):
    with pytest.raises(NotFound, match="CREATE EXTENSION pg_stat_statements"):
        pg.health.statements()
    execute(superuser_dsn, 'CREATE SCHEMA "Stats"; GRANT USAGE ON SCHEMA "Stats" TO owner')
    execute(superuser_dsn, 'CREATE EXTENSION pg_stat_statements SCHEMA "Stats"')
    conn.execute("SELECT pg_sleep(0.2), pgconsole.cache_get('a')")
    statements = pg.health.statements()
    (slow,) = (costly for costly in statements if "pg_sleep" in costly.statement)
    assert (slow.part, slow.calls) == ("cache", 1) and slow.seconds >= 0.2
    assert any(costly.role == "postgres" and costly.query is None for costly in statements)
    assert "pg_sleep" in cli("headroom").stdout
    assert len(json.loads(cli("headroom", "--json").stdout)["shares"]) == 5
