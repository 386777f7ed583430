"""Stories in which several jobs want one key."""

import time
from concurrent.futures import ThreadPoolExecutor

from soak import history
from soak.client import Client
from soak.probes import wait_for


def contest(client: Client) -> None:
    """Callers race for a key that none may take from another, and one comes back later."""
    random, key = client.random, client.new_name()
    calls = [(client.any_via(), random.choice(["error", "keep", "once"])) for _ in range(4)]
    delay, wait = random.choice([0.2, 1.5]), random.choice([0, 0.4])

    def enqueue(call: tuple[str, str]) -> None:
        client.enqueue(call[0], "keyed", delay, key=key, if_exists=call[1])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(enqueue, calls[:3]))
    time.sleep(wait)
    enqueue(calls[3])


def replace_waiting(client: Client) -> None:
    key, is_paused = client.new_name(), client.random.random() < 0.4
    first = client.enqueue(client.any_via(), "keyed", 0.5, key=key)
    if is_paused and first["outcome"] == "ok":
        client.control("python", "pause", first)
    for _ in range(client.random.randint(1, 2)):
        _replace(client, key)


def replace_begun(client: Client) -> None:
    """The first job fails once. It is replaced while it runs, or while it waits for its retry."""
    key, seconds = client.new_name(), client.random.choice([0, 0.3])
    path, start = client.rig.history.path, client.rig.history.size()
    first = client.enqueue(client.any_via(), "keyed", 0, key=key, seconds=seconds, stumbles=True)
    wait_for(lambda: history.find(path, start, kind="begin", name=first["name"]), 0.5)
    _replace(client, key)


def _replace(client: Client, key: str) -> None:
    via = client.random.choice(["http"] * 4 + ["python", "commit", "own-commit", "own-rollback"])
    client.enqueue(via, "keyed", client.random.choice([0, 0.3]), key=key, if_exists="replace")
