"""Stories in which one call controls several jobs."""

import time

from soak.client import Client
from soak.history import Event


def remove_all(client: Client) -> None:
    verb = client.random.choice(["cancel", "cancel", "delete"])
    if group := _group(client, "timer", [0.05, 0.6, 0.8]):
        client.bulk(client.any_via(), verb, *group)


def pause_all(client: Client) -> None:
    if group := _group(client, "timer", [0.3, 0.3, 0.5]):
        client.bulk(client.any_via(), "pause", *group)
        time.sleep(0.4)
        client.bulk(client.any_via(), "resume", *group)


def reschedule_all(client: Client) -> None:
    if group := _group(client, "timer", [0.3, 0.5, 2]):
        client.bulk(client.any_via(), "reschedule", *group, delay=1)


def retry_all(client: Client) -> None:
    if group := _group(client, "flop", [0, 0], stumbles=True):
        time.sleep(0.2)
        client.bulk(client.any_via(), "retry", *group)


def _group(
    client: Client, task: str, delays: list[float], **payload: bool
) -> tuple[str, list[Event]] | None:
    """A key prefix and its jobs, if all were accepted. One more job has a key just outside it."""
    stem = client.new_name()
    client.enqueue("python", task, delays[-1], key=f"{stem};")
    jobs = [
        client.enqueue("python", task, delay, key=f"{stem}:{number}", **payload)
        for number, delay in enumerate(delays)
    ]
    return (f"{stem}:", jobs) if all(job["outcome"] == "ok" for job in jobs) else None
