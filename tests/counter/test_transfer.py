"""`betimes migrate --from` takes the counter along."""

import pytest

from betimes import App, StoreError, testing
from betimes.counter import reports, sites, transfer
from betimes.counter.database import Database
from betimes.counter.jobs import CounterJobs
from tests.counter.support import Counter, line
from tests.counter.test_fold import view
from tests.support.site import Site

pytestmark = pytest.mark.cluster


@pytest.fixture
def new(tmp_path, url):
    (folder := tmp_path / "new").mkdir()
    with Site(folder, url) as site:
        yield Counter(site)


@pytest.fixture
def log(tmp_path):
    lines = [
        line(f"/é{n % 7}", f"203.0.{n // 200}.{n % 200}") for n in range(2 * transfer.BATCH_ROWS)
    ]
    (path := tmp_path / "access.log").write_text("".join(lines), encoding="utf-8")
    return path


def migrate(old, url):
    return old.site.run("migrate", "--from", old.site.db, "--db", url)


def test_a_moved_counter_goes_on_where_it_was(counter, new, url, log):
    counter.run("add-site", "gone.example"), counter.run("remove-site", "gone.example", "--yes")
    counter.load(log)
    token = counter.run("token").stdout
    before = {by: counter.rows(by) for by in reports.BY}
    engine = CounterJobs(counter.site.app)
    with engine.database.read() as db:
        site = sites.get(db, "example.com")

    assert migrate(counter, url).returncode == 0
    assert {by: new.rows(by) for by in reports.BY} == before
    assert new.run("token").stdout == token
    with log.open("a") as file:
        file.write(line("/again", "203.0.0.1"))
    assert new.load(log)["counted"] == 1
    assert new.total() == (2 * transfer.BATCH_ROWS + 1, 2 * transfer.BATCH_ROWS)
    with Database(new.site.app).write() as db:
        assert sites.add(db, "next.example").id == site.id + 2
    assert "it was moved to" in counter.run("add-site", "late.example", status=1).stderr


def test_hits_that_were_spooled_are_counted_after_the_move(counter, new, url):
    engine = CounterJobs(counter.site.app)
    with engine.database.read() as db:
        site = sites.get(db, "example.com")
    engine.spool([view(site, 1), view(site, 2)])
    assert migrate(counter, url).returncode == 0
    with testing.clock(CounterJobs(App(url)).app) as time:
        time.advance(2)
    assert new.total() == (2, 2)


def test_two_counters_are_not_merged(counter, new, url):
    new.run("add-site", "other.example")
    assert "counts sites of its own" in migrate(counter, url).stderr
    assert "example.com" not in new.run("list-sites").stdout
    counter.run("add-site", "still.example")


def test_a_copy_whose_move_failed_is_replaced(counter, new, url, log):
    old = counter.site.app
    transfer.copy(Database(old), Database(new.site.app), old.client.store.settings()["store_id"])
    counter.load(log)
    assert migrate(counter, url).returncode == 0
    assert new.total() == counter.total() != (0, 0)


def test_every_table_is_moved(counter):
    with Database(counter.site.app).read() as db:
        found = db.rows("SELECT name FROM sqlite_master WHERE type = 'table'")
    ours = {name.removeprefix("betimes_counter_") for (name,) in found if "counter" in name}
    assert ours == {*transfer.TABLES, "migrations"}


def test_a_server_that_is_lost_in_a_transaction_is_an_error_of_the_store(new):
    with (
        pytest.raises(StoreError, match="cannot use the counter's tables: terminating connection"),
        Database(new.site.app).read() as db,
    ):
        db.rows("SELECT pg_terminate_backend(pg_backend_pid())")
