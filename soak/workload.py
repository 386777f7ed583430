"""The mixed work: short stories, which each client draws at random."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

from soak import bulk, keys
from soak.client import Client, send
from soak.history import Event
from soak.rig import TOKEN

LANES = 12
PAGES = 1_500
"""Fewer than a report keeps apart, and so many that a doubtful hit seldom hides a lost one."""


def work(client: Client, stop: threading.Event) -> None:
    stories, weights = zip(*_STORIES.items(), strict=True)
    while not stop.wait(client.random.uniform(0, 0.1)):
        client.random.choices(stories, weights)[0](client)


def rehearse(client: Client) -> None:
    """Each story once, so that even the shortest campaign has them all."""
    for story in _STORIES:
        story(client)


def timer(client: Client) -> None:
    random = client.random
    via = random.choice(["python", "http", "http", "short", "commit", "rollback"])
    client.enqueue(via, "timer", _delay(client), seconds=random.choice([0, 0, 0.05, 0.4]))


def order(client: Client) -> None:
    """The application adds a row and a job together, on a connection of its own."""
    via = client.random.choice(["own-commit", "own-commit", "own-rollback"])
    client.enqueue(via, "timer", _delay(client))


def deposit(client: Client) -> None:
    seconds, stumbles = client.random.choice([0, 0.1]), client.random.random() < 0.3
    client.enqueue(client.any_via(), "deposit", _delay(client), seconds=seconds, stumbles=stumbles)


def deadlock(client: Client) -> None:
    """Two transactional jobs take the same two locks in opposite orders."""
    lock, at = client.random.getrandbits(40), _soon()
    if client.rig.cluster:
        for locks in ([lock, lock + 1], [lock + 1, lock]):
            client.enqueue("python", "deposit", 0, at=at, locks=locks)


def burst(client: Client) -> None:
    """Jobs that fall due together, of a task that has a rate."""
    at = _soon()
    for _ in range(6):
        client.enqueue("python", "paced", 0, at=at)


def lane(client: Client) -> None:
    random = client.random
    name, delay = f"lane{random.randrange(LANES)}", random.uniform(0.2, 1)
    for _ in range(2):
        task, stumbles = random.choice(["timer", "deposit"]), random.random() < 0.2
        options = {"lane": name, "attempts": 1_000, "seconds": 0.02, "stumbles": stumbles}
        client.enqueue(client.any_via(), task, delay + random.uniform(0, 0.02), **options)


def webhook(client: Client) -> None:
    stumbles = client.random.random() < 0.2
    client.enqueue("http", "webhook", _delay(client), url=client.rig.hook, stumbles=stumbles)


def dead_webhook(client: Client) -> None:
    client.enqueue("http", "dead", _delay(client), url=client.rig.dead_hook, attempts=2)


def orphan(client: Client) -> None:
    client.enqueue("python", "orphan", 0)


def hits(client: Client) -> None:
    for _ in range(3):
        client.hit(f"/{client.random.randrange(PAGES)}")


def cancel(client: Client) -> None:
    """Two callers race each other, and often the job's own time."""
    vias = [client.any_via(), client.any_via()]
    if job := _target(client):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda via: client.control(via, "cancel", job), vias))


def reschedule(client: Client) -> None:
    via, delay = client.any_via(), _delay(client)
    if job := _target(client):
        client.control(via, "reschedule", job, delay=delay)


def pause(client: Client) -> None:
    via, wait = client.any_via(), client.random.uniform(0, 0.5)
    then = client.random.choice(["resume", "resume", "cancel"])
    if job := _target(client):
        client.control(via, "pause", job)
        time.sleep(wait)
        client.control(via, then, job)


def intrude(client: Client) -> None:
    """Ask for what must be refused, of the campaign's own nodes."""
    rig, random = client.rig, client.random
    node = random.choice(rig.nodes)
    wrong = {"Authorization": f"Bearer {TOKEN[:-1]}"}
    foreign = [
        {"Origin": "http://other.example"},
        {"Host": "other.example"},
        {"Sec-Fetch-Site": "cross-site"},
        {"X-Forwarded-For": "192.0.2.1"},
    ]
    headers = random.choice([{}, wrong] if node.has_token else foreign)
    path = random.choice(["/v1/jobs?limit=1", "/?delay=0&operate=queued&seconds=0"])
    status, _ = send(node, path, None, headers)
    rig.history.note("intrusion", node=node.name, path=path, headers=headers, status=status)
    url = rig.forbidden_hook.replace("127.0.0.1", random.choice(["127.0.0.1", "localhost"]))
    client.enqueue("http", "forbidden", 0, url=url)


def _target(client: Client) -> Event | None:
    """A job, once it is time to control it."""
    random = client.random
    delay, task = random.uniform(0.1, 0.5), random.choice(["timer", "deposit"])
    wait = random.choice([0, delay - random.uniform(-0.02, 0.08)])
    # A control by id could reach another job once a failover has lost this one.
    key = {"key": client.new_name()} if client.rig.cluster or random.random() < 0.3 else {}
    job = client.enqueue(client.any_via(), task, delay, seconds=0.05, **key)
    time.sleep(wait)
    return job if job["outcome"] == "ok" else None


def _soon() -> datetime:
    return datetime.now(UTC) + timedelta(seconds=0.3)


def _delay(client: Client) -> float:
    return round(client.random.choice([0, 0.1, 2]) * client.random.random(), 3)


_STORIES = {
    timer: 20,
    order: 5,
    deposit: 10,
    deadlock: 1,
    burst: 1,
    lane: 8,
    webhook: 10,
    dead_webhook: 2,
    orphan: 1,
    hits: 10,
    cancel: 8,
    reschedule: 5,
    pause: 5,
    intrude: 4,
    keys.contest: 3,
    keys.replace_waiting: 3,
    keys.replace_begun: 3,
    bulk.remove_all: 1.5,
    bulk.pause_all: 1,
    bulk.reschedule_all: 1,
    bulk.retry_all: 0.5,
}
