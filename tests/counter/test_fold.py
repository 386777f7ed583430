"""Folding, reports and cleanup, on both stores."""

import random
import shutil
import subprocess
import time
from collections import defaultdict
from datetime import timedelta
from pathlib import Path

import msgspec
import pytest

from betimes import App, BetimesError, testing
from betimes.counter import cleanup, reports, salts, sites
from betimes.counter.fold import MAX_VALUES, fold
from betimes.counter.hits import DETAILS, excluded
from betimes.counter.jobs import FOLD, CounterJobs
from tests.support import eventually
from tests.support.databases import postgresql_program

DAY = "2030-01-01"


@pytest.fixture
def engine(either):
    return CounterJobs(either, retain_days=31)


@pytest.fixture
def shop(engine):
    with engine.database.write() as db:
        return sites.add(db, "shop.example")


def view(site, visitor=1, day=DAY, kind="view", **values):
    values = {"hour": f"{day}T00:00+00:00"} | values
    return (site.id, day, kind, visitor, *(values.get(name, "x") for name in DETAILS))


def add(engine, hits):
    with engine.database.write() as db:
        fold(db, hits)


def report(engine, site, by):
    with engine.database.read() as db:
        return {
            r.value: (r.views, r.visitors) for r in reports.report(db, site, by, reports.ALL_TIME)
        }


def count(engine, table):
    with engine.database.read() as db:
        return db.rows(f"SELECT count(*) FROM {{counter}}{table}")[0][0]


def test_however_hits_are_batched_the_reports_are_those_of_a_plain_count(engine, shop):
    chance, names = random.Random(0), ["/", "/é", '/"q"', "%s ?", "\\", "{counter}"]
    hits = [
        view(
            shop,
            chance.choice([-(2**63), 2**63 - 1, *range(40)]),
            chance.choice([DAY, "2030-01-02"]),
            chance.choice(["view", "view", "view", "goal"]),
            **{name: chance.choice(names) for name in DETAILS[1:]},
        )
        for _ in range(1500)
    ]
    start = 0
    while start < len(hits):
        add(engine, hits[start : (start := start + chance.randint(1, 200))])
    for by, kind, column in [
        *((n, "view", 4 + p) for p, n in enumerate(DETAILS)),
        ("goal", "goal", 5),
    ]:
        seen = defaultdict(list)
        for hit in hits:
            if hit[2] == kind:
                seen[hit[column]].append((hit[1], hit[3]))
        assert report(engine, shop, by) == {v: (len(who), len(set(who))) for v, who in seen.items()}


