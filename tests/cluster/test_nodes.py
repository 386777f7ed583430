"""Several nodes on one database."""

import http.client
import itertools
import random
import signal
import socket
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import eventually
from tests.support.daemons import free_port
from tests.support.proxies import nginx, pgbouncer
from tests.support.site import request

pytestmark = pytest.mark.cluster

TOKEN = {"Authorization": "Bearer open-sesame"}


def node(site, port):
    """With a temporary folder of its own, so that the others cannot see that it has exited."""
    (folder := site.folder / str(port)).mkdir(exist_ok=True)
    return site.serve(port=port, env={"TMPDIR": str(folder), "BETIMES_TOKEN": "open-sesame"})


def insist(port, key, path, body):
    """As a careful client would."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        try:
            answer = request(
                port, "POST", path, body, TOKEN | {"Idempotency-Key": key}, timeout=0.5
            )
        except (OSError, http.client.HTTPException):
            continue
        if answer.status < 500:
            return answer
        time.sleep(0.05)
    raise AssertionError(f"{key} was never answered")


def test_three_nodes_behind_nginx_lose_and_double_nothing_when_killed_and_frozen(site):
    ports = [free_port() for _ in range(3)]
    nodes = [node(site, port) for port in ports]
    acknowledged, cancelled, losses, stop = {}, set(), [], threading.Event()

    def load(front, seed):
        chance = random.Random(seed)
        for tag in (f"{seed}-{number}" for number in itertools.count()):
            if stop.wait(0.02):
                return
            job = {"task": "nap", "payload": {"seconds": 0.5, "tag": tag}}
            answer = insist(front, tag, "/v1/jobs", job | {"delay": chance.random() / 5})
            assert answer.status == 201, answer.body
            acknowledged[tag] = id = answer.json["id"]
            if chance.random() < 0.3:
                answer = insist(front, f"cancel-{tag}", "/v1/jobs/cancel", {"id": id})
                if answer.status == 200:
                    cancelled.add(id)
                else:
                    assert answer.json["code"] == "too_late"

    def lose(victim, how):
        pid, since = victim.child("worker").pid, time.time()
        eventually(lambda: [e for e in site.events() if e["pid"] == pid and e["at"] > since])
        how()
        lost_at = time.time()
        running = {job.id for job in site.jobs.list(state="running")}
        held = {e["id"] for e in site.events() if e["pid"] == pid and e["id"] in running}
        losses.append((held, pid, lost_at))

    with nginx(ports) as front, ThreadPoolExecutor(6) as pool:
        clients = [pool.submit(load, front, seed) for seed in range(6)]
        try:
            for index in (0, 1, 0):
                lose(nodes[index], nodes[index].kill)
                nodes[index] = node(site, ports[index])
            lose(nodes[2], nodes[2].freeze)
            assert nodes[1].stop() == 0
            nodes[1] = node(site, ports[1])
            eventually(lambda: all(site.jobs.get(id).state == "done" for id in losses[-1][0]), 30)
            # What waited in its sockets has been retried elsewhere by now, and arrives again.
            nodes[2].signal(signal.SIGCONT)
            eventually(lambda: "lost its lease" in nodes[2].log)
        finally:
            stop.set()
        for client in clients:
            client.result()
    site.settled()

    jobs, events = site.jobs.list(), site.events()
    assert len(jobs) == len(acknowledged) > 100 and len(cancelled) > 10
    assert {job.payload["tag"]: job.id for job in jobs} == acknowledged
    assert all(job.state == ("cancelled" if job.id in cancelled else "done") for job in jobs)
    assert {event["id"] for event in events} == set(acknowledged.values()) - cancelled
    assert min(event["late"] for event in events) >= 0
    assert sum(len(held) for held, *_ in losses) >= 4
    store = site.app.client.store
    for held, pid, lost_at in losses:
        again = [event for event in events if event["pid"] != pid]
        assert held <= {event["id"] for event in again}
        # A job that two losses caught waits for the second lease, and for a process of its own.
        lost_once = {id for id in held if store.get(id).queue == "task:nap"}
        assert lost_once <= {event["id"] for event in again if event["at"] < lost_at + 15}


def test_nginx_adds_one_job_when_a_node_dies_between_the_commit_and_the_answer(site):
    server = node(site, free_port())

    def relay_and_die(listener):
        onward = socket.create_connection(("127.0.0.1", server.port))
        with listener, onward, listener.accept()[0] as caller:
            onward.sendall(caller.recv(65536))
            assert b" 200 " in onward.recv(65536)

    listener = socket.create_server(("127.0.0.1", 0))
    ports = [listener.getsockname()[1], free_port(), server.port]
    with ThreadPoolExecutor(1) as pool, nginx(ports) as front:
        dying = pool.submit(relay_and_die, listener)
        answers = [request(front, "GET", "/?operate=mark&delay=1h", None, TOKEN) for _ in range(2)]
        dying.result()
        large = {"task": "anything", "payload": {"value": "x" * 1_000_000}}
        assert request(front, "POST", "/v1/jobs", [large] * 2, TOKEN).status == 201
        assert request(front, "GET", "/v1/jobs").status == 401
    assert [job.id for job in site.jobs.list(task="mark")] == [a.json["id"] for a in answers[::-1]]


def test_each_node_runs_only_its_own_tasks_and_accepts_the_others(site):
    source = "import os, betimes\napp = betimes.App()\n"
    task = "app.task(name={!r}, http={})(lambda n=0: os.getpid())\n".format
    (site.folder / "north.py").write_text(source + task("both", True) + task("ski", True))
    (site.folder / "south.py").write_text(source + task("both", True) + task("swim", True))
    with (site.folder / "south.py").open("a") as file:
        file.write(task("private", False))
    north, south = site.serve(app="north"), site.serve(app="south")
    eventually(lambda: "swim" in north.post("/v1/jobs", {"task": "?"}).json["detail"])
    eventually(lambda: "ski" in south.post("/v1/jobs", {"task": "?"}).json["detail"])

    def runners(server, task):
        jobs = server.post("/v1/jobs", [{"task": task, "payload": {"n": 1}}] * 50).json
        return {site.jobs.wait(job["id"], timeout=20).result for job in jobs}

    cold, warm = north.child("worker").pid, south.child("worker").pid
    assert runners(south, "ski") == {cold} and runners(north, "swim") == {warm}
    assert runners(north, "both") <= {cold, warm}
    refusal = north.post("/v1/jobs", {"task": "private"}).json["detail"]
    assert refusal.endswith("unknown; the tasks are: both, ski, swim")
    assert "send JSON" in north.get("/?operate=swim&delay=0&n=1").json["detail"]

    south.stop()
    waiting = site.add("swim")
    assert runners(north, "both") == {cold}
    assert "Unserved" in site.run("jobs", "list").stderr
    assert (site.jobs.get(waiting.id).state, site.jobs.get(waiting.id).attempt) == ("scheduled", 0)
    site.worker(app="south")
    assert site.jobs.wait(waiting.id, timeout=20).state == "done"


@pytest.mark.parametrize("error", [-60, 60])
def test_a_node_whose_clock_is_a_minute_off_is_neither_early_nor_late(site, error):
    site.shared.step(wall=error)
    server = site.serve()
    before = time.time()
    ids = [
        server.get("/?operate=mark&delay=1").json["id"],
        server.get(f"/?operate=mark&at={before + 1.001}").json["id"],
        site.add("mark", delay=1).id,
        site.jobs.reschedule(site.add("mark", delay=9).id, delay=1).id,
    ]
    after = time.time()
    assert abs(site.app.now().timestamp() - after) < 5
    for id in ids:
        due_at = site.jobs.wait(id, timeout=20).due_at.timestamp()
        assert before + 1 <= due_at <= after + 1.5
        assert 0 <= site.events(id)[0]["at"] - error - due_at < 1


def test_with_every_notification_dropped_jobs_are_found_by_polling(site, wire):
    wire.drops_notifications = True
    site.worker(env={"BETIMES_DB": wire.url})
    site.jobs.wait(site.add("mark").id, timeout=20)
    for _ in range(40):
        site.add("mark")
        time.sleep(0.05)
    site.settled()
    late = [event["late"] for event in site.events()[1:]]
    assert wire.dropped >= 30 and statistics.median(late) > 0.025
    # The bound is a quarter of a second. The rest allows for a busy machine.
    assert max(late) < 0.75 and statistics.median(late) < 0.25


def test_nodes_work_through_pgbouncer_in_transaction_mode(site, url):
    with pgbouncer(url) as pooled:
        servers = [site.serve(env={"BETIMES_DB": pooled}) for _ in range(2)]

        def add(number):
            server, job = servers[number % 2], {"task": "mark", "key": str(number // 2)}
            headers = {"Idempotency-Key": job["key"]}
            return server.post("/v1/jobs", job, headers=headers).json["id"]

        with ThreadPoolExecutor(16) as pool:
            ids = list(pool.map(add, range(400)))
        doomed = servers[0].get("/?operate=mark&delay=1h").json["id"]
        assert servers[1].post("/v1/jobs/cancel", {"id": doomed}).status == 200
        site.settled()
        assert ids[::2] == ids[1::2]
        assert Counter(event["id"] for event in site.events()) == dict.fromkeys(ids, 1)
        for server in servers:
            assert server.stop() == 0
            assert "behind a pooler" in server.log and "ERROR" not in server.log
