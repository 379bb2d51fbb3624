"""Every check. Findings of the same severity keep this order."""

from pgconsole.health import primitive_checks, session_checks, table_checks
from pgconsole.health.examination import Check

CHECKS = (
    Check("blocking", session_checks.blocking),
    Check("connections", session_checks.connections),
    Check("failure_rate", primitive_checks.failure_rate),
    Check("backlog", primitive_checks.backlog),
    Check("schedules", primitive_checks.schedules),
    Check("hit_ratio", primitive_checks.hit_ratio, primary_only=True),
    Check("proxy_address", primitive_checks.proxy_address, primary_only=True),
    Check("search_indexes", primitive_checks.search_indexes),
    Check("sweep", primitive_checks.sweep, primary_only=True),
    Check("old_transactions", session_checks.old_transactions),
    Check("replication_slots", session_checks.replication_slots),
    Check("notify_queue", session_checks.notify_queue, primary_only=True),
    Check("dead_rows", table_checks.dead_rows, primary_only=True),
    Check("invalid_indexes", table_checks.invalid_indexes, primary_only=True),
    Check("unused_indexes", table_checks.unused_indexes, primary_only=True),
)
