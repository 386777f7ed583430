import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from betimes import App, KeyHeld, StoreBusy, StoreError, testing
from betimes.store import ClaimRequest, Outcome
from betimes.store.sqlite import database, schema
from tests.support import eventually
from tests.support.daemons import find


def noop_on(app):
    return app.task(name="noop")(lambda: None)


def sql(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


def test_an_app_touches_nothing_until_it_is_used(tmp_path):
    noop_on(App(tmp_path / "a.db")).using(delay=1).prepare()
    assert list(tmp_path.iterdir()) == []


def test_only_its_owner_can_read_a_new_store(app, tmp_path, work):
    work(app)
    eventually(app.client.store.workers)
    assert len(files := list(tmp_path.rglob("*"))) >= 5
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in files} == {0}


def test_companion_files_follow_the_mode_of_a_shared_store(app, tmp_path, work):
    (tmp_path / "betimes.db").touch()
    (tmp_path / "betimes.db").chmod(0o660)
    work(app)
    eventually(app.client.store.workers)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert (modes["betimes.db-lock"], modes["betimes.db-workers"]) == (0o660, 0o770)
    assert modes["1"] == 0o660


def test_an_applications_own_tables_and_version_are_left_alone(app, tmp_path):
    path = tmp_path / "betimes.db"
    sql(path, "CREATE TABLE jobs AS SELECT 'mine' AS name")
    sql(path, "PRAGMA user_version = 41")
    noop_on(app).enqueue()
    assert sql(path, "SELECT * FROM jobs, pragma_user_version") == [("mine", 41)]


def test_asking_whether_a_store_exists_changes_no_file(app, tmp_path):
    path = tmp_path / "betimes.db"
    sql(path, "CREATE TABLE orders (id)")
    before = path.read_bytes()
    assert not app.client.store.version() and path.read_bytes() == before
    app.close()
    assert list(tmp_path.iterdir()) == [path]


def test_no_job_is_accepted_into_a_store_that_has_been_removed(app, tmp_path):
    noop = noop_on(app)
    noop.enqueue()
    for path in tmp_path.iterdir():
        path.unlink()
    with pytest.raises(StoreError, match="removed or replaced"):
        noop.enqueue()


def test_a_migration_is_applied_whole_or_not_at_all(app, tmp_path, monkeypatch):
    job = noop_on(app).enqueue()
    path, step = tmp_path / "betimes.db", tmp_path / "9999.sql"
    monkeypatch.setitem(schema.MIGRATIONS.files, schema.MIGRATIONS.latest + 1, step)
    step.write_text("CREATE TABLE extra (a);\nNONSENSE;\n")
    with pytest.raises(StoreError, match="NONSENSE"):
        App(path).jobs.count()
    assert sql(path, "SELECT name FROM sqlite_master WHERE name = 'extra'") == []
    step.write_text("CREATE TABLE extra (a);\n")
    assert App(path).jobs.get(job.id) == job
    assert sql(path, "SELECT count(*) FROM extra") == [(0,)]


def test_a_backup_before_an_upgrade_leaves_both_files_in_the_old_format(tmp_path):
    path = shutil.copy(Path(__file__).parent / "formats/0004.sqlite", tmp_path)
    App(path).client.store.backup(tmp_path / "copy.db")
    assert [App(each).client.store.version() for each in (path, tmp_path / "copy.db")] == [4, 4]
    assert App(tmp_path / "copy.db").jobs.count() == 6


def test_processes_that_start_together_make_one_store(tmp_path):
    code = "import betimes; betimes.App('a.db').task(name='t')(lambda: 0).enqueue()"
    starts = [subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) for _ in range(6)]
    assert [start.wait() for start in starts] == [0] * 6
    assert App(tmp_path / "a.db").jobs.count() == 6


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("nowhere/a.db", "folder does not exist"),
        ("notes.txt", "not a database"),
        (".", "cannot use the store"),
        (":memory:", "must be a file"),
        ("", "must be a file"),
        ("mysql://me:hunter2@db/game", "mysql:// stores are not supported"),
    ],
)
def test_an_unusable_store_is_explained(tmp_path, monkeypatch, location, cause):
    (tmp_path / "in").mkdir()
    monkeypatch.chdir(tmp_path / "in")
    Path("notes.txt").write_text("my notes\n" * 100)
    with pytest.raises(StoreError, match=cause) as raised:
        noop_on(App(location)).enqueue()
    assert "hunter2" not in str(raised.value)
    assert Path("notes.txt").read_text() == "my notes\n" * 100


