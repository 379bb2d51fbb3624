import random
import threading
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from psycopg.conninfo import make_conninfo

from pgconsole import Client, InvalidInput, NotFound, ReadOnly, Timeout
from pgconsole.jobs.filter import FILTER_STATES, STATES, JobFilter
from tests.jobs.support import add, add_worker, fold


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("", {}),
        (
            'state:failed queue:mail error:smtp {"to": "a b"}',
            {"state": "failed", "queue": "mail", "error": "smtp", "payload": {"to": "a b"}},
        ),
        ("Failed cancelled", {"state": "failed,cancelled"}),
        ("12 #15,16", {"ids": (12, 15, 16)}),
        ("timed out", {"text": "timed out"}),
        ('"failed"', {"text": "failed"}),
        ("user:42", {"text": "user:42"}),
        ("error:'timed out' queue: mail", {"error": "timed out", "queue": "mail"}),
        ("worker:box:41 older:2h", {"worker": "box:41", "older": 7200}),
        ("worker=7 is:running", {"worker": 7, "state": "running"}),
    ],
)
def test_filters_read_as_people_type_them(text, fields):
    assert JobFilter.parse(text) == JobFilter(**fields)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("state:faild", "did you mean failed"),
        ("qeue:mail", "did you mean queue"),
        ("queue:", "needs a value"),
        ("queue:a queue:b", "twice"),
        ('{"to": ', "not valid JSON"),
        ("payload:[1]", "JSON object"),
        ("id:x", "takes numbers"),
        ("9" * 25, "job id"),
        ("older:soon", "not a duration"),
        ('{"a":' * 5000, "not valid JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_filter_names_its_fault(text, message):
    with pytest.raises(InvalidInput, match=message):
        JobFilter.parse(text)


TEXT = st.text(st.sampled_from("ab1 :\"'{}\\#,é\n="), max_size=8) | st.sampled_from(
    ["failed", "queue:x", "12"]
)


@given(
    st.fixed_dictionaries(
        {},
        optional={
            **dict.fromkeys(("queue", "task", "error", "error_type", "unique_key", "text"), TEXT),
            "state": st.sampled_from(FILTER_STATES),
            "payload": st.dictionaries(TEXT, TEXT | st.integers(), max_size=2),
            "ids": st.lists(st.integers(1, 2**63 - 1), max_size=3).map(tuple),
            "worker": st.integers(1, 99) | st.just("box:1"),
            "older": st.sampled_from([0, 0.25, 90, 120, 86400]),
            "max_id": st.integers(1, 99),
        },
    )
)
def test_a_filters_text_reads_back_as_the_same_filter(fields):
    assert JobFilter.parse(str(JobFilter(**fields))) == JobFilter(**fields)


def test_each_field_selects_the_same_jobs_for_list_count_and_actions(pg, conn):
    (mail,) = add(
        conn, "failed", queue="mail", payload={"to": {"name": "Zoë", "n": 1}}, error="SMTPError: 100% 'full'"
    )
    (retrying,) = add(conn, "scheduled", task="send", error="OSError: reset", unique_key="'k'")
    (running,) = add(conn, "running", worker_id=7, worker="'box:1'")
    (old,) = add(conn, "succeeded", created_at="now() - interval '2 days'", error="OSError: once")
    expected = {
        "": [old, running, retrying, mail],
        "failing": [retrying, mail],
        "retrying": [retrying],
        "running succeeded": [old, running],
        "queue:default": [old, running, retrying],
        "task:send": [retrying],
        "error:smtperror": [mail],
        'error:"% \'FULL"': [mail],
        "error:_": [],
        "error_type:OSError": [old, retrying],
        '{"to": {"n": 1}}': [mail],
        'queue:mail {"to": {"n": 2}}': [],
        "zoë": [mail],
        "worker:7": [running],
        "running worker:box:1": [running],
        "key:k": [retrying],
        "older:1d": [old],
        "newer:1d task:work": [running, mail],
        f"{mail} {old} failed": [mail],
        f"max_id:{retrying}": [retrying, mail],
        'queue:"\'; DROP TABLE x --%1$s"': [],
    }
    for text, ids in expected.items():
        assert [row.id for row in pg.jobs.list(text)] == ids, text
        assert pg.jobs.count(text) == len(ids), text
        with conn.transaction(force_rollback=True):
            sql = "SELECT id FROM pgconsole.delete_jobs('{1,2,3,4}', %s, true) WHERE outcome = 'deleted'"
            assert {job_id for (job_id,) in conn.execute(sql, (JobFilter.parse(text).to_json(),))} == set(
                ids
            ), text


def test_pages_merged_from_many_lanes_miss_and_repeat_nothing(pg, conn):
    chance = random.Random(3)
    for step in range(120):
        add(
            conn,
            chance.choice(STATES),
            chance.choice([1, 1, 9]),
            queue=chance.choice("abcd"),
            task=chance.choice("xyz"),
        )
        if step == 60:
            fold(conn)
    for column, value in (("state", "ready"), ("state", "failed"), ("queue", "a"), ("task", "y")):
        rows = conn.execute(
            f"SELECT id FROM pgconsole.all_jobs WHERE {column} = %s ORDER BY id DESC", (value,)
        )
        expected = [job_id for (job_id,) in rows]
        for limit in (4, 25):
            seen = []
            while page := pg.jobs.list(f"{column}:{value}", limit=limit, before=seen[-1] if seen else None):
                assert len(page) == min(limit, len(expected) - len(seen))
                seen += [row.id for row in page]
            assert seen == expected


def test_a_row_is_light_and_shows_no_secret(pg, conn):
    add(conn, payload={"blob": random.Random(1).randbytes(200_000).hex()})
    add(conn, "scheduled", payload={"to": "a", "html": "x" * 5000, "password": "hunter2"})
    add(conn, "failed", payload={"to": "\x1b[2J", "api_key": "hunter2"}, started_at="now() - interval '3 s'")
    failed, scheduled, huge = pg.jobs.list()
    assert failed.preview == '{"to": "\\u001b[2J", "api_key": "••••••"}'
    assert (failed.error, round(failed.run_seconds)) == ("Boom: it broke", 3)
    assert scheduled.preview == '{"to": "a", "html": "...", "password": "••••••"}'
    assert 3500 < scheduled.seconds <= 3600
    assert huge.preview == "{…}"


def test_a_number_that_python_cannot_hold_hides_no_other_job(pg, conn):
    add(conn)
    conn.execute("""SELECT pgconsole.enqueue('work', '{"n": 1e5000}')""")
    assert [row.preview for row in pg.jobs.list()] == ["{…}", "{}"]


def test_get_gives_the_whole_job(pg, conn):
    (job_id,) = add(conn, "failed", payload={"n": 10**25}, timeout="'90 s'", result="'[1]'")
    job = pg.jobs.get(job_id)
    assert (job.state, job.payload, job.result, job.timeout, job.finished) == (
        "failed",
        {"n": 10**25},
        [1],
        90,
        True,
    )
    assert [(error.type, error.at) for error in job.errors] == [
        ("Boom", datetime(2025, 1, 2, 2, 4, 5, tzinfo=UTC))
    ]
    with pytest.raises(NotFound, match="no job 99"):
        pg.jobs.get(99)
    with pytest.raises(InvalidInput, match="job id"):
        pg.jobs.get(2**70)


def test_failures_are_grouped_with_those_still_retrying(pg, conn):
    add(conn, "failed", 2, error="OSError: first", error_at="now() - interval '1 hour'")
    (latest,) = add(conn, "scheduled", error="OSError: latest")
    add(conn, "succeeded", error="OSError: got over it")
    add(conn, "failed", error="KeyError: 'x'", queue="mail")
    add(conn, "failed", error_type="NULL", queue="typed")
    common, *_ = groups = pg.jobs.failures()
    assert (common.error_type, common.message, common.failed, common.retrying) == ("OSError", "latest", 2, 1)
    assert (common.example_id, common.first_seconds_ago > 3599 > common.last_seconds_ago) == (latest, True)
    assert [pg.jobs.count(group.filter) for group in groups] == [3, 1, 1]
    assert [group.error_type for group in pg.jobs.failures("queue:mail")] == ["KeyError"]


async def test_wait_returns_the_finished_job_or_times_out(pg, apg, conn):
    (job_id,) = add(conn)
    with pytest.raises(Timeout, match="still ready"):
        pg.jobs.wait(job_id, 0.02)
    threading.Timer(0.05, pg.jobs.cancel, (job_id,)).start()
    assert (await apg.jobs.wait(job_id, 30)).state == "cancelled"
    with pytest.raises(NotFound):
        pg.jobs.wait(99)


def test_everything_reads_on_a_read_only_connection_in_any_time_zone(conn, dsn):
    add(conn, "running", worker_id=add_worker(conn))
    (failed,) = add(conn, "failed")
    with Client(
        make_conninfo(dsn, options="-c search_path= -c timezone=Asia/Kathmandu"), read_only=True
    ) as viewer:
        jobs, queues = viewer.jobs, viewer.queues
        for read in (
            jobs.list,
            jobs.count,
            jobs.failures,
            jobs.recent_failures,
            queues.list,
            queues.history,
            viewer.workers.list,
        ):
            assert read()
        assert jobs.events().events
        assert jobs.stuck() == viewer.schedules.list() == []
        with pytest.raises(ReadOnly):
            jobs.delete(failed)
