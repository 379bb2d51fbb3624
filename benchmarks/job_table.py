"""A large, believable table of jobs, for the benchmarks that read or repair one."""

from collections.abc import Mapping
from typing import Any

import psycopg

USUAL = {"succeeded": 70, "cancelled": 1, "failed": 4, "ready": 20, "scheduled": 5}
"""Shares of a hundred."""

_QUEUES = ["mail", "images", "export", "webhooks", "billing", "default", "search", "reports"]
_CHUNK = 200_000
# The first queues are the busiest. A job's age follows its id; its state is scattered, as after an outage.
_JOBS = """
    SELECT id, state, queue, (ARRAY['process', 'notify', 'sync'])[1 + id %% 7 %% 3] || '_' || kind AS task,
        jsonb_build_object('user', id * 7919 %% 1000003, 'to', 'user' || id %% 99991 || '@example.com') AS payload,
        (id %% 50 = 0)::int AS priority, at,
        (ARRAY['ConnectionError', 'TimeoutError', 'KeyError'])[1 + id %% 11 %% 3] AS error
    FROM generate_series(%(first)s::bigint, %(last)s::bigint) id,
        LATERAL (SELECT (%(states)s::text[])[1 + abs(hashint8(id) %% 100)]) s (state),
        LATERAL (SELECT abs(hashint8(id + 1e12::bigint) %% 10000) / 10000::float8) r (chance),
        LATERAL (SELECT floor(%(queues)s * chance ^ 2)::int) n (number),
        LATERAL (SELECT (%(names)s::text[])[1 + number %% 8]) k (kind),
        LATERAL (SELECT kind || CASE WHEN number >= 8 THEN '-' || number / 8 ELSE '' END) q (queue),
        LATERAL (SELECT now() - interval '1 minute' - interval '1 day' * ((%(newest)s - id)::float8 / %(jobs)s)) t (at)
"""
_LIVE = f"""
    INSERT INTO pgconsole.jobs (id, state, queue, task, payload, priority, created_at, run_at)
    SELECT id, state, queue, task, payload, priority, at,
        CASE state WHEN 'ready' THEN at ELSE at + interval '3 days' END
    FROM ({_JOBS}) j WHERE state IN ('ready', 'scheduled')
"""
_FINISHED = f"""
    INSERT INTO pgconsole.finished_jobs (id, state, queue, task, payload, priority, created_at, run_at, started_at,
        finished_at, attempt, max_attempts, worker, error_at, error_type, error_message, errors)
    SELECT id, state, queue, task, payload, priority, j.at, j.at, j.at + interval '20 ms', ended, 1, 1, 'app-1:4411',
        e.at, e.type, e.message, coalesce(e.errors, '[]')
    FROM ({_JOBS}) j
    CROSS JOIN LATERAL (SELECT at + interval '20 ms' * (2 + id %% 40)) f (ended)
    LEFT JOIN LATERAL (
        SELECT ended, error, 'upstream answered 503', jsonb_build_array(jsonb_build_object(
            'attempt', 1, 'at', ended, 'worker', 'app-1:4411', 'type', error, 'message', 'upstream answered 503',
            'traceback', E'Traceback (most recent call last):\\n  File "shop/tasks.py", line 88, in ' || task
                || E'\\n    client.post(url, json=body)\\n' || error || ': upstream answered 503'))
        WHERE state = 'failed'
    ) e (at, type, message, errors) ON true
    WHERE state NOT IN ('ready', 'scheduled')
"""


def load_jobs(
    connection: psycopg.Connection[Any], jobs: int, *, queues: int = 8, mix: Mapping[str, int] = USUAL
) -> None:
    """Add jobs from the past day, three tasks to a queue; then fold and vacuum, as a live system would have."""
    ((before,),) = connection.execute("SELECT pgconsole.newest_job_id()")
    newest = before + jobs
    shape = {"queues": queues, "names": _QUEUES, "newest": newest, "jobs": jobs}
    shape["states"] = [state for state, share in mix.items() for _ in range(share)]
    for first in range(before + 1, newest + 1, _CHUNK):
        for statement in (_LIVE, _FINISHED):
            connection.execute(statement, {**shape, "first": first, "last": min(first + _CHUNK - 1, newest)})
    connection.execute("SELECT setval('pgconsole.jobs_id_seq', %s)", (newest,))
    while any(more for *_, more in connection.execute("SELECT * FROM pgconsole.sweep('ledger')")):
        pass
    connection.execute("VACUUM ANALYZE")