def test_100000_pages_and_referrers_overflow_into_other_with_totals_intact(engine, shop):
    for start in range(0, 100_000, 25_000):
        numbers = range(start, start + 25_000)
        add(engine, [view(shop, n // 50, page=f"/{n}", referrer=f"{n}.example") for n in numbers])
    add(engine, [view(shop, 0, page="/0", referrer="0.example")])
    assert report(engine, shop, "day") == {DAY: (100_001, 2_000)}
    for by, first in (("page", "/0"), ("referrer", "0.example")):
        rows = report(engine, shop, by)
        assert len(rows) == MAX_VALUES + 1 and sum(v for v, _ in rows.values()) == 100_001
        assert (rows[first], rows["other"]) == ((2, 1), (98_000, 1_960))


def test_a_goal_is_no_view_and_converts_a_share_of_all_visitors(engine, shop):
    add(
        engine,
        [view(shop, n) for n in range(3)]
        + [view(shop, n, kind="goal", page="buy") for n in (0, 0, 9)],
    )
    assert report(engine, shop, "day") == {DAY: (3, 4)}
    with engine.database.read() as db:
        assert reports.report(db, shop, "goal", reports.ALL_TIME) == [reports.Row("buy", 3, 2, 0.5)]


def test_damaged_records_and_removed_sites_cost_no_other_hit(either, engine, shop):
    gone = msgspec.structs.replace(shop, id=2**40)
    with testing.clock(either) as t:
        engine.spool([view(shop), ["junk"], view(shop, day="never"), view(gone), view(shop, 2**70)])
        either.tasks[FOLD].enqueue(msgspec.Raw(b'{"not": "a list"}'))
        engine.spool([view(shop, 2)] * 600)
        t.jump(5)
        assert engine.backlog_age() == 5
        t.advance()
    assert report(engine, shop, "day") == {DAY: (601, 2)} and engine.backlog_age() == 0


def test_a_heavy_site_and_a_damaged_job_among_parallel_workers_stall_nothing(
    db, engine, shop, work
):
    with engine.database.write() as tables:
        quiet = sites.add(tables, "quiet.example")
    for part in range(20):
        heavy = [view(shop, n % 500, page=f"/{part}/{n}") for n in range(2_000)]
        engine.spool([*heavy, view(quiet, part), None])
    work(engine.app), work(CounterJobs(App(db)).app)
    eventually(lambda: engine.app.jobs.oldest(task=FOLD) is None)
    assert [report(engine, each, "day")[DAY] for each in (shop, quiet)] == [(40_000, 500), (20, 20)]


def test_retention_prunes_details_and_keeps_daily_totals_and_by_default_everything(engine, shop):
    days = [(shop.today() - timedelta(days=back)).isoformat() for back in range(40)]
    add(engine, [view(shop, day=day) for day in days] + [excluded(shop.id, days[-1], "bots")])
    cleanup.tidy(engine.database, None)
    assert report(engine, shop, "page") == {"x": (40, 40)}
    engine.tidy()
    assert (
        report(engine, shop, "page") == {"x": (31, 31)} and len(report(engine, shop, "day")) == 40
    )


def test_a_salt_and_its_visitors_are_erased_two_days_after_its_last_use(engine, shop, monkeypatch):
    def use(day):
        with engine.database.write() as db:
            return salts.use(db, shop.id, day)

    def later(hours):
        monkeypatch.setattr(time, "time", lambda: began + hours * 3600)
        cleanup.tidy(engine.database, None)
        return count(engine, "salts"), count(engine, "visitors")

    began, old, other = time.time(), use(DAY), use("2030-01-02")
    add(engine, [view(shop, n) for n in range(4_100)] + [view(shop, day="2030-01-02")])
    assert later(47) == (2, 4_101) and use("2030-01-02") == other != old
    assert later(49) == (1, 1) and report(engine, shop, "day")[DAY] == (4_100, 4_100)
    assert later(96) == (0, 0) and use(DAY) != old


def test_removing_a_site_removes_all_of_it_and_nothing_else(engine, shop):
    with engine.database.write() as db:
        other = sites.add(db, "other.example")
    add(engine, [view(shop), view(other)])
    cleanup.remove_site(engine.database, other)
    with engine.database.write() as db:
        again = sites.add(db, "other.example")
    add(engine, [view(other)])
    assert (report(engine, again, "day"), report(engine, shop, "day")) == ({}, {DAY: (1, 1)})
    assert (count(engine, "visitors"), count(engine, "rollups")) == (1, 10)


def test_newer_tables_are_refused(engine, shop, db):
    with engine.database.write() as tables:
        tables.change("INSERT INTO {counter}migrations VALUES (99)")
    with pytest.raises(BetimesError, match="upgrade Betimes"):
        CounterJobs(App(db)).database.prepare()


@pytest.mark.parametrize(
    "saved", sorted((Path(__file__).parent / "formats").glob("0*")), ids=lambda p: p.name
)
def test_the_tables_and_the_spool_of_every_released_format_open_whole(saved, tmp_path, request):
    if saved.suffix == ".sql":
        place = request.getfixturevalue("url")
        subprocess.run(
            [postgresql_program("psql"), "-qv", "ON_ERROR_STOP=1", "-f", saved, place], check=True
        )
    else:
        place = shutil.copy(saved, tmp_path)
    engine = CounterJobs(App(place))
    with testing.clock(engine.app, engine.app.jobs.oldest().due_at) as t:
        t.advance()
    with engine.database.read() as db:
        shop = sites.get(db, "shop.example")
    assert (shop.timezone, shop.blocked) == ("Asia/Almaty", {"spam.example"})
    assert report(engine, shop, "page") == {"/é": (3, 2)}
    engine.app.close()
