import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from betimes import App, InvalidJob, Retry, StoreBusy, current_job, testing
from betimes.model.clock import SECOND
from betimes.tasks.cron import Schedule
from tests.support import eventually

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)

# The day before each change of the clocks, and a time of day that the change skips or repeats.
CHANGES = {
    "Europe/Helsinki": [("2030-03-30", "30 3"), ("2030-10-26", "30 3")],
    "America/Chicago": [("2030-03-09", "30 2"), ("2030-11-02", "30 1")],
    "Australia/Lord_Howe": [("2030-10-05", "15 2"), ("2030-04-06", "45 1")],
}


def define(app, name="tick", **options):
    """Add a cron task, and return the list of its runs' due times."""
    ticks = []
    app.task(name=name, **options)(lambda: ticks.append(current_job().due_at))
    return ticks


def minutes(ticks):
    return [(tick - NOON).total_seconds() / 60 for tick in ticks]


@pytest.mark.parametrize("zone", CHANGES)
@pytest.mark.parametrize("change", [0, 1], ids=["forward", "back"])
def test_across_a_clock_change_ticks_increase_and_a_daily_job_runs_once_a_day(either, zone, change):
    (day, time), tz = CHANGES[zone][change], ZoneInfo(zone)
    start = datetime.fromisoformat(day).replace(tzinfo=tz)
    end = start + timedelta(days=3)
    assert start.utcoffset() != end.utcoffset()
    daily = define(either, "daily", cron=f"{time} * * *", tz=zone)
    precise = define(either, "precise", cron=f"15 {time} * * *", tz=zone)
    midnights = define(either, "midnight", cron="@daily", tz=tz)
    often = define(either, "often", cron=f"*/30 0-4 {(start + timedelta(days=1)).day} * *", tz=zone)
    with testing.clock(either, start - timedelta(seconds=1)) as t:
        t.advance_to(end - timedelta(seconds=1))
    days = [(start + timedelta(days=n)).date() for n in range(3)]
    for ticks in (daily, precise, midnights):
        assert [tick.astimezone(tz).date() for tick in ticks] == days
    assert {later - tick for tick, later in pairwise(often)} == {timedelta(minutes=30)}


@pytest.mark.parametrize("zone", CHANGES)
def test_a_worker_that_starts_at_any_moment_around_a_change_finds_the_same_ticks(zone):
    chance = random.Random(zone)
    for day, time in CHANGES[zone]:
        start = int(datetime.fromisoformat(day).replace(tzinfo=ZoneInfo(zone)).timestamp()) * SECOND
        for cron in (
            f"{time} * * *",
            f"0,40 {time} * * *",
            "*/20 * * * *",
            "5 * * * *",
            "9 5 * * * *",
        ):
            schedule, ticks = Schedule(cron, zone, "latest"), [start]
            while ticks[-1] < start + 200_000 * SECOND:
                ticks.append(schedule.following(ticks[-1]))
            for _ in range(100):
                now = start + chance.randrange(24 * 3600, 29 * 3600) * SECOND
                assert schedule.following(now) == min(tick for tick in ticks if tick > now)
                assert schedule.next_run(start, now) == max(tick for tick in ticks if tick <= now)


@pytest.mark.parametrize(
    ("missed", "expected"),
    [("latest", [10, 50, 60]), ("all", [10, 20, 30, 40, 50, 60]), ("skip", [10, 60])],
)
@pytest.mark.parametrize("stops_at", [12 * 60, 20 * 60 - 0.5], ids=["between", "just before"])
def test_ticks_that_an_outage_missed(either, missed, expected, stops_at):
    ticks = define(either, cron="*/10 * * * *", missed=missed)
    with testing.clock(either, NOON) as t:
        t.advance(stops_at)
    with testing.clock(either, NOON + timedelta(minutes=55)) as t:
        t.advance(minutes=5)
    assert minutes(ticks) == expected


