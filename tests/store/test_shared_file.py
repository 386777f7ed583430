"""A SQLite store in a file that the application writes and checkpoints too."""

import os
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from betimes import App
from betimes.store.sqlite import wal_guard
from tests.support import eventually
from tests.support.daemons import find

# With a memory map, a checkpoint calls munmap just after it has read the log's header. strace sends
# SIGURG there, and the handler waits for a byte, which holds the checkpoint inside the race.
STALLING_CHECKPOINT = """
import ctypes, os, signal, sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.execute("PRAGMA mmap_size = 100000000")
db.execute("SELECT count(*) FROM players").fetchall()
os.write(2, b"ready\\n")
os.read(0, 1)
libc = ctypes.CDLL(None)
libc.signal(signal.SIGURG, libc.getchar)
db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
os._exit(0)
"""

HOLDS_THE_PIN = """
import sys, betimes
app = betimes.App(sys.argv[1])
app.task(name="noop")(lambda: None).enqueue()
print(flush=True)
sys.stdin.read()
"""

needs_guard = pytest.mark.skipif(
    not wal_guard.has_bug(sqlite3.sqlite_version_info), reason="this SQLite has no need of a guard"
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "betimes.db"


@pytest.fixture
def noop(app):
    return app.task(name="noop")(lambda: None)


@pytest.fixture
def own(path):
    """The application's connection."""
    with closing(sqlite3.connect(path, isolation_level=None, timeout=20)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = OFF")
        db.execute("CREATE TABLE players (pad BLOB)")
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        yield db


def write(db, pages):
    db.execute("INSERT INTO players VALUES (zeroblob(?))", (pages * 4096,))


def log_pages(db):
    return eventually(lambda: db.execute("PRAGMA wal_checkpoint").fetchone()[1] + 1) - 1


def read_until(stream, start):
    assert any(line.startswith(start) for line in stream)


@pytest.mark.skipif(sys.platform != "linux", reason="strace is for Linux")
@pytest.mark.parametrize("commits", ["the engine", "the caller"])
@pytest.mark.parametrize("pin", ["here", "elsewhere", "inherited"])
def test_a_commit_that_races_the_applications_checkpoint_is_kept(
    app, noop, own, path, commits, pin
):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    task = noop.using(connection=own if commits == "the caller" else None)
    with ExitStack() as stack:
        if pin != "here":
            command = [sys.executable, "-c", HOLDS_THE_PIN, path]
            holder = stack.enter_context(subprocess.Popen(command, **pipes))
            holder.stdout.readline()
        app.jobs.count()
        jobs = [task.enqueue()]
        if pin == "inherited":
            holder.kill(), holder.wait()
            jobs.append(task.enqueue())
        command = [find("strace", "strace"), "-etrace=munmap", "-einject=munmap:signal=URG"]
        command += [sys.executable, "-c", STALLING_CHECKPOINT, path]
        # The guard's own checkpoints must not keep this one from starting.
        for _ in range(10):
            checkpoint = stack.enter_context(subprocess.Popen(command, bufsize=0, **pipes))
            read_until(checkpoint.stderr, b"ready")
            write(own, 100)
            log_pages(own)
            checkpoint.stdin.write(b".")
            if any(line.startswith(b"--- SIGURG") for line in checkpoint.stderr):
                break
        assert own.execute("PRAGMA wal_checkpoint").fetchone() == (1, -1, -1)
        jobs.append(task.enqueue())
        checkpoint.communicate(b"")
        assert checkpoint.returncode == 0
        for _ in range(3):
            jobs.append(task.enqueue())
            write(own, 100)
    app.close(), own.close()
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert [app.jobs.get(job.id).id for job in jobs] == sorted({job.id for job in jobs})


@needs_guard
def test_the_log_restarts_while_only_the_application_writes_beside_idle_engines(noop, own, path):
    other = App(path)
    noop.enqueue(), other.task(name="noop")(lambda: None).enqueue()
    for _ in range(3):
        write(own, wal_guard.CHECKPOINT_PAGES)
        eventually(lambda: write(own, 1) or log_pages(own) < wal_guard.CHECKPOINT_PAGES)
    other.close()


@needs_guard
def test_a_long_log_restarts_although_some_read_is_always_open(noop, own, path, monkeypatch):
    monkeypatch.setattr(wal_guard, "LONG_LOG_PAGES", 2_000)
    noop.enqueue()
    is_reading, is_over = threading.Event(), threading.Event()

    def read_in_relay():
        with closing(sqlite3.connect(path)) as a, closing(sqlite3.connect(path)) as b:
            while not is_over.is_set():
                a.execute("BEGIN"), a.execute("PRAGMA schema_version").fetchall()
                is_reading.set(), is_over.wait(0.005)
                b.rollback()
                a, b = b, a

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read_in_relay)
        try:
            is_reading.wait()
            lengths = [0]
            while len(lengths) < 2 or lengths[-1] > lengths[-2]:
                write(own, 10)
                lengths.append(log_pages(own))
                assert lengths[-1] < 70_000
        finally:
            is_over.set()
        reading.result()


@pytest.mark.parametrize("mode", ["FULL", "RESTART", "TRUNCATE"])
def test_the_applications_own_checkpoint_completes(noop, own, mode):
    def checkpoint():
        return (found := own.execute(f"PRAGMA wal_checkpoint({mode})").fetchone())[1] >= 0 and found

    for _ in range(2):
        noop.enqueue()
        is_busy, length, copied = eventually(checkpoint)
        assert not is_busy and copied == length


@pytest.mark.parametrize(
    ("version", "has_bug"),
    [
        *[(each, True) for each in [(3, 40, 1), (3, 44, 5), (3, 45, 1), (3, 50, 6), (3, 51, 2)]],
        *[(each, False) for each in [(3, 44, 6), (3, 50, 7), (3, 51, 3), (3, 52, 0)]],
    ],
)
def test_only_a_library_with_the_bug_gets_a_guard(path, monkeypatch, version, has_bug):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
    before = set(threading.enumerate())
    (app := App(path)).task(name="noop")(lambda: None).enqueue()
    assert len(set(threading.enumerate()) - before) == os.path.exists(f"{path}-guard") == has_bug
    app.close()
    assert set(threading.enumerate()) <= before
