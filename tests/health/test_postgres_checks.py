import json
import re

import psycopg
import pytest

from pgconsole import Client, InvalidInput, NotFound, PermissionDenied
from pgconsole.health import session_checks
from tests.health.standby import Standby
from tests.support import eventually, execute

ORDERS = "CREATE TABLE orders AS SELECT n AS id, 0 AS total FROM generate_series(1, 10) n"


def found(pg, check):
    return [problem for problem in pg.health.check() if problem.check == check]


def spend_transactions(conn, count):
    conn.execute(
        f"DO $$ BEGIN FOR n IN 1..{count} LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$"
    )


def leave_dead_rows(conn, options=""):
    conn.execute(f"CREATE TABLE churn {options} AS SELECT generate_series(1, 30000) n")
    conn.execute("DELETE FROM churn")
    conn.execute("SELECT pg_stat_force_next_flush()")


def test_a_fresh_system_shows_nothing(pg, cli):
    diagnosis = pg.health.diagnose()
    assert (diagnosis.problems, diagnosis.skipped) == ([], [])
    assert cli("doctor").stdout.startswith("nothing is wrong; ")


def test_short_waits_fresh_dead_rows_and_young_transactions_are_normal(pg, conn, sessions):
    conn.execute(ORDERS)
    leave_dead_rows(conn)
    sessions.open("BEGIN", "UPDATE orders SET total = 1")
    sessions.start("UPDATE orders SET total = 2")
    pg.sweep()
    assert pg.health.check() == []


def test_the_head_of_a_chain_of_waits_is_named_and_can_be_terminated(pg, conn, sessions, cli):
    conn.execute(ORDERS)
    head = sessions.open("BEGIN", "SELECT * FROM orders").info.backend_pid
    migration = sessions.start("ALTER TABLE orders ADD note text")
    reader = sessions.start("SELECT count(*) FROM orders")
    pg.configure("health_lock_wait", "0")

    (problem,) = pg.health.check()
    assert (problem.check, problem.severity, problem.backend) == ("blocking", "problem", head)
    assert "(idle in transaction) blocks 2 sessions" in problem.summary
    assert "for public.orders: ALTER TABLE orders ADD note text" in "\n".join(problem.evidence)
    assert [(b.pid, b.depth, b.blocks) for b in pg.health.backends()[:3]] == [
        (head, 0, 2),
        (migration, 1, 1),
        (reader, 2, 0),
    ]
    assert f"fix: {problem.fix}" in cli("doctor", status=1).stdout
    assert f"└ {migration}" in cli("backends", "list").stdout

    assert "--yes" in cli("backends", "terminate", head, status=1).stderr
    cli("backends", "terminate", head, "--yes")
    eventually(lambda: not pg.health.check())
    assert pg.health.audit()[0].action == "terminate backend"


def test_taking_turns_at_an_advisory_lock_is_no_problem(pg, sessions):
    sessions.open("SELECT pg_advisory_lock(1)")
    waiter = sessions.start("SELECT pg_advisory_lock(1)")
    pg.configure("health_lock_wait", "0")
    assert pg.health.check() == []
    assert pg.health.backends()[1].pid == waiter


def test_cancel_stops_a_statement_and_keeps_the_session(pg, sessions):
    pid = sessions.start("SELECT pg_sleep(100)")
    pg.health.cancel(pid, pg.health.backends()[0].seen_at)
    assert isinstance(eventually(lambda: sessions.errors.get(pid)), psycopg.errors.QueryCanceled)
    with pytest.raises(InvalidInput, match="no statement to cancel; terminate it"):
        pg.health.cancel(pid)


def test_a_password_in_a_statement_is_masked(pg, sessions):
    sessions.open("BEGIN", "ALTER ROLE owner PASSWORD 'it''s secret'")
    assert pg.health.backends()[0].query == "ALTER ROLE owner PASSWORD '***'"


def test_what_began_after_the_look_is_left_alone(pg, sessions):
    pooled = sessions.open("BEGIN")
    seen_at = pg.health.backends()[0].seen_at
    pooled.execute("COMMIT")
    pooled.execute("BEGIN")
    newcomer = sessions.open()
    with pytest.raises(NotFound, match="has finished that transaction"):
        pg.health.terminate(pooled.info.backend_pid, seen_at)
    with pytest.raises(NotFound, match="in use again"):
        pg.health.terminate(newcomer.info.backend_pid, seen_at)
    with pytest.raises(NotFound, match="no backend 0"):
        pg.health.terminate(0)
    assert pooled.execute("SELECT 1").fetchone() == newcomer.execute("SELECT 1").fetchone()


