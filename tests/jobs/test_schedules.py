from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from pgconsole import Client, InvalidInput, NotFound
from pgconsole.jobs.cron import next_time

YEARLY = "0 0 1 1 *"
NEW_YORK = "America/New_York"


def local_times(cron, start, count):
    moment, times = datetime.fromisoformat(start), []
    for _ in range(count):
        moment = next_time(cron, NEW_YORK, moment)
        times.append(f"{moment.astimezone(ZoneInfo(NEW_YORK)):%d %T %Z}")
    return times


@pytest.mark.parametrize("seconds", ["", "0 "])
def test_a_fixed_time_is_neither_skipped_nor_doubled_when_the_clocks_change(seconds):
    assert local_times(seconds + "30 2 * * *", "2025-03-08T12:00Z", 2) == [
        "09 03:00:00 EDT",
        "10 02:30:00 EDT",
    ]
    assert local_times(seconds + "30 1 * * *", "2025-11-01T12:00Z", 2) == [
        "02 01:30:00 EDT",
        "03 01:30:00 EST",
    ]
    during_the_repeated_hour = "2025-11-02T01:10-05:00"
    assert local_times(seconds + "30 1 * * *", during_the_repeated_hour, 1) == ["03 01:30:00 EST"]


def test_an_interval_keeps_its_pace_when_the_clocks_change():
    assert local_times("@hourly", "2025-11-02T04:30Z", 3) == [
        "02 01:00:00 EDT",
        "02 01:00:00 EST",
        "02 02:00:00 EST",
    ]
    assert local_times("*/30 * * * * *", "2025-03-09T06:59:10.5Z", 2) == [
        "09 01:59:30 EST",
        "09 03:00:00 EDT",
    ]


@pytest.mark.parametrize(
    ("cron", "timezone", "message"),
    [
        ("61 * * * *", "UTC", "bad minute"),
        ("daily", "UTC", "wrong number of fields"),
        ("0 0 30 2 *", "UTC", "bad day"),
        (YEARLY, "Mars/Base", "no time zone"),
        (YEARLY, "Europe", "no time zone"),
        (YEARLY, "", "no time zone"),
    ],
)
def test_a_bad_schedule_is_refused(pg, cron, timezone, message):
    with pytest.raises(InvalidInput, match=message):
        pg.schedules.set("s", cron, "work", timezone=timezone)
    assert pg.schedules.list() == []


def make_due(conn, ago="1 second"):
    conn.execute("UPDATE pgconsole.schedules SET next_at = now() - %s::interval", (ago,))


def application(dsn, cron=YEARLY):
    pg = Client(dsn, sweep=False)

    @pg.task
    def report(): ...

    if cron:
        pg.schedules.cron(cron)(report)
    return pg


def start_worker(dsn, cron=YEARLY):
    with application(dsn, cron) as app:
        app.schedules.tick(app.tasks)


def test_a_time_fires_once_however_many_workers_look(pg, conn):
    pg.schedules.set("s", YEARLY, "work", {"n": 1}, queue="mail", priority=3)
    with ThreadPoolExecutor(6) as workers:
        for _ in range(10):
            make_due(conn)
            list(workers.map(lambda _: pg.schedules.tick(), range(6)))
    assert pg.jobs.count() == 10
    (schedule,) = pg.schedules.list()
    job = pg.jobs.get(schedule.last_job_id)
    assert (job.task, job.queue, job.priority, job.payload) == ("work", "mail", 3, {"n": 1})
    assert schedule.seconds_until > 0


def test_times_missed_in_an_outage_make_one_job(pg, conn):
    pg.schedules.set("s", YEARLY, "work")
    make_due(conn, "5 years")
    pg.schedules.tick()
    pg.schedules.tick()
    assert pg.jobs.count() == 1


def test_a_worker_sleeps_only_until_the_next_time(pg):
    assert pg.schedules.tick() == 2
    pg.schedules.set("s", "* * * * * *", "work")
    assert 0 < pg.schedules.tick() <= 1


def test_restarts_neither_put_a_schedule_off_nor_undo_a_pause(pg, conn, dsn):
    start_worker(dsn)
    make_due(conn)
    start_worker(dsn)
    assert pg.jobs.count("task:report") == 1
    pg.schedules.pause("report")
    start_worker(dsn, "0 0 1 7 *")
    (schedule,) = pg.schedules.list()
    assert (schedule.cron, schedule.paused, schedule.declared, schedule.next_at) == (
        "0 0 1 7 *",
        True,
        True,
        None,
    )
    pg.schedules.resume("report")
    assert pg.schedules.list()[0].next_at.month == 7


def test_a_schedule_removed_from_the_code_stops_firing_and_then_goes(pg, conn, dsn):
    start_worker(dsn)
    make_due(conn)
    start_worker(dsn, cron=None)
    assert len(pg.schedules.list()) == 1
    make_due(conn, "2 minutes")
    pg.schedules.tick(["another_applications_task"])
    assert len(pg.schedules.list()) == 1
    start_worker(dsn, cron=None)
    assert (pg.schedules.list(), pg.jobs.count()) == ([], 0)


def test_mistakes_in_a_declaration_show_at_import(dsn):
    app = application(dsn)
    for declare, message in (
        (lambda: app.schedules.cron("nightly"), "not a cron expression"),
        (lambda: app.schedules.cron(print), "give the times"),
        (lambda: app.schedules.cron(YEARLY)(print), "above @pg.task"),
        (lambda: app.schedules.cron("@daily")(app.tasks["report"]), "two schedules"),
        (lambda: app.schedules.cron(YEARLY, payload=[1]), "JSON object"),
    ):
        with pytest.raises(InvalidInput, match=message):
            declare()


def test_a_pause_skips_times_but_allows_run_now(pg, conn):
    pg.schedules.set("s", YEARLY, "work")
    assert [pg.schedules.pause("s"), pg.schedules.pause("s")] == [True, False]
    make_due(conn)
    pg.schedules.tick()
    job_id = pg.schedules.run_now("s")
    assert [pg.schedules.resume("s"), pg.schedules.resume("s")] == [True, False]
    pg.schedules.tick()
    assert [row.id for row in pg.jobs.list()] == [job_id]
    assert pg.schedules.list()[0].next_at > datetime.now(UTC) - timedelta(seconds=1)


def test_without_overlap_no_job_is_added_while_the_last_is_live(pg):
    pg.schedules.set("s", YEARLY, "work", overlap=False)
    first = pg.schedules.run_now("s")
    assert pg.schedules.run_now("s") == first
    pg.jobs.cancel(first)
    assert pg.schedules.run_now("s") != first


def test_a_broken_row_is_reported_once_and_holds_no_other_back(pg, conn, caplog):
    conn.execute(
        "SELECT pgconsole.set_schedule('a', 'often', 'work'), pgconsole.set_schedule('b', '@yearly', 'work')"
    )
    pg.schedules.tick()
    assert [schedule.next_at is None for schedule in pg.schedules.list()] == [True, False]
    make_due(conn)
    pg.schedules.tick()
    assert pg.jobs.count() == 1
    assert caplog.text.count("schedule 'a' cannot fire") == 1


def test_an_unknown_name_is_refused(pg):
    for change in (pg.schedules.pause, pg.schedules.resume, pg.schedules.run_now, pg.schedules.delete):
        with pytest.raises(NotFound, match="no schedule 'nightly'"):
            change("nightly")
