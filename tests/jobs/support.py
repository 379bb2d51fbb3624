"""Puts jobs and workers into any state by hand, as a person at psql might."""

from collections import Counter

from psycopg.types.json import Jsonb

from pgconsole.jobs.filter import STATES

LIVE = STATES[:3]


def add(conn, state="ready", count=1, *, queue="default", task="work", payload=None, error=None, **columns):
    """Returns the ids. `columns` are SQL expressions; `error` is `Type: message`."""
    values = {"state": "%(state)s", "queue": "%(queue)s", "task": "%(task)s", "payload": "%(payload)s"}
    if state == "running":
        values |= {"worker_id": "0", "started_at": "now()", "attempt": "1", "fence": "1"}
    elif state == "scheduled":
        values |= {"run_at": "now() + interval '1 hour'"}
    elif state not in LIVE:
        values |= {"id": "nextval('pgconsole.jobs_id_seq')", "created_at": "now()", "run_at": "now()"}
        values |= {"started_at": "now()", "attempt": "5" if state == "failed" else "1"}
    kind, _, message = (error or ("Boom: it broke" if state == "failed" else "")).partition(": ")
    if kind:
        values |= {"error_type": "%(kind)s", "error_message": "%(message)s", "error_at": "clock_timestamp()"}
        values |= {"errors": "%(errors)s"}
    values |= {name: str(value) for name, value in columns.items()}
    errors = [
        {"attempt": 1, "at": "2025-01-02T03:04:05+01:00", "type": kind, "message": message, "traceback": "…"}
    ]
    rows = conn.execute(
        f"INSERT INTO pgconsole.{'jobs' if state in LIVE else 'finished_jobs'} ({', '.join(values)}) "
        f"SELECT {', '.join(values.values())} FROM generate_series(1, {count}) n RETURNING id",
        {"state": state, "queue": queue, "task": task, "payload": Jsonb(payload or {})}
        | {"kind": kind, "message": message, "errors": Jsonb(errors)},
    )
    return [job_id for (job_id,) in rows]


def add_worker(conn, *, queues=None, tasks=("work",), silent=0, pid=1, state="running"):
    """Its lease is long, so that it counts as live for the whole of a test unless `silent` is over 100."""
    return conn.execute(
        """INSERT INTO pgconsole.workers (host, pid, queues, tasks, concurrency, lease, heartbeat_at, state)
        VALUES ('box', %s, %s, %s, 10, '400 s', now() - make_interval(secs => %s), %s) RETURNING id""",
        (pid, queues, list(tasks), silent, state),
    ).fetchone()[0]


def fold(conn):
    while any(more for *_, more in conn.execute("SELECT * FROM pgconsole.sweep('ledger')")):
        pass


def true_counts(conn):
    rows = conn.execute("SELECT queue, state, count(*) FROM pgconsole.all_jobs GROUP BY 1, 2")
    return Counter({(queue, state): count for queue, state, count in rows})


def shown_counts(pg):
    counts = {(queue.name, state): getattr(queue, state) for queue in pg.queues.list() for state in STATES}
    return Counter({key: count for key, count in counts.items() if count})


def queue_named(pg, name="default"):
    return next(queue for queue in pg.queues.list() if queue.name == name)