def test_an_old_snapshot_warns_and_becomes_a_problem_as_work_piles_up(pg, conn, sessions, cli):
    holder = sessions.open("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 'report'").info.backend_pid
    sessions.open("BEGIN", "SELECT 'holds no snapshot'")
    pg.configure("health_transaction_age", "0")
    (problem,) = found(pg, "old transactions")
    assert (problem.severity, problem.backend) == ("warning", holder)
    assert "last ran: SELECT 'report'" in problem.evidence
    assert json.loads(cli("doctor", "--json").stdout)["problems"][0]["backend"] == holder
    cli("doctor", "--strict", status=1)

    pg.configure("health_transaction_lag", "500")
    spend_transactions(conn, 500)
    assert [problem.severity for problem in found(pg, "old transactions")] == ["problem"]


def test_another_roles_session_is_judged_by_its_lag_and_the_grant_is_named(pg, conn, sessions, new_role):
    _, other = new_role("other")
    holder = sessions.open("BEGIN", "SELECT pg_current_xact_id()", dsn=other).info.backend_pid
    diagnosis = pg.health.diagnose()
    assert diagnosis.problems == []
    assert [s.reason.rpartition("; ")[2] for s in diagnosis.skipped] == ["GRANT pg_read_all_stats TO owner"]

    pg.configure("health_transaction_lag", "500")
    spend_transactions(conn, 500)
    sessions.open("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 'a bystander'", dsn=other)
    assert [problem.backend for problem in pg.health.check()] == [holder]
    with pytest.raises(PermissionDenied, match="GRANT pg_read_all_stats, pg_signal_backend TO owner"):
        pg.health.terminate(holder)


def test_a_forgotten_prepared_transaction(pg, conn, sessions):
    conn.execute(ORDERS)
    sessions.open("BEGIN", "UPDATE orders SET total = 1", "PREPARE TRANSACTION 'it''s'")
    try:
        sessions.start("UPDATE orders SET total = 2")
        pg.configure("health_transaction_age", "0")
        pg.configure("health_lock_wait", "0")
        assert "a prepared transaction blocks 1 session" in found(pg, "blocking")[0].summary
        assert found(pg, "old transactions")[-1].fix.endswith("ROLLBACK PREPARED 'it''s'")
    finally:
        conn.execute("ROLLBACK PREPARED 'it''s'")


def test_a_session_limit_that_is_nearly_reached(pg, conn, database, sessions):
    for _ in range(29):
        sessions.open()
    (problem,) = found(pg, "connections")
    assert problem.severity == "warning" and "of 37 connections" in problem.summary
    assert problem.evidence[0] == "29 × owner (shop), idle"

    conn.execute(f"ALTER DATABASE {database} CONNECTION LIMIT 31")
    worst = found(pg, "connections")[0]
    assert worst.severity == "problem" and worst.summary.endswith(f"for database {database}")


def test_a_role_that_nears_its_own_limit(pg, superuser_dsn, sessions, new_role):
    role, its_dsn = new_role("capped")
    execute(superuser_dsn, f"ALTER ROLE {role} CONNECTION LIMIT 5")
    for _ in range(3):
        sessions.open(dsn=its_dsn)
    assert found(pg, "connections") == []
    sessions.open(dsn=its_dsn)
    (problem,) = found(pg, "connections")
    assert problem.summary == f"4 of 5 connections are in use for role {role}"


def test_a_slot_that_nobody_reads_keeps_wal(pg, superuser_dsn, monkeypatch):
    monkeypatch.setattr(session_checks, "_MOST_WAL_KEPT", 40 * 2**20)
    execute(superuser_dsn, "CHECKPOINT")
    execute(superuser_dsn, "SELECT pg_create_physical_replication_slot('forgotten', true)")
    try:
        assert found(pg, "replication slots") == []
        for _ in range(4):
            execute(superuser_dsn, "SELECT pg_logical_emit_message(false, 'fill', ''), pg_switch_wal()")
        (problem,) = found(pg, "replication slots")
        assert re.fullmatch(r"inactive replication slot forgotten keeps [\d.]+ MB of WAL", problem.summary)
    finally:
        execute(superuser_dsn, "SELECT pg_drop_replication_slot('forgotten')")


def test_a_listener_inside_a_transaction_fills_the_notify_queue(pg, conn, sessions):
    listener = sessions.open("LISTEN news", "BEGIN")
    conn.execute("SELECT count(pg_notify('news', n || repeat('x', 7900))) FROM generate_series(1, 5600) n")
    (problem,) = found(pg, "notify queue")
    assert "0.5% full" in problem.summary
    assert any(f"backend {listener.info.backend_pid}" in line for line in problem.evidence)
    listener.close()
    eventually(lambda: not found(pg, "notify queue"))


