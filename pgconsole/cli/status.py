"""`pgconsole status`."""

from pgconsole import units
from pgconsole.cli.common import AsJson, Dsn, connect, group, print_json, print_table, say

app = group()

_PATIENCE_SECONDS = 10  # A runbook must not hang behind a locked table.


@app.command()
def status(as_json: AsJson = False, dsn: Dsn = None) -> None:
    """What needs you, and how the queues, limits and cache are doing."""
    from pgconsole.health.incidents import incidents, outlook

    with connect(dsn, timeout=_PATIENCE_SECONDS) as pg:
        now = pg.status()
    if as_json:
        print_json(now)
        return
    print_table(
        ("needs you", "what", "fix"),
        [(problem.subject, problem.summary, problem.fix) for problem in incidents(now)],
        "No job needs you.",
    )
    print()
    counted = ("scheduled", "ready", "running", "succeeded", "failed", "cancelled", "stuck")
    print_table(
        ("queue", *(f">{name}" for name in counted), ">oldest", "outlook"),
        [
            (
                q.name,
                *(f"{getattr(q, name):,}" for name in counted),
                units.age(q.oldest_ready_seconds),
                outlook(q)[0],
            )
            for q in now.queues
        ],
        "No jobs yet.",
    )
    live = [worker for worker in now.workers if not worker.lost]
    slots = f"{sum(w.busy for w in live):,} of {sum(w.concurrency for w in live):,} slots busy"
    print(f"\n{units.plural(len(live), 'worker')}, {slots}\n" if live else "\nNo live worker.\n")
    print_table(
        ("hot key", "policy", ">hits", ">denied"),
        [(key.key, key.policy, f"{key.hits:,}", f"{key.denied:,}") for key in now.hot_keys],
        "No rate-limit hits lately.",
    )
    print()
    print_table(
        ("cache", ">hits", ">misses", ">hit ratio"),
        [(n.namespace, f"{n.hits:,}", f"{n.misses:,}", units.percent(n.hit_ratio)) for n in now.cache],
        "No cache reads lately.",
    )
    for part, reason in now.unavailable.items():
        say(f"{part} is not shown: {reason}")
