import json

import pytest

from pgconsole import InvalidInput, units
from pgconsole.health.incidents import incidents, outlook
from tests.jobs.support import add, add_worker


def test_status_as_json_and_as_text(pg, conn, cli):
    add(conn, "ready", 2, queue="mail", run_at="now() - interval '1 minute'")
    add(conn, "failed", queue="mail")
    pg.limits.hit_many(["203.0.113.7"] * 3 + ["quiet"], "2/hour")
    pg.cache.set("user:1", None)
    pg.cache.get_many(["user:1", "user:2"])
    pg.close()
    status = json.loads(cli("status", "--json").stdout)
    counts = {
        "scheduled": 0,
        "ready": 2,
        "running": 0,
        "succeeded": 0,
        "failed": 1,
        "cancelled": 0,
        "stuck": 2,
    }
    assert status["queues"][0].items() >= {"name": "mail", **counts}.items()
    assert status["queues"][0]["oldest_ready_seconds"] >= 60
    assert status["hot_keys"][0].items() >= {"key": "203.0.113.7", "hits": 3, "denied": 1}.items()
    assert (
        status["cache"][0].items() >= {"namespace": "user", "hits": 1, "misses": 1, "hit_ratio": 0.5}.items()
    )
    text = cli("status").stdout
    assert all(part in text for part in ("no worker; 2 jobs waiting", "203.0.113.7", "50%"))


def test_a_queue_whose_slots_all_hang_is_blocked(pg, conn):
    hung = {"worker_id": add_worker(conn), "started_at": "now() - interval '2 hours'"}
    add(conn, "running", 2, **hung)
    add(conn, "ready", 38)
    pg.queues.limit("default", 2)
    status = pg.status()
    assert outlook(status.queues[0]) == ("blocked", True)
    assert [problem.summary for problem in incidents(status)] == ["2 work hung for 2h; 38 waiting"]


def test_settings(cli):
    assert "30 days" in cli("config", "job_retention", "30d").stdout
    assert "takes a duration" in cli("config", "job_retention", "soon", status=1).stderr
    assert "choose from" in cli("config", "retention", "1d", status=1).stderr


def test_an_option_before_its_command_is_not_ignored(cli, dsn):
    assert "options follow their command" in cli("--dsn", dsn, "sweep", status=2).stderr
    assert "--read-only" in cli("--read-only", "sweep", status=2).stderr


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("1.5h", 5400), ("2 Days", 172800), ("3m 20s", 200)]
)
def test_durations_as_people_write_them(text, seconds):
    assert units.parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "5 parsecs", "-1s", "1h x"])
def test_what_is_no_duration(text):
    with pytest.raises(InvalidInput):
        units.parse_duration(text)


def test_figures_as_people_read_them():
    assert [units.duration(s) for s in (0.0012, 0.84, 4.2, 59.7, 200, 187200)] == [
        "1.2ms",
        "840ms",
        "4.2s",
        "1m",
        "3m 20s",
        "2d 4h",
    ]
    assert [units.count(n) for n in (9999, 12_345, 999_999, 1_234_567)] == ["9,999", "12.3k", "1M", "1.2M"]
    assert [units.size(n) for n in (512, 1536, 5 << 30)] == ["512 B", "1.5 kB", "5 GB"]
