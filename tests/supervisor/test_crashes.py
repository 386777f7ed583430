"""Real processes that are killed, frozen and stopped."""

import http.client
import random
import signal
import threading
import time
from collections import Counter

import pytest

from tests.support import eventually
from tests.support.site import is_alive, on_both_stores, request

pytestmark = pytest.mark.recovery


@on_both_stores
def test_every_acknowledged_job_survives_kill_9_and_interrupted_ones_restart_promptly(site):
    chance = random.Random(1)
    server = site.serve()
    port, acknowledged, stop = server.port, [], threading.Event()

    def load(seed):
        chance = random.Random(seed)
        while not stop.wait(0.003):
            path = f"/?operate=nap&seconds={chance.random() / 10}&delay={chance.random() / 2}"
            try:
                answer = request(port, "GET", path)
            except (OSError, http.client.HTTPException):
                continue
            acknowledged.append(answer.json["id"])

    clients = [threading.Thread(target=load, args=(seed,)) for seed in range(3)]
    for client in clients:
        client.start()
    restarts = []
    try:
        for _ in range(6):
            seen = len(acknowledged)
            eventually(lambda seen=seen: len(acknowledged) > seen + 100)
            time.sleep(chance.random() / 2)
            server.kill()
            interrupted = {job.id for job in site.jobs.list(state="running")}
            killed_at = time.time()
            server = site.serve(port=port)
            ready_at = time.time()
            restarts.append((interrupted, killed_at, ready_at))
            eventually(lambda ids=interrupted: all(site.jobs.get(id).state == "done" for id in ids))
    finally:
        stop.set()
        for client in clients:
            client.join()
    site.settled()

    events = site.events()
    assert len(set(acknowledged)) == len(acknowledged) > 600
    assert set(acknowledged) <= {event["id"] for event in events}
    assert {(job.state, job.attempt) for job in site.jobs.list()} == {("done", 1)}
    assert min(event["late"] for event in events) >= 0
    assert sum(len(interrupted) for interrupted, *_ in restarts) > 10
    for interrupted, killed_at, ready_at in restarts:
        again = {event["id"] for event in events if killed_at < event["at"] < ready_at + 2}
        assert interrupted <= again


@on_both_stores
def test_a_job_cancelled_while_no_worker_is_up_never_runs(site):
    server = site.serve("--no-worker")
    doomed, kept = (server.get("/?operate=single&delay=0").json["id"] for _ in range(2))
    assert server.post("/v1/jobs/cancel", {"id": doomed}).status == 200
    site.worker()
    assert site.jobs.wait(kept, timeout=20).state == "done"
    assert [event["id"] for event in site.events()] == [kept]


@on_both_stores
def test_long_delays_and_long_handlers_run_once_among_three_workers(site):
    workers = [site.worker("--lease", "0.7") for _ in range(3)]
    jobs = [site.add("mark", delay=4), site.add("nap", {"seconds": 4})]
    site.settled()
    assert Counter(event["id"] for event in site.events()) == {job.id: 1 for job in jobs}
    assert not any("WARNING" in worker.log for worker in workers)


@on_both_stores
def test_a_worker_frozen_past_its_lease_cannot_overwrite_the_newer_attempt(site):
    old = site.worker("--lease", "0.5")
    job = site.add("gate", {"name": "open"})
    [first] = eventually(site.events)
    with site.between_writes():
        old.freeze()
    site.worker("--lease", "0.5")
    _, second = eventually(lambda: site.events()[1:] and site.events())

    (site.folder / f"open.{first['pid']}").touch()
    old.signal(signal.SIGCONT)
    eventually(lambda: "outcomes were discarded" in old.log and "lost its lease" in old.log)
    assert site.jobs.get(job.id).state == "running"

    (site.folder / "open").touch()
    done = site.jobs.wait(job.id, timeout=20)
    assert (done.result, done.attempt) == (second["pid"], 1)
    eventually(lambda: len(site.app.client.store.workers()) == 2)


@pytest.mark.parametrize("role", ["http", "worker"])
@on_both_stores
def test_a_dead_child_is_restarted(site, role):
    server = site.serve()
    job = site.add("gate", {"name": "open"})
    eventually(site.events)
    victim = server.child(role)
    victim.kill()
    eventually(lambda: server.child(role) not in (None, victim))
    (site.folder / "open").touch()
    assert site.jobs.wait(job.id, timeout=20).attempt == 1

    def answers():
        try:
            return server.get("/healthz").status == 200
        except OSError:
            return False

    eventually(answers)
    assert f"the {role} process ended by signal 9" in server.log


def test_children_do_not_outlive_their_supervisor(site):
    server = site.serve()
    children = server.children()
    server.process.kill()
    eventually(lambda: not any(map(is_alive, children)))


@pytest.mark.parametrize("how", ["SIGTERM", "Ctrl-C"])
@on_both_stores
def test_a_stop_lets_running_jobs_finish_and_starts_no_more(site, how):
    server = site.serve()
    jobs = site.add_many([("gate", {"name": "open"}, {})] * 5)
    eventually(lambda: len(site.events()) == 2)
    web = server.child("http")
    server.process.terminate() if how == "SIGTERM" else server.signal(signal.SIGINT)
    eventually(lambda: not is_alive(web))
    (site.folder / "open").touch()
    assert server.process.wait(20) == 0
    after = [site.jobs.get(job.id) for job in jobs]
    assert [(job.state, job.attempt) for job in after] == [("done", 1)] * 2 + [("scheduled", 0)] * 3
    assert "Traceback" not in server.log


@on_both_stores
def test_jobs_that_outlast_the_grace_are_handed_back_unspent(site):
    worker = site.worker("--grace", "0.3")
    site.add("gate", {"name": "never"})
    site.add("forever")
    eventually(lambda: len(site.events()) == 2)
    assert worker.stop() == 0
    assert {(job.state, job.attempt, job.error) for job in site.jobs.list()} == {
        ("scheduled", 0, None)
    }
    assert "2 jobs did not finish in time" in worker.log


def test_a_second_ctrl_c_does_not_wait_for_the_grace(site):
    worker = site.worker("--grace", "1h")
    site.add("gate", {"name": "never"})
    eventually(site.events)
    child = worker.child("worker")
    worker.signal(signal.SIGINT)
    eventually(lambda: "stopping" in worker.log)
    worker.signal(signal.SIGINT)
    worker.process.wait(20)
    assert not is_alive(child)


def test_a_handlers_subprocess_gets_the_grace_period_too(site):
    worker = site.worker()
    command = "touch began; while [ ! -e open ]; do sleep 0.01; done"
    job = site.add("shell", {"command": command})
    eventually((site.folder / "began").exists)
    worker.signal(signal.SIGINT)
    eventually(lambda: "stopping" in worker.log)
    (site.folder / "open").touch()
    assert site.jobs.wait(job.id, timeout=20).state == "done"


def test_a_handler_can_end_the_processes_that_it_forks(site):
    site.worker()
    assert site.jobs.wait(site.add("fork").id, timeout=20).state == "done"
