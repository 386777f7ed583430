"""A primary with standbys: finding it, losing it, and waiting for them."""

import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from betimes import App, StoreBusy, current_connection
from tests.support import databases, eventually
from tests.support.databases import query

pytestmark = pytest.mark.cluster


@pytest.fixture
def primary():
    with databases.postgresql() as server:
        yield server


def behind(url, *ports):
    """The same database, with these ports of this machine listed before its own."""
    return url.replace("@", "@" + "".join(f"127.0.0.1:{port}," for port in ports))


def test_jobs_whose_outcomes_a_failover_lost_run_again_and_free_their_lanes(primary, work):
    with databases.standby(primary) as standby:
        old, new = primary.url_of("postgres"), standby.url_of("postgres")
        app, runs, gate = App(behind(new, urlsplit(old).port)), [], threading.Event()

        def step(name: str):
            runs.append(name), gate.wait(60)

        @app.task(transactional=True, attempts=1)
        def pay():
            step("pay"), current_connection().execute("INSERT INTO paid VALUES (1)")

        query(old, "CREATE TABLE paid (n int)")
        lane = app.task(attempts=1)(step).using(lane="a")
        app.enqueue_many([lane.prepare("first"), lane.prepare("second"), pay.prepare()])
        work(app, lease=2)
        try:
            eventually(
                lambda: len(runs) == 2 and query(new, "SELECT to_regclass('betimes.jobs')")[0][0]
            )
            running = "SELECT count(*) FROM betimes.jobs WHERE state = 'running'"
            eventually(lambda: query(new, running) == [(2,)])
            standby.execute("ALTER SYSTEM SET primary_conninfo = ''")
            standby.execute("SELECT pg_reload_conf()")
            eventually(lambda: not query(old, "SELECT FROM pg_stat_replication"))
        finally:
            gate.set()
        eventually(lambda: app.jobs.count(state="done") == 3)
        primary.process.stop(signal.SIGQUIT)
        standby.execute("SELECT pg_promote()")
        eventually(lambda: App(new).jobs.count(state="done") == 3)
        assert sorted(runs) == ["first", "first", "pay", "pay", "second", "second"]
        assert query(new, "TABLE paid") == [(1,)]


def test_a_worker_whose_id_was_given_out_again_leaves_it_to_its_new_owner(url):
    ours, theirs = App(url).client.store, App(url).client.store
    worker = ours.join(10**7, [], lambda: None)
    query(url, "TRUNCATE betimes.workers RESTART IDENTITY")
    assert theirs.join(10**7, [], lambda: None) == worker
    assert ours.heartbeat(worker) == []
    ours.leave(worker)
    assert [(peer.id, peer.beats) for peer in theirs.heartbeat(worker)] == [(worker, 1)]
    theirs.leave(worker)


def test_the_primary_is_found_behind_silent_hosts_and_a_standby(primary):
    with ExitStack() as stack:
        standby = stack.enter_context(databases.standby(primary))
        silent = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        ports = [each.getsockname()[1] for each in silent] + [urlsplit(standby.url_of("")).port]
        app = App(behind(primary.url_of("postgres"), *ports) + "?connect_timeout=30")
        assert app.task(name="noop")(lambda: None).enqueue().id == 1
        with app.transaction() as connection:
            assert connection.execute("SELECT pg_is_in_recovery()").fetchone() == (False,)


def test_commits_do_not_pile_up_while_the_synchronous_standby_is_away(primary):
    url = primary.url_of("postgres")

    def require_standby(name):
        primary.execute(f"ALTER SYSTEM SET synchronous_standby_names = '{name}'")
        primary.execute("SELECT pg_reload_conf()")

    def try_enqueue(app):
        try:
            return app.tasks["noop"].enqueue()
        except StoreBusy as error:
            return str(error)

    apps = [App(url) for _ in range(3)]
    for app in apps:
        app.task(name="noop")(lambda: None)
    try_enqueue(apps[0]), try_enqueue(apps[1])
    require_standby("absent")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda app: eventually(lambda: "may not" in str(try_enqueue(app))), apps[:2]))
    before = apps[0].jobs.count()
    assert all("synchronous standby; nothing was changed" in try_enqueue(app) for app in apps * 3)
    assert query(url, "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'") == [
        (2,)
    ]
    require_standby("")
    eventually(lambda: apps[0].jobs.count() == before + 2)
    assert not any(isinstance(try_enqueue(app), str) for app in apps)