def test_one_deadline_covers_a_foreign_lock_and_reads_go_on(app, tmp_path, monkeypatch):
    noop = noop_on(app)
    noop.enqueue()
    monkeypatch.setattr(database, "BUSY_TIMEOUT_SECONDS", 0.2)
    with closing(sqlite3.connect(tmp_path / "betimes.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        with ThreadPoolExecutor(20) as pool:
            errors = [pool.submit(noop.enqueue) for _ in range(20)]
        assert all(isinstance(error.exception(), StoreBusy) for error in errors)
        assert App(tmp_path / "betimes.db").jobs.count() == 1
    assert noop.enqueue().id == 2


def test_enqueues_that_wait_together_share_one_commit(app, monkeypatch):
    noop = noop_on(app)
    commits, store = app.client.commits, app.client.store
    groups, add, go = [], store.add, threading.Event()

    def held_add(requests):
        groups.append(len(requests))
        go.wait()
        return add(requests)

    monkeypatch.setattr(store, "add", held_add)
    with ThreadPoolExecutor(11) as pool:
        pool.submit(noop.using(key="0").enqueue)
        eventually(lambda: groups)
        calls = [pool.submit(noop.using(key=str(number)).enqueue) for number in range(10)]
        eventually(lambda: len(commits._waiting) == 10)
        go.set()
    assert groups == [1, 10]
    assert isinstance(calls[0].exception(), KeyHeld)
    assert [call.result().key for call in calls[1:]] == list("123456789")


@pytest.mark.skipif(sys.platform != "linux", reason="strace is for Linux")
def test_an_enqueue_and_a_control_are_synced_before_they_return(tmp_path):
    code = """if True:
        import os, betimes
        app = betimes.App('a.db')
        task = app.task(name='t')(lambda: 0)
        task.enqueue()
        app.client.store.prune(1)
        for act in (task.enqueue, lambda: app.jobs.cancel(1), lambda: None):
            os.write(1, b'MARK')
            act()
    """
    command = [find("strace", "strace"), "-y", "-e", "trace=write,pwrite64,fsync,fdatasync"]
    trace = subprocess.run(
        [*command, sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    ).stderr
    _, enqueue, cancel, _ = trace.split("MARK")
    for calls in (enqueue, cancel):
        on_wal = [line.partition("(")[0] for line in calls.splitlines() if "a.db-wal" in line]
        assert on_wal[0] == "pwrite64" and on_wal[-1] in ("fsync", "fdatasync")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_childs_commits_survive_its_parent_closing_the_store(app):
    noop = noop_on(app)
    noop.enqueue()
    (from_child, to_parent), (from_parent, to_child) = os.pipe(), os.pipe()
    if (child := os.fork()) == 0:
        try:
            noop.enqueue()
            os.write(to_parent, b".")
            os.read(from_parent, 1)
            noop.enqueue()
        finally:
            os._exit(0)
    os.read(from_child, 1)
    app.jobs.count()
    app.close()
    os.write(to_child, b".")
    os.waitpid(child, 0)
    assert app.jobs.count() == 3


def test_the_work_of_each_operation_does_not_grow_with_the_store(still):
    """Counts SQLite's own steps, so a lost index shows up on any machine."""
    noop, store = noop_on(still), still.client.store
    laned = still.task(name="laned")(lambda: None)
    worker = store.join(10**7, [], lambda: None)

    def steps():
        counted = []
        for pooled in store.database._pool.all:
            if pooled.db is not None:
                pooled.db.set_progress_handler(lambda: counted.append(1), 10)
        noop.using(key="hot", if_exists="replace", priority=0).enqueue()
        [claims] = store.claim(worker, [ClaimRequest("task:noop", 4, 4)], store.clock.now() + 1)
        kinds = ("done", "failed", "retry", "unstarted")
        assert store.complete([Outcome(*pair) for pair in zip(claims, kinds, strict=True)]) == 4
        still.jobs.pause("hot"), still.jobs.list(limit=3), still.jobs.count(state="running")
        laned.using(lane="long").enqueue()
        [[head]] = store.claim(worker, [ClaimRequest("task:laned", 1, 0)], store.clock.now())
        assert head.lane == "long" and not store.overtaken([head])
        store.complete([Outcome(head, "done")])
        still.jobs.list(lane="short"), still.jobs.pause_all(lane="short")
        still.jobs.resume_all(key_prefix="hot"), still.jobs.retry_all(task="noop")
        store.next_due(2**62), store.prune(0), store.heartbeat(worker)
        return len(counted)

    def grow(count):
        still.enqueue_many(
            noop.using(key="old", if_exists="replace").prepare() for _ in range(count)
        )
        for options in ({"delay": 60, "priority": 9}, {"priority": 1}):
            still.enqueue_many(noop.using(**options).prepare() for _ in range(count))
        still.enqueue_many(laned.using(lane="long").prepare() for _ in range(count))
        store.claim(worker, [ClaimRequest("task:noop", 1, 0)], 0)
        still.jobs.get("old")

    grow(10)
    small = steps()
    grow(3000)
    assert steps() < 1.5 * small
    store.leave(worker)


def test_jobs_whose_places_collide_are_both_kept_and_run(app, tmp_path, work):
    task = app.task(name="t")(lambda n: n).using(at=app.now())
    first = task.enqueue(1)
    sql(tmp_path / "betimes.db", f"UPDATE betimes_last_id SET id = {2**20}")
    second = task.enqueue(2)
    assert second.id - first.id == 2**20
    work(app)
    assert [app.jobs.wait(job.id, timeout=20).result for job in (first, second)] == [1, 2]


def test_a_worker_that_is_never_woken_still_runs_its_jobs(app, work, monkeypatch):
    monkeypatch.setattr(os, "mkfifo", lambda *_: os.open("/", os.O_WRONLY))
    noop = noop_on(app)
    work(app)
    eventually(app.client.store.workers)
    for _ in range(3):
        began = time.monotonic()
        assert app.jobs.wait(noop.enqueue().id, timeout=20).state == "done"
        assert time.monotonic() - began < 2


def test_a_worker_that_keeps_up_leaves_only_a_short_log_to_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 51, 3))
    app = App(tmp_path / "a.db")
    noop = app.task(name="noop")(lambda: None)
    app.enqueue_many(noop.using(delay=n).prepare() for n in range(500))
    with testing.clock(app) as clock:
        clock.advance(500)
    assert (tmp_path / "a.db-wal").stat().st_size < 1_100 * 4_096


FORKS = """
import os, sys, threading, betimes
from betimes.store.sqlite import pool
pool.FORK_WAIT_SECONDS = float(sys.argv[1])
app, is_forking = betimes.App("a.db"), threading.Event()
noop = app.task(name="noop")(lambda: None)
os.register_at_fork(before=is_forking.set)

def fork():
    if (child := os.fork()) == 0:
        try:
            print(noop.enqueue().id, flush=True)
        except betimes.StoreError as error:
            print("refused" if "forked" in str(error) else error, flush=True)
        os._exit(0)
    os.waitpid(child, 0)

outside = threading.Thread(target=fork)
with app.transaction():
    outside.start()
    is_forking.wait()
    fork() if sys.argv[2] == "forks too" else outside.join()
outside.join()
print(noop.enqueue().id)
"""


@pytest.mark.parametrize(
    ("wait", "transaction", "said"),
    [(60, "forks too", ["refused", "1", "2"]), (0.1, "waits for the fork", ["refused", "1"])],
)
def test_a_fork_beside_a_transaction_never_deadlocks(tmp_path, wait, transaction, said):
    command = [sys.executable, "-c", FORKS, str(wait), transaction]
    assert subprocess.check_output(command, cwd=tmp_path, text=True, timeout=30).split() == said
