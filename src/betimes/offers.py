"""The tasks that processes have announced in the store, for those that lack the code."""

import time
from collections.abc import Iterable, Mapping

import msgspec

from betimes.errors import StoreError
from betimes.options import Target
from betimes.store import Store, queues
from betimes.store.changes import update_setting
from betimes.task import Definition

FRESH = 0.25

_SETTING = "tasks"


class Offer(msgspec.Struct, frozen=True):
    target: Target
    http: bool


_OFFERS = msgspec.json.Decoder(dict[str, Offer])


def announce(store: Store, tasks: Iterable[Definition[...]]) -> None:
    offers = {name: Offer(task.target, task.settings.http) for task in tasks for name in task.names}

    def merged(old: str | None) -> str:
        return msgspec.json.encode(_OFFERS.decode(old or "{}") | offers).decode()

    old = store.settings().get(_SETTING, "{}")
    if merged(old) != old:
        update_setting(store, _SETTING, merged)


def announced(settings: Mapping[str, str]) -> dict[str, Offer]:
    return _OFFERS.decode(settings.get(_SETTING, "{}"))


class Served:
    """Call for the offers that a worker serves now. A flood of calls costs the store little."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[str, Offer] | StoreError = {}
        self._read_at = float("-inf")

    def __call__(self) -> dict[str, Offer]:
        if time.monotonic() - self._read_at > FRESH:
            try:
                self._known = self._read()
            except StoreError as error:
                self._known = error
            self._read_at = time.monotonic()
        if isinstance(known := self._known, StoreError):
            raise type(known)(str(known))
        return known

    def _read(self) -> dict[str, Offer]:
        served = queues.served_by_workers(self._store)
        offers = announced(self._store.settings())
        return {name: offer for name, offer in offers.items() if offer.target.queue in served}
