"""The pages that a read touches must not grow with the backlog."""

import psycopg

from benchmarks.job_table import load_jobs
from tests.jobs.support import add, add_worker, fold

READS = [
    "SELECT * FROM pgconsole.queue_overview()",
    "SELECT * FROM pgconsole.stuck_jobs()",
    "SELECT * FROM pgconsole.recent_failures()",
    "SELECT * FROM pgconsole.worker_overview",
    "SELECT * FROM pgconsole.job_feed()",
    "SELECT * FROM pgconsole.queue_history('1 day')",
    """SELECT pgconsole.count_jobs('{"state": "ready", "queue": "mail"}')""",
    *(
        f"SELECT * FROM pgconsole.find_jobs('{{{filter}}}', 20, {before})"
        for before in ("NULL", 3000)
        for filter in (
            "",
            '"state": "ready"',
            '"state": "cancelled"',
            '"state": "running"',
            '"state": "failing"',
            '"state": "retrying"',
            '"queue": "rare"',
            '"queue": "absent"',
            '"task": "work"',
            '"queue": "reports", "state": "scheduled"',
            '"ids": [1, 2, 3]',
        )
    ),
    """SELECT * FROM pgconsole.failure_groups('{"queue": "rare"}')""",
    """SELECT * FROM pgconsole.matching_job_ids('{"queue": "rare"}', 0, 1000000)""",
    """SELECT pgconsole.count_jobs('{"state": "retrying"}')""",
    "SELECT * FROM pgconsole.retry_jobs('{1,2,3,4,5,6}')",
    "SELECT * FROM pgconsole.cancel_jobs('{1,2,3,4,5,6}')",
    "SELECT * FROM pgconsole.delete_jobs('{1,2,3,4,5,6}')",
]


def pages(conn, statement):
    """Of the second run, which has no catalogs to read."""
    for _ in range(2):
        with conn.transaction(force_rollback=True):
            plan = conn.execute(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {statement}").fetchone()[0][0][
                "Plan"
            ]
    return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]


def add_rare_jobs(conn):
    for state in ("ready", "scheduled", "failed", "succeeded"):
        add(conn, state, queue="rare")
    add(conn, "scheduled", queue="rare", error="OSError: reset")
    add(conn, "running", queue="rare", worker_id=add_worker(conn))


def test_reads_cost_the_same_with_twenty_times_the_jobs(conn):
    add_rare_jobs(conn)
    load_jobs(conn, 4_000)
    small = {statement: pages(conn, statement) for statement in READS}
    load_jobs(conn, 76_000)
    grown = {statement: (before, pages(conn, statement)) for statement, before in small.items()}
    # Room for one more level in each index, and for lanes that had no match before.
    assert {statement: both for statement, both in grown.items() if both[1] > 2 * both[0] + 150} == {}


def test_plans_made_on_empty_tables_stay_cheap_without_fresh_statistics(conn):
    for table in ("jobs", "finished_jobs", "job_ledger"):
        conn.execute(f"ALTER TABLE pgconsole.{table} SET (autovacuum_enabled = off)")
    add_rare_jobs(conn)
    conn.execute("VACUUM ANALYZE")
    for statement in READS * 3:
        pages(conn, statement)
    for state in ("ready", "scheduled", "succeeded"):
        add(conn, state, 20_000, queue="mail")
    fold(conn)
    assert {statement: cost for statement in READS if (cost := pages(conn, statement)) > 350} == {}


def test_an_old_snapshot_does_not_make_counts_walk_over_folded_rows(conn, dsn):
    with psycopg.connect(dsn) as holder:
        holder.execute("SELECT pg_current_xact_id()")
        conn.execute("""INSERT INTO pgconsole.job_ledger (queue, task, state, kind, delta)
            SELECT 'default', 'work', 'ready', 'enqueued', 1 FROM generate_series(1, 20000)""")
        fold(conn)
        assert pages(conn, "SELECT pgconsole.count_jobs()") < 20
