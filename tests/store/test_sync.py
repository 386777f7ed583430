"""Traces of system calls show that the log is synced before anything is acknowledged."""

import re
import signal
import sys
from dataclasses import dataclass

import psycopg
import pytest

from betimes import App, current_connection
from tests.counter.support import Counter
from tests.support import databases, eventually
from tests.support.daemons import daemon, find, free_port

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="strace is for Linux")

SYNCS = ("fsync", "fdatasync")
WRITES = ("write", "writev", "pwrite64", "pwritev", "sendto", "sendmsg")


@dataclass
class Call:
    thread: str
    name: str
    text: str
    began: int
    ended: float = float("inf")
    """Places in the trace. Other threads' calls can come between the two."""


def strace(output):
    # Pages are shown whole, so that a write can be known by what it holds.
    options = ["-f", "-y", "-s", "70000", "--seccomp-bpf", "-o", str(output)]
    return [str(find("strace", "strace")), *options, "-e", f"trace={','.join(SYNCS + WRITES)}"]


def calls_in(trace):
    calls, unfinished = [], {}
    for place, line in enumerate(trace.read_text().splitlines()):
        if found := re.match(r"(\d+) +(\w+)\((.*)", line):
            calls.append(call := Call(*found.groups(), place))
            if line.endswith("<unfinished ...>"):
                unfinished[call.thread] = call
            else:
                call.ended = place
        elif "resumed>" in line:
            unfinished.pop(line.split()[0]).ended = place
    return calls


def assert_synced_first(trace, log, mark, is_answer):
    """The first write of `mark` to the log is followed by a whole sync, and only then an answer."""

    def find_all():
        calls = calls_in(trace)
        writes = [c for c in calls if log in c.text.partition(">")[0] and c.name in WRITES]
        first = next((write for write in writes if mark in write.text), None)
        answer = next((call for call in calls if is_answer(call)), None)
        return first and answer and (calls, writes, first, answer)

    calls, writes, first, answer = eventually(find_all)
    syncs = [c for c in calls if c.name in SYNCS and log in c.text and c.ended < answer.began]
    # SQLite's commit is its last frame, which the same thread writes after the marked one.
    own = [w for w in writes if w.thread == first.thread and first.began <= w.began < answer.began]
    assert own, "the answer came before the write"
    assert any(sync.began > own[-1].ended for sync in syncs), "the answer came before the sync"


def says(*words):
    return lambda call: "socket:" in call.text[:30] and all(word in call.text for word in words)


def test_python_calls_on_sqlite_return_after_the_sync(site):
    code = """if True:
        import asyncio, os, betimes
        app = betimes.App()
        task = app.task(name='t')(lambda text: 0)
        def in_transaction():
            with app.transaction() as db:
                task.using(connection=db).enqueue('mark-lent')
        acts = {
            'mark-plain': lambda: task.enqueue('mark-plain'),
            'mark-async': lambda: asyncio.run(task.aenqueue('mark-async')),
            'mark-many': lambda: app.enqueue_many([task.prepare('mark-many')]),
            'mark-lent': in_transaction,
        }
        for mark, act in acts.items():
            app.client.store.prune(1)  # This leaves the connection set not to sync.
            act()
            os.write(1, f'returned {mark}'.encode())
    """
    trace = site.folder / "trace"
    assert site.start(*strace(trace), sys.executable, "-c", code).process.wait() == 0
    for mark in ("mark-plain", "mark-async", "mark-many", "mark-lent"):
        assert_synced_first(trace, "-wal", mark, lambda call, m=mark: f"returned {m}" in call.text)


