"""Trials that need a calm system, and so come before or after the faults."""

import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import timedelta
from pathlib import Path

from betimes import App, Job
from soak import history, tasks
from soak.checker.bounds import MAX_LOG
from soak.client import Client, attempt
from soak.database import POOL
from soak.rig import Node, Rig

BALLAST, PADDING = 10_000, 4_000


def wait_for(condition: Callable[[], object], seconds: float) -> bool:
    """Whether it came true. If not, the checker will find what is missing from the history."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def start(rig: Rig, nodes: list[Node]) -> None:
    for node in nodes:
        node.revive()
    if not wait_for(lambda: all(node.is_up() for node in nodes), 60):
        raise RuntimeError(f"the nodes did not start; their logs are in {rig.history.path.parent}")


def crowd(client: Client) -> None:
    """As many transactions as the pooler has connections, and each then adds a job."""
    rig = client.rig
    assert rig.cluster is not None
    together = threading.Barrier(POOL)
    # A new app, which has yet to learn anything about the connections that it is given.
    with closing(App(rig.cluster.pooler.url)) as app, ThreadPoolExecutor(POOL) as pool:
        tasks.define(app, rig.history)

        def enqueue() -> Job:
            with rig.own_transaction() as connection:
                together.wait(30)
                return app.tasks["timer"].using(connection=connection).enqueue(client.new_name())

        answers = list(pool.map(attempt, [enqueue] * POOL))
    rig.history.note("crowd", errors=[each["error"] for each in answers if "error" in each])


def downtime(client: Client) -> None:
    """Overdue jobs, added in no order, meet one node. With two, neither would see them all."""
    rig = client.rig
    now = rig.app.now()
    for age in client.random.sample(range(1, 41), 40):
        client.enqueue("python", "backlog", 0, at=now - timedelta(minutes=age), seconds=0.005)
    start(rig, rig.nodes[:1])
    wait_for(lambda: rig.app.jobs.oldest(task="backlog") is None, 30)


def trouble(client: Client) -> None:
    """Timers and webhooks fall due behind a slow task, a long lane and a dead host."""
    rig, app = client.rig, client.rig.app
    app.enqueue_many(app.tasks["slow"].prepare(seconds=0.5) for _ in range(400))
    app.enqueue_many(app.tasks["queued"].using(lane="long").prepare(0.1) for _ in range(400))
    for _ in range(40):
        client.enqueue("http", "dead", 0, url=rig.dead_hook, attempts=2)
    offset = rig.history.size()
    jobs = [client.enqueue("python", "timer", 0.2, lane=lane) for lane in (None, None, "short")]
    jobs += [client.enqueue("http", "webhook", 0.2, url=rig.hook) for _ in range(3)]
    names = {job["name"] for job in jobs if job["outcome"] == "ok"}
    rig.history.note("bystanders", names=sorted(names))

    def have_started() -> bool:
        events = history.read(rig.history.path, offset)
        return names <= {each["name"] for each in events if each["kind"] in ("begin", "delivery")}

    wait_for(have_started, 4)

    def clear() -> bool:
        for task in ("slow", "queued"):
            app.jobs.cancel_all(task=task)
        return not any(app.jobs.oldest(task=task) for task in ("slow", "queued"))

    wait_for(clear, 30)


def log(rig: Rig) -> None:
    """Write to the SQLite file until its log has started over twice, or has grown too long."""
    assert rig.application is not None
    path, salts = Path(f"{rig.db}-wal"), set()
    # Its checkpoints must not do the engine's work, so it is kept from starting again.
    with rig.application.lock, closing(sqlite3.connect(rig.db, timeout=30)) as db:
        rig.application.kill()
        db.execute("CREATE TABLE scratch AS SELECT 0 AS bytes")
        while len(salts) < 3 and path.stat().st_size <= MAX_LOG:
            with db:
                db.execute("UPDATE scratch SET bytes = randomblob(1000000)")
            with path.open("rb") as file:
                salts.add(file.read(24)[16:])
            time.sleep(0.05)
    rig.history.note("log", size=path.stat().st_size)


def watch_log(rig: Rig, stop: threading.Event) -> None:
    longest = 0
    while not stop.wait(0.1):
        with suppress(FileNotFoundError):
            if (size := Path(f"{rig.db}-wal").stat().st_size) > longest:
                rig.history.note("log", size=(longest := size))


def memory(client: Client) -> None:
    """Weigh each process before and after many jobs are added for tomorrow."""
    rig, app = client.rig, client.rig.app
    children = {
        f"the {role} process of {node.name}": child
        for node in rig.nodes
        for role in ("http", "worker")
        if (child := node.child(role))
    }
    before = {name: child.memory_info().rss for name, child in children.items()}
    waiting = app.tasks["queued"].using(delay=86_400)
    for _ in range(BALLAST // 500):
        app.enqueue_many(waiting.prepare(0, "x" * PADDING) for _ in range(500))
    # This takes several of the workers' polls.
    rig.run("soak.stream")
    for name, child in children.items():
        after = child.memory_info().rss
        rig.history.note(
            "memory", of=name, before=before[name], after=after, load=BALLAST * PADDING
        )