def test_dead_rows_where_autovacuum_is_off(pg, conn):
    leave_dead_rows(conn, "WITH (autovacuum_enabled = off)")
    (problem,) = eventually(lambda: found(pg, "dead rows"))
    assert (problem.subject, problem.summary) == ("public.churn", "30k dead rows, and autovacuum is off")
    conn.execute(problem.fix.removeprefix("Run ").partition(";")[0])
    assert pg.health.check() == []


def test_autovacuum_is_late_once_the_sweep_has_seen_a_table_stay_due(pg, conn):
    leave_dead_rows(conn)
    pg.configure("health_vacuum_delay", "10 ms")
    assert pg.health.check() == []
    pg.sweep()
    assert "late" in eventually(lambda: found(pg, "dead rows"))[0].summary
    conn.execute("VACUUM churn")
    pg.sweep()
    assert conn.execute("SELECT * FROM pgconsole.health_watch").fetchall() == []


def test_a_failed_index_build_is_reported_and_one_under_way_is_not(pg, conn, sessions):
    conn.execute(ORDERS)
    writer = sessions.open("BEGIN", "UPDATE orders SET total = 0")
    builder = sessions.start('CREATE UNIQUE INDEX CONCURRENTLY "One total" ON orders (total)')
    assert pg.health.check() == []
    writer.execute("COMMIT")
    eventually(lambda: builder in sessions.errors)
    (problem,) = pg.health.check()
    assert problem.summary == 'index public."One total" is invalid'
    conn.execute(problem.fix.rpartition(", or ")[2])
    assert pg.health.check() == []


def test_a_large_index_that_stays_unread(pg, conn):
    conn.execute(
        "CREATE TABLE notes AS SELECT n, n || repeat(md5(n::text), 6) AS body FROM generate_series(1, 6000) n"
    )
    conn.execute("CREATE INDEX notes_body ON notes (body) WITH (fillfactor = 10)")
    conn.execute("CREATE UNIQUE INDEX notes_enforced ON notes (body, n) WITH (fillfactor = 10)")
    pg.sweep()
    assert pg.health.check() == []
    pg.configure("health_unused_index_age", "1 ms")
    assert [problem.key for problem in pg.health.check()] == ["public.notes_body"]

    conn.execute("DROP INDEX notes_enforced")
    conn.execute("SELECT FROM notes WHERE body = 'x'")
    conn.execute("SELECT pg_stat_force_next_flush()")
    eventually(lambda: not pg.health.check())


def test_a_check_that_is_refused_or_locked_out_spoils_no_other(pg, conn, sessions):
    conn.execute("REVOKE EXECUTE ON FUNCTION pgconsole.health_connections FROM owner")
    sessions.open("BEGIN", "LOCK pgconsole.health_watch")
    diagnosis = pg.health.diagnose()
    reasons = {skipped.check: skipped.reason for skipped in diagnosis.skipped}
    assert "pgconsole grant ROLE" in reasons["connections"] and "locked" in reasons["dead rows"]
    assert {"blocking", "invalid indexes"} <= set(diagnosis.passed)


def test_a_standby_skips_what_it_cannot_know_and_its_slot_is_watched(
    server, database, dsn, superuser_dsn, pg, conn
):
    slot = "SELECT xmin FROM pg_replication_slots WHERE xmin IS NOT NULL"
    pg.configure("health_transaction_lag", "20000")
    with (
        Standby(server, slot="replica") as standby,
        Client(standby.dsn(database, "owner"), sweep=False) as there,
    ):
        diagnosis = there.health.diagnose()
        assert diagnosis.problems == [] and "blocking" in diagnosis.passed
        assert {"dead rows", "unused indexes"} <= {skipped.check for skipped in diagnosis.skipped}
        assert all("standby" in skipped.reason for skipped in diagnosis.skipped)
        gauges = {metric.name for metric in there.health.metrics()}
        assert {"pgconsole_jobs", "pgconsole_size_bytes"} <= gauges and "pgconsole_cache_bytes" not in gauges
        eventually(lambda: execute(superuser_dsn, slot))
        assert pg.health.check() == []
    spend_transactions(conn, 200)
    (problem,) = eventually(pg.health.check)
    execute(superuser_dsn, problem.fix.partition(": ")[2])
    assert problem.summary.startswith("inactive replication slot replica holds vacuum back by 2")
    assert pg.health.check() == []
