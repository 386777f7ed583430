"""A job's queue says how it is delivered. The store keeps it as text: a kind, then a name."""

from collections.abc import Container
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

CRASHES_BEFORE_ISOLATION = 2


class Kind(StrEnum):
    """Each value is the stored prefix. Alone, it stands for all queues of its kind."""

    TASK = "task:"
    ISOLATED = "alone:"
    """A task's jobs that were running in several crashes of a worker, and may be the cause."""
    URL = "url:"
    """Webhooks to an origin that a caller chose. These sort after all other queues."""
    FORWARD = "forward:"
    """Webhooks to the origin that the operator chose with `--forward`."""
    PRINT = "print:"
    """The one queue of `--forward -`."""

    def queue(self, name: str) -> str:
        return self + name


class Route(NamedTuple):
    kind: Kind
    name: str
    """A task's name, or a webhook's origin."""

    @staticmethod
    @lru_cache(maxsize=8_192)
    def of(queue: str) -> "Route":
        prefix, colon, name = queue.partition(":")
        return Route(Kind(prefix + colon), name)

    @property
    def is_task(self) -> bool:
        return self.kind in (Kind.TASK, Kind.ISOLATED)

    @property
    def is_webhook(self) -> bool:
        return self.kind in (Kind.URL, Kind.FORWARD)


def task_queues(name: str) -> tuple[str, str]:
    """Both queues that a task's jobs can be in."""
    return Kind.TASK.queue(name), Kind.ISOLATED.queue(name)


def is_served(queue: str, served: Container[str]) -> bool:
    return queue in served or Route.of(queue).kind in served


def home(queue: str) -> str:
    """The queue in which a job began, before any isolation."""
    route = Route.of(queue)
    return Kind.TASK.queue(route.name) if route.is_task else queue


def describe(queue: str) -> str:
    route = Route.of(queue)
    if route.is_task:
        return f"task {route.name}"
    return f"webhooks to {route.name}" if route.is_webhook else "--forward -"