def test_a_year_of_missed_seconds_costs_a_few_steps(monkeypatch):
    steps, following = Counter(), Schedule.following
    monkeypatch.setattr(Schedule, "following", lambda s, t: steps.update("n") or following(s, t))
    now = int(NOON.timestamp()) * SECOND
    assert Schedule("* * * * * *", "UTC", "latest").next_run(now - 31_536_000 * SECOND, now) == now
    assert steps["n"] < 10


def test_where_all_ticks_must_run_the_next_waits_for_a_run_that_is_retrying(either):
    runs = []

    @either.task(cron="* * * * *", attempts=2, missed="all")
    def tick():
        runs.append((current_job().due_at, either.now()))
        if len(runs) < 3:
            raise Retry(delay=150)

    with testing.clock(either, NOON, raises=False) as t:
        t.advance(minutes=4)
    assert [minutes(run) for run in runs] == [[1, 1], [1, 3.5], [2, 3.5], [3, 3.5], [4, 4]]


@pytest.mark.parametrize("missed", ["latest", "skip"])
def test_a_failing_tick_is_retried_until_the_next_is_due_and_then_fails(either, missed):
    runs, reported = [], []

    @either.task(cron="*/10 * * * *", missed=missed, on_failure=lambda job: reported.append(job))
    def tick():
        runs.append((current_job().due_at, either.now()))
        if runs[0][0] == runs[-1][0]:
            raise Retry(delay=240, reason="the bank is closed")

    with testing.clock(either, NOON) as t, pytest.raises(Retry):
        t.advance(minutes=30)
    with testing.clock(either, t.now) as t:
        t.advance_to(NOON + timedelta(minutes=30))
    assert [minutes(run) for run in runs] == [[10, 10], [10, 14], [10, 18], [20, 20], [30, 30]]
    [failed] = reported
    assert failed.state == "failed" and "bank is closed" in failed.error
    assert "next tick comes first" in failed.error


def run_by_a_clock(app, *stretches):
    """Each stretch is where the clock stands, in minutes from noon, and how long it then runs."""
    for start, length in stretches:
        with testing.clock(app, NOON + timedelta(minutes=start), raises=False) as t:
            t.advance(minutes=length)


MONTH = 30 * 24 * 60


@pytest.mark.parametrize("missed", ["latest", "skip"])
@pytest.mark.parametrize("error", [120, MONTH])
def test_a_schedule_goes_on_after_a_clock_that_was_ahead(either, missed, error):
    ticks = define(either, cron="*/10 * * * *", missed=missed)
    run_by_a_clock(either, (0, 15), (error, 0.1), (16, 15))
    assert minutes(ticks) == [10, error, 20, 30]


def test_a_tick_that_ran_by_a_wrong_clock_runs_again_at_its_true_time(either):
    ticks = define(either, cron="0 12 * * *", missed="all")
    run_by_a_clock(either, (1, 1), (2 * 1440, 0.1), (3, 3 * 1440))
    assert [minute / 1440 for minute in minutes(ticks)] == [1, 2, 1, 2, 3]


@pytest.mark.parametrize("missed", ["latest", "all"])
def test_no_tick_runs_twice_after_a_clock_that_was_behind_or_a_small_step_back(either, missed):
    ticks = define(either, cron="*/10 * * * *", missed=missed)
    run_by_a_clock(either, (0, 15), (-MONTH + 1, 0.1), (16, 25), (18, 33))
    assert minutes(ticks) == [10, 20, 30, 40, 50]


def test_no_tick_runs_twice_after_a_clock_that_was_ahead_and_later_behind(either):
    ticks = define(either, cron="*/10 * * * *")
    run_by_a_clock(either, (0, 1), (MONTH, 0.1), (2, 10), (-MONTH + 1, 0.1), (13, 10))
    assert minutes(ticks) == [MONTH, 10, 20]


def test_where_all_ticks_must_run_one_that_erred_by_a_wrong_clock_is_retried(either):
    ticks = []

    @either.task(cron="*/10 * * * *", missed="all")
    def tick():
        assert either.now() < NOON + timedelta(days=1)
        ticks.append(current_job().due_at)

    run_by_a_clock(either, (0, 1), (MONTH, 0.001), (2, 20))
    assert minutes(ticks) == [10, 20]


