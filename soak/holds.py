"""Holds, and a lane that is added to all the while. One client does each."""

import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from betimes import StoreError
from soak.client import Client


def feed(client: Client, stop: threading.Event) -> None:
    """Its jobs are due at once, and only some are of the task that is held."""
    while not stop.wait(0.12):
        task = client.random.choice(["held", "held", "timer"])
        client.enqueue("python", task, 0, lane="fed")


def toggle(client: Client, stop: threading.Event) -> None:
    # Over HTTP, since only the nodes have the mutants.
    hold(client, "http", "held", 0.8, shift=True)
    while not stop.wait(client.random.uniform(0.3, 1.5)):
        task, seconds = client.random.choice([("held", 0.8)] * 4 + [(None, 0.3)])
        hold(client, client.any_via(), task, seconds, shift=client.random.random() < 0.7)
        release_all(client)


def hold(client: Client, via: str, task: str | None, seconds: float, *, shift: bool) -> None:
    """Notes a time through which the hold was in force, or should have been."""
    began = time.time()
    if client.hold(via, "hold", task)["outcome"] == "ok":
        placed = time.time()
        with suppress(StoreError):
            since = client.rig.app.holds().get(task)
            _pause_overdue(client, via)
            # A shift of only the first would put it behind the second.
            for each in ("held", "timer"):
                client.enqueue("python", each, 0, lane="fed")
            time.sleep(seconds)
            span = {"placed": placed, "until": time.time()}
            is_kept = since is not None and client.rig.app.holds().get(task) == since
            client.note("holding", began, task=task, is_kept=is_kept, **span)
    client.hold(via, "release", task, shift=shift)


def release_all(client: Client) -> None:
    """A release may have failed or been lost, or a late request may have placed a hold."""
    with suppress(StoreError):
        for task in client.rig.app.holds():
            client.hold("python", "release", task)


def _pause_overdue(client: Client, via: str) -> None:
    """Only under a hold does an overdue job stay to be paused."""
    ago = datetime.now(UTC) - timedelta(minutes=1)
    job = client.enqueue("python", "held", 0, at=ago, key=client.new_name())
    if job["outcome"] == "ok":
        client.control(via, "pause", job)
        client.control(via, "resume", job)
