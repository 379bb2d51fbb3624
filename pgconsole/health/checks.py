"""Every check. Findings of the same severity keep this order."""

from pgconsole.health import primitive_checks, session_checks, table_checks
from pgconsole.health.examination import Check

CHECKS = (
    Check("blocking", session_checks.blocking),
    Check("connections", session_checks.connections),
    Check("jobs", primitive_checks.jobs),
    Check("failure rate", primitive_checks.failure_rate),
    Check("backlog", primitive_checks.backlog),
    Check("schedules", primitive_checks.schedules),
    Check("hit ratio", primitive_checks.hit_ratio, primary_only=True),
    Check("proxy address", primitive_checks.proxy_address, primary_only=True),
    Check("search indexes", primitive_checks.search_indexes),
    Check("sweep", primitive_checks.sweep, primary_only=True),
    Check("old transactions", session_checks.old_transactions),
    Check("replication slots", session_checks.replication_slots),
    Check("notify queue", session_checks.notify_queue, primary_only=True),
    Check("dead rows", table_checks.dead_rows, primary_only=True),
    Check("invalid indexes", table_checks.invalid_indexes, primary_only=True),
    Check("unused indexes", table_checks.unused_indexes, primary_only=True),
)
