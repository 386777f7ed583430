import shutil
import signal
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from betimes import App, Retry, StoreError, current_job, testing
from betimes.store import Filter
from betimes.store.transfer import move
from tests.support import eventually
from tests.support.site import Site

pytestmark = pytest.mark.cluster

FORMATS = sorted((Path(__file__).parents[1] / "store/formats").glob("*.sqlite"))


@pytest.fixture
def old(tmp_path):
    with Site(tmp_path) as site:
        yield site


def records(app):
    return app.client.store.page(Filter(), 2**62, 100_000)[0]


def noop_on(app):
    return app.task(name="noop")(lambda value=None: None)


def test_a_store_moves_with_its_ids_keys_secret_and_answers(old, url):
    server = old.serve()
    named = {"headers": {"Idempotency-Key": "a"}}
    first = server.get("/?operate=mark&delay=1h&key=farm&tag=%22%C3%A9%5C", **named)
    old.jobs.wait(old.add("explode", {"message": "no"}).id, timeout=20)
    old.jobs.pause(old.add("mark", delay=90).id)
    old.add_many([("mark", None, {"delay": 3600})] * 6000)
    running = old.add("gate", {"name": "open"})
    last = old.jobs.delete(old.add("mark", delay=90).id)
    eventually(lambda: old.events(running.id))
    secret, health = old.run("secret").stdout, server.get("/healthz").json
    command = ("migrate", "--from", "betimes.db", "--db", url)
    assert "a worker is running on" in old.run(*command).stderr
    server.kill()

    assert old.run(*command).stdout.startswith("Moved 6,004 jobs from")
    assert records(new := App(url)) == records(old.app)
    assert old.run("secret", "--db", url).stdout == secret
    assert "already" in old.run(*command).stdout
    with pytest.raises(StoreError, match="it was moved to postgresql://tester@"):
        old.add("mark")

    server = old.serve("--db", url)
    (old.folder / "open").touch()
    assert new.jobs.wait(running.id, timeout=20).attempt == 1
    assert server.get("/healthz").json == health
    assert (
        server.get("/?operate=mark&delay=1h&key=farm&tag=%22%C3%A9%5C", **named).body == first.body
    )
    assert server.get("/?operate=mark&delay=1h&key=farm").json["code"] == "key_held"
    assert server.get("/?operate=mark&delay=1h").json["id"] > last.id


@pytest.mark.parametrize("fixture", FORMATS, ids=lambda path: path.name)
def test_a_store_of_every_released_format_moves_whole(fixture, tmp_path, url):
    source, destination = App(shutil.copy(fixture, tmp_path)), App(url)
    assert move(source.client.store, destination.client.store) == 6
    assert records(destination) == records(source)


def test_a_store_that_is_in_use_is_not_moved_into(app, url):
    noop, other = noop_on(app), App(url)
    noop.enqueue(), noop_on(other).enqueue()
    with pytest.raises(StoreError, match="cannot be merged"):
        move(app.client.store, other.client.store)
    assert (noop.enqueue().id, other.jobs.count()) == (2, 1)


def test_a_move_that_fails_leaves_the_old_store_in_service(app, url, wire):
    noop = noop_on(app)
    noop.enqueue()
    wire.loses_answer_to = b"INSERT INTO betimes.jobs"
    with pytest.raises(StoreError, match="unavailable"):
        move(app.client.store, App(wire.url).client.store)
    assert (noop.enqueue().id, App(url).jobs.count()) == (2, 0)


def test_a_move_whose_commit_is_in_doubt_leaves_one_store_in_service(app, url, wire):
    noop = noop_on(app)
    noop.enqueue()
    wire.loses_answer_to = b"setval"
    with pytest.raises(StoreError, match="may or may not"):
        move(app.client.store, App(wire.url).client.store)
    with pytest.raises(StoreError, match="it was moved"):
        noop.enqueue()
    assert move(app.client.store, App(url).client.store) is None
    assert App(url).jobs.count() == 1


def test_a_move_that_is_killed_can_be_run_again(old, url, postgresql):
    noop = noop_on(old.app)
    old.app.enqueue_many(noop.prepare("x" * 1000) for _ in range(30_000))
    command = ("migrate", "--from", "betimes.db", "--db", url)
    moving = old.start(sys.executable, "-m", "betimes", *command)
    eventually(lambda: "moved_to" in old.app.client.store.settings())
    moving.signal(signal.SIGKILL)
    elsewhere = old.run(*command[:-1], postgresql.create_database())
    assert elsewhere.returncode == 1 and "betimes backup" in elsewhere.stderr
    assert old.run(*command).returncode == 0
    assert App(url).jobs.count() == 30_000
    old.run("backup", "free.db")
    assert noop_on(App(old.folder / "free.db")).enqueue().id == 30_001


@pytest.mark.parametrize(
    ("source", "cause"), [("typo.db", "there is no store at"), ("{url}", "takes a SQLite file")]
)
def test_a_wrong_source_is_explained(old, url, source, cause):
    done = old.run("migrate", "--from", source.format(url=url), "--db", url)
    assert done.returncode and cause in done.stderr
    assert not list(old.folder.glob("*.db")) and App(url).client.store.version() == 0


def test_lanes_holds_and_schedules_move_too(old, url):
    ran, new = [], App(url)
    for app in (new, old.app):

        @app.task(cron="@hourly", missed="all")
        def step(name: str = "tick"):
            ran.append(name)
            if name == "first" and current_job().attempt == 1:
                raise Retry(delay=60)

    with testing.clock(old.app, datetime(2030, 1, 1, tzinfo=UTC)) as t:
        old.app.enqueue_many(step.using(lane="a").prepare(name) for name in ("first", "second"))
        t.advance(), old.app.hold()
    move(old.app.client.store, new.client.store)
    with testing.clock(new, t.now + timedelta(hours=2)) as t:
        t.advance(), ran.append("release"), new.release(), t.advance()
    assert ran == ["first", "release", "first", "second", "tick", "tick"]