@pytest.mark.parametrize("cause", ["the store", "a clock that was ahead"])
def test_no_kind_of_retry_outlasts_the_next_tick(either, cause):
    runs = []

    @either.task(cron="*/2 * * * * *")
    def tick():
        runs.append(current_job().due_at)
        if runs[-1] == runs[0] and cause == "the store":
            raise StoreBusy("away")
        if runs[-1] == runs[0]:
            t._now -= 20 * SECOND * (len(runs) == 1)
            raise OSError("the certificate has expired")

    with testing.clock(either, NOON, raises=False) as t:
        t.advance(5)
    assert [job.state for job in either.jobs.list()][-2:] == ["done", "failed"]


def test_a_retry_that_a_wrong_clock_timed_does_not_hold_up_the_schedule(either):
    ticks = []

    @either.task(cron="*/10 * * * *")
    def tick():
        ticks.append(current_job().due_at)
        assert minutes(ticks)[-1] < MONTH

    run_by_a_clock(either, (0, 1), (MONTH, 0.001), (2, 10))
    assert minutes(ticks) == [MONTH, 10]


def test_a_changed_renamed_or_removed_schedule_takes_effect_on_deploy(db):
    def release(start, length, name="tick", **options):
        app = App(db)
        ticks = define(app, name, **options)
        with testing.clock(app, NOON + timedelta(minutes=start)) as t:
            t.advance(60 * length - 0.5)
        app.close()
        return minutes(ticks)

    assert release(0, 20, cron="*/10 * * * *") == [10]
    assert release(21, 24, cron="*/15 * * * *") == [30]
    assert release(46, 14, "new", aliases=["tick"], cron="*/15 * * * *") == [45]
    assert release(61, 60, "new") == []
    assert release(200, 11, "new", cron="*/15 * * * *", missed="all") == [210]
    assert release(211, 14, "new", cron="*/15 * * * *") == []
    assert release(226, 60, "unrelated") == [] and App(db).jobs.count(state="scheduled") == 0


def test_a_hold_stops_ticks_and_its_release_does_not_shift_them(either):
    ticks = define(either, cron="*/10 * * * *")
    with testing.clock(either, NOON) as t:
        t.advance(599.5)
        either.hold()
        t.advance(minutes=25)
        either.release(shift=True)
        t.advance(minutes=6)
    assert minutes(ticks) == [30, 40]


def test_three_workers_run_each_tick_once_and_never_two_at_a_time(db, work):
    runs, apps = [], [App(db) for _ in range(3)]

    def tick():
        runs.append(("begin", current_job().due_at))
        eventually(lambda: apps[0].now() > runs[0][1] + timedelta(seconds=1.2))
        runs.append(("end", current_job().due_at))

    for app in apps:
        app.task(cron="* * * * * *", missed="all")(tick)
        work(app)
    eventually(lambda: len(runs) >= 6)
    ticks = [runs[0][1] + timedelta(seconds=n) for n in range(3)]
    assert runs[:6] == [(kind, tick) for tick in ticks for kind in ("begin", "end")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cron": "61 * * * *"}, "cannot be read: bad minute"),
        ({"cron": "* * *"}, "cannot be read"),
        ({"cron": "0 0 30 2 *"}, "cannot be read|no tick"),
        ({"cron": "@reboot"}, "@daily"),
        ({"cron": 5}, "cron must be text"),
        ({"cron": "@daily", "tz": "Mars/Olympus"}, "tz must be a zone"),
        ({"cron": "@daily", "tz": "../etc"}, "tz must be a zone"),
        ({"cron": "@daily", "missed": "some"}, "missed must be"),
        ({"tz": "UTC"}, "tz needs cron"),
        ({"cron": "@daily", "batch": 5}, "both cron and batch"),
    ],
)
def test_a_bad_schedule_is_refused_where_it_is_written(app, options, message):
    with pytest.raises(InvalidJob, match=message):
        app.task(name="t", **options)(lambda items=(): None)


def test_a_cron_task_needs_no_arguments(app):
    with pytest.raises(InvalidJob, match=r"no arguments.*village"):
        app.task(name="t", cron="@daily")(lambda village: None)
