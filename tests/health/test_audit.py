import json

import pytest

from pgconsole import Client, InvalidInput, JobFilter
from pgconsole.jobs.repair import BATCH_SIZE


def test_actions_are_listed_newest_first_and_filtered_by_words(dsn, pg, cli):
    cli("config", "audit_retention", "30 days")
    with Client(dsn, sweep=False, actor="Ada \x1b[2J") as ada:
        ada.configure("health_lock_wait", "1 minute")
        ada.sweep()
    pg.sweep()  # The application's own calls are not recorded.

    sweep, second, first = pg.health.audit()
    assert (sweep.action, first.role, first.arguments["to"]) == ("sweep", "owner", "30 days")
    assert first.actor.endswith("(cli)")
    assert pg.health.audit("ADA lock_wait") == [second]
    assert pg.health.audit("%") == []
    assert pg.health.audit(before=sweep.id, limit=1) == [second]

    printed = cli("audit", "ada", "--since", "1h").stdout
    assert "name=health_lock_wait" in printed and "\x1b" not in printed and "30 days" not in printed
    assert [entry["id"] for entry in json.loads(cli("audit", "--json").stdout)] == [3, 2, 1]
    with pytest.raises(InvalidInput, match="limit"):
        pg.health.audit(limit=0)


def test_a_bulk_action_that_dies_midway_is_recorded_as_unfinished(dsn, pg, cli):
    def die_in_the_second_batch(done, total):
        if done > BATCH_SIZE:
            raise KeyboardInterrupt

    pg.jobs.enqueue_many("work", [{}] * (4 * BATCH_SIZE))
    with Client(dsn, sweep=False, actor="ada") as ada:
        with pytest.raises(KeyboardInterrupt):
            ada.jobs.delete(JobFilter(state="ready"), progress=die_in_the_second_batch)
        ada.jobs.cancel(JobFilter(state="ready"))

    assert [(entry.action, entry.count, entry.finished) for entry in pg.health.audit()] == [
        ("cancel jobs", 2 * BATCH_SIZE, True),
        ("delete jobs", 2 * BATCH_SIZE, False),
    ]
    assert "(unfinished) jobs=state:ready" in cli("audit", "delete").stdout


def test_the_sweep_prunes_what_is_older_than_the_setting(pg, conn):
    conn.execute(
        """INSERT INTO pgconsole.audit_log (at, actor, action, arguments, count)
           SELECT now() - interval '40 days', 'a', 'old', '{}'::jsonb, 1 FROM generate_series(1, 6000)
           UNION ALL SELECT now() - interval '20 days', 'a', 'recent', '[1]', 1"""
    )
    assert [entry.detail for entry in pg.health.audit(since=30 * 86400)] == ["with=[1]"]
    assert pg.sweep()["old audit entries deleted"] == 0
    pg.configure("audit_retention", "30 days")
    assert pg.sweep()["old audit entries deleted"] == 6000
    assert [entry.action for entry in pg.health.audit()] == ["recent"]