def test_http_on_sqlite_is_answered_after_the_sync(site):
    trace = site.folder / "trace"
    site.jobs.count()
    command = [sys.executable, "-m", "betimes", "serve", "-p", "0", "--forward", "-"]
    server = site.start(*strace(trace), *command).ready()

    assert server.post("/v1/jobs", {"task": "mark-json", "delay": 60}).status == 201
    assert_synced_first(trace, "-wal", "mark-json", says("HTTP/1.1 201", "mark-json"))

    assert server.get("/?delay=60&operate=mark-short").status == 200
    assert_synced_first(trace, "-wal", "mark-short", says("HTTP/1.1 200", "mark-short"))

    assert server.post("/v1/jobs/pause", {"id": 1}).status == 200
    assert_synced_first(trace, "-wal", "paused", says("HTTP/1.1 200", "paused"))

    headers = {"Idempotency-Key": "mark-response"}
    assert server.post("/v1/jobs/cancel", {"id": 2}, headers=headers).status == 200
    assert_synced_first(trace, "-wal", "mark-response", says("HTTP/1.1 200", "cancelled"))


def test_a_hit_on_sqlite_is_answered_after_the_sync(site):
    trace, counter = site.folder / "trace", Counter(site)
    counter.run("add-site", "example.com")
    command = [sys.executable, "-m", "betimes", "counter", "serve", "-p", "0"]
    counter.server = site.start(*strace(trace), *command).ready()
    assert counter.hit(path="/mark-hit").status == 200
    assert_synced_first(trace, "-wal", "/mark-hit", says("HTTP/1.1 200", "image/gif"))


@pytest.fixture
def traced_postgresql():
    """It syncs no commit unless it is asked to, and its own writer of the log is slow to."""
    initdb, port = databases.postgresql_program("initdb"), free_port()
    url = f"postgresql://{databases.USER}@127.0.0.1:{port}/postgres"
    with daemon(stop=signal.SIGQUIT) as server:
        server.run(initdb, "-D", "data", "-U", databases.USER, "-E", "UTF8", "--no-sync", "-Atrust")
        command = [initdb.with_name("postgres"), "-D", "data", "-k", server.home, "-h", "127.0.0.1"]
        command += ["-p", str(port), "--synchronous_commit=off", "--wal_writer_delay=10s"]
        tracer, *options = strace(trace := server.home / "trace")
        # With -D the server is the child that is started and stopped, and the tracer follows it.
        server.start([tracer, "-D", *options, *command], lambda: "ready to accept" in server.log)
        yield (app := App(url)), url, trace
        app.close()


@pytest.mark.cluster
def test_postgresql_answers_the_engines_commits_after_the_sync(traced_postgresql):
    app, url, trace = traced_postgresql
    task = app.task(name="t")(lambda text: 0)
    task.enqueue("first")

    def in_transaction():
        with app.transaction() as db:
            task.using(connection=db).enqueue("mark-lent")

    for mark, act in {
        "mark-plain": lambda: task.enqueue("mark-plain"),
        "mark-lent": in_transaction,
        "paused": lambda: app.jobs.pause(1),
    }.items():
        act()
        # This puts the call's return into the server's trace.
        databases.query(url, f"SELECT 'returned {mark}'")
        assert_synced_first(trace, "pg_wal", mark, says(f"returned {mark}"))


@pytest.mark.cluster
@pytest.mark.parametrize("is_lent", [True, False])
def test_a_handlers_commit_on_postgresql_is_synced(traced_postgresql, work, is_lent):
    """If a crash undid it, the job would stay running under a worker that thinks it is done."""
    app, url, trace = traced_postgresql
    databases.query(url, "CREATE TABLE book (entry text)")

    @app.task(transactional=is_lent or (lambda: psycopg.connect(url)))
    def write():
        current_connection().execute("INSERT INTO book VALUES ('mark-handler')")
        return current_connection().execute("SELECT pg_backend_pid()").fetchone()[0]

    work(app)
    backend = str(app.jobs.wait(write.enqueue().id, timeout=20).result)

    def answers_handler(call):
        return call.thread == backend and says("COMMIT")(call)

    assert_synced_first(trace, "pg_wal", "mark-handler", answers_handler)
