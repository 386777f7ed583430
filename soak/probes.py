"""Trials that need a calm system, and so come before or after the faults."""

import time
from collections.abc import Callable
from datetime import timedelta

from soak import history
from soak.client import Client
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
