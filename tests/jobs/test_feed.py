import random

import psycopg
import pytest

from pgconsole import Client, InvalidInput
from pgconsole.db.listen import Listener
from pgconsole.jobs.feed import EVENTS_CHANNEL
from tests.health.standby import Standby
from tests.jobs.support import add, add_worker, fold, shown_counts, true_counts
from tests.support import eventually, execute


@pytest.fixture
def news(pg):
    """Each call gives what has happened since the last."""
    cursor = pg.jobs.events().cursor

    def read(**options):
        nonlocal cursor
        page = pg.jobs.events(cursor, **options)
        cursor = page.cursor
        return page.events

    return read


@pytest.mark.parametrize("folded", [False, True])
def test_a_jobs_life_is_told_once(pg, conn, news, folded):
    (job_id,) = add(conn)
    conn.execute("UPDATE pgconsole.jobs SET state = 'running', worker_id = 1, attempt = 1")
    conn.execute("""UPDATE pgconsole.jobs
        SET state = 'scheduled', error_type = 'OSError', error_message = 'smtp 451', error_at = clock_timestamp()""")
    pg.jobs.cancel(job_id)
    pg.jobs.retry(job_id)
    pg.jobs.delete(job_id)
    if folded:
        fold(conn)
    events = news()
    assert [event.kind for event in events] == [
        "enqueued",
        "started",
        "retrying",
        "cancelled",
        "retried",
        "deleted",
    ]
    assert {(event.count, event.queue, event.task, event.job_id) for event in events} == {
        (1, "default", "work", job_id)
    }
    assert events[2].detail == "OSError: smtp 451"
    fold(conn)
    assert news() == []


def test_every_job_is_told_once_whatever_the_order_of_commits_folds_and_reads(conn, dsn, news):
    chance = random.Random(2)
    writers = [psycopg.connect(dsn) for _ in range(4)]
    told = 0
    for _ in range(400):
        step = chance.randrange(7)
        if step < 2:
            add(chance.choice(writers), count=chance.randint(1, 3))
        elif step < 4:
            chance.choice(writers).commit()
        elif step == 4:
            fold(conn)
        elif step == 5:
            chance.choice(writers).rollback()
        else:
            told += sum(event.count for event in news())
            assert told == conn.execute("SELECT count(*) FROM pgconsole.jobs").fetchone()[0]
    for writer in writers:
        writer.close()
    assert told > 50


def test_a_flood_is_merged_and_failures_are_the_last_to_be_left_out(conn, news):
    add(conn, "failed", queue="sick")
    for number in range(30):
        add(conn, count=100, queue=f"q{number}")
    events = news(limit=5)
    assert [event.queue for event in events] == ["sick", "q26", "q27", "q28", "q29"]
    assert news() == []


def test_someone_who_has_just_arrived_sees_the_recent_past(pg, conn):
    add(conn, "failed", 2)
    fold(conn)
    add(conn)
    assert [(event.kind, event.count) for event in pg.jobs.events().events] == [
        ("failed", 2),
        ("enqueued", 1),
    ]


def test_workers_come_and_go_in_the_feed(conn, news):
    add_worker(conn, pid=1)
    add_worker(conn, pid=2)
    conn.execute("UPDATE pgconsole.workers SET heartbeat_at = now(), state = state")
    conn.execute("UPDATE pgconsole.workers SET state = 'lost' WHERE pid = 1")
    conn.execute("DELETE FROM pgconsole.workers")
    fold(conn)
    assert [f"{event.kind} {event.detail}" for event in news()] == [
        "joined worker box:1",
        "joined worker box:2",
        "lost worker box:1",
        "stopped worker box:2",
    ]


def test_the_bell_rings_at_most_once_a_slot_and_an_open_transaction_does_not_silence_it(pg, conn, dsn):
    listener = Listener(pg.database, [EVENTS_CHANNEL])
    listener.wait(0)
    with psycopg.connect(dsn) as slow:
        add(slow)
        eventually(lambda: add(conn) and listener.wait(0.01))
    listener.close()
    rings, seconds = conn.execute("""SELECT count(*) FILTER (WHERE pgconsole.ring_job_events()),
        date_part('epoch', clock_timestamp() - statement_timestamp()) FROM generate_series(1, 5000)""").fetchone()
    assert rings <= seconds * 25 + 2


def test_a_standby_counts_exactly_and_misses_no_late_commit(server, database, conn, dsn):
    with (
        Standby(server, slot="feed") as standby,
        Client(standby.dsn(database, "owner"), sweep=False) as there,
        psycopg.connect(dsn) as slow,
    ):
        add(slow, task="late")
        add(conn, "failed", task="early")
        eventually(lambda: there.jobs.count() == 1)
        first = there.jobs.events()
        slow.commit()
        fold(conn)
        events = eventually(lambda: there.jobs.events(first.cursor).events)
        assert sorted(event.task for event in first.events + events) == ["early", "late"]
        assert shown_counts(there) == true_counts(conn)
        assert (
            len(there.jobs.stuck()),
            len(there.jobs.recent_failures()),
            len(there.jobs.list("ready")),
        ) == (1, 1, 1)
    eventually(lambda: conn.execute("SELECT NOT bool_or(active) FROM pg_replication_slots").fetchone()[0])
    execute(server.dsn(), "SELECT pg_drop_replication_slot('feed')")


def test_a_cursor_that_is_none_of_ours_is_refused(pg):
    with pytest.raises(InvalidInput):
        pg.jobs.events("yesterday")
