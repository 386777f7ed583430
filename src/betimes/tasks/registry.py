"""The tasks that processes have announced in the store, for those that lack the code."""

import time
from collections.abc import Iterable, Mapping

import msgspec

from betimes.client.job_options import Target
from betimes.model.errors import StoreError
from betimes.store import Store
from betimes.store.apply import update_setting
from betimes.store.serving import served_by_workers
from betimes.tasks.task import BaseTask

CACHE_SECONDS = 0.25

_SETTING = "tasks"


class RegisteredTask(msgspec.Struct, frozen=True):
    target: Target
    http: bool


_DECODER = msgspec.json.Decoder(dict[str, RegisteredTask])


def announce(store: Store, tasks: Iterable[BaseTask[...]]) -> None:
    registered = {
        name: RegisteredTask(task.target, task.spec.http) for task in tasks for name in task.names
    }

    def merged(old: str | None) -> str:
        return msgspec.json.encode(_DECODER.decode(old or "{}") | registered).decode()

    old = store.settings().get(_SETTING, "{}")
    if merged(old) != old:
        update_setting(store, _SETTING, merged)


def announced(settings: Mapping[str, str]) -> dict[str, RegisteredTask]:
    return _DECODER.decode(settings.get(_SETTING, "{}"))


class LiveTasks:
    """Call for the tasks that a live worker serves. The answer is cached for a moment."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[str, RegisteredTask] | StoreError = {}
        self._read_at = float("-inf")

    def __call__(self) -> dict[str, RegisteredTask]:
        if time.monotonic() - self._read_at > CACHE_SECONDS:
            try:
                self._known = self._read()
            except StoreError as error:
                self._known = error
            self._read_at = time.monotonic()
        if isinstance(known := self._known, StoreError):
            raise type(known)(str(known))
        return known

    def _read(self) -> dict[str, RegisteredTask]:
        served = served_by_workers(self._store)
        registered = announced(self._store.settings())
        return {name: task for name, task in registered.items() if task.target.queue in served}
