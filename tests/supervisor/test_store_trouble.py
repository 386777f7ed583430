"""Real processes on a store that is locked, full, or shared with a forking web server."""

import re
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from tests.support import eventually
from tests.support.site import on_both_stores, request

pytestmark = pytest.mark.recovery


def assert_recovers(site, server, acknowledged, children):
    eventually(lambda: server.get("/?operate=mark&delay=0").status == 200)
    site.settled()
    assert set(acknowledged) <= {event["id"] for event in site.events()}
    assert {(job.state, job.attempt) for job in site.jobs.list()} == {("done", 1)}
    assert server.children() == children
    with closing(sqlite3.connect(site.db)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_another_programs_write_lock_gives_503_and_is_waited_out(site):
    server = site.serve("--lease", "1")
    site.worker("--lease", "1")
    running = server.get("/?operate=gate&name=open&delay=0").json["id"]
    eventually(site.events)
    waiting = [server.get("/?operate=mark&delay=1").json["id"] for _ in range(10)]
    children = server.children()
    with closing(sqlite3.connect(site.db)) as other, ThreadPoolExecutor(40) as pool:
        other.execute("BEGIN IMMEDIATE")
        (site.folder / "open").touch()
        calls = [pool.submit(server.get, "/?operate=mark&delay=0&tag=lost") for _ in range(20)]
        calls += [pool.submit(server.post, "/v1/jobs/cancel", {"id": id}) for id in waiting]
        assert server.get(f"/v1/jobs/{running}").json["state"] == "running"
        assert not any(call.done() for call in calls)
        answers = [call.result() for call in calls]
    assert {(answer.status, answer.headers["retry-after"]) for answer in answers} == {(503, "1")}
    assert "locked" in answers[0].json["detail"]
    assert_recovers(site, server, [running, *waiting], children)
    assert len(site.events(running)) == 1
    assert not [event for event in site.events() if event.get("tag") == "lost"]


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux can change another process's limits")
def test_a_full_disk_gives_503_and_loses_nothing(site):
    server = site.serve()
    children = server.children()
    unlimited = children[0].rlimit(psutil.RLIMIT_FSIZE)
    for child in children:
        child.rlimit(psutil.RLIMIT_FSIZE, (1_000_000, unlimited[1]))
    job = {"task": "anything", "delay": 0.2, "payload": {"value": "x" * 3000}}
    answers = [server.post("/v1/jobs", job) for _ in range(300)]
    acknowledged = [answer.json["id"] for answer in answers if answer.status == 201]
    assert {answer.status for answer in answers} == {201, 503}
    assert "disk" in answers[-1].json["detail"]
    eventually(lambda: "is its disk full" in server.log)
    for child in children:
        child.rlimit(psutil.RLIMIT_FSIZE, unlimited)
    assert_recovers(site, server, acknowledged, children)
    assert site.jobs.count(task="anything") == len(acknowledged)
    eventually(lambda: "the store works again" in server.log)


WEB = """
import json, os
from tests.support.village import app, mark

mark.enqueue("at import")
app.jobs.count()

def application(environ, start_response):
    start_response("200 OK", [])
    return [json.dumps([mark.enqueue().id, os.getpid()]).encode()]
"""


@pytest.mark.parametrize("preload", [[], ["--preload"]], ids=["plain", "preload"])
@on_both_stores
def test_enqueueing_from_four_forked_gunicorn_workers(site, preload):
    (site.folder / "web.py").write_text(WEB)
    options = ["--workers=4", "--bind=127.0.0.1:0", "--max-requests=60", "--no-control-socket"]
    web = site.start(sys.executable, "-m", "gunicorn", *options, *preload, "web")
    port = int(eventually(lambda: re.search(r"Listening at: \S+:(\d+)", web.log))[1])
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: request(port, "GET", "/").json, range(400)))
    web.kill()
    ids, pids = zip(*answers, strict=True)
    assert len(set(ids)) == 400 and len(set(pids)) >= 4
    site.worker()
    site.settled()
    assert sorted(event["id"] for event in site.events() if not event["tag"]) == sorted(ids)
