"""Tickets travel with items, and tell whoever fed an input when all of its work is over."""

import threading
from collections.abc import Sequence
from typing import NamedTuple, Protocol


class Failure(NamedTuple):
    error: BaseException
    stage: str
    is_shared: bool = False
    """Whether the batch that failed held other inputs too, any of which may be to blame."""


class Ticket(Protocol):
    @property
    def unbatched(self) -> bool:
        """Whether the item must be batched with no other."""

    def fail(self, failure: Failure) -> None:
        """Something made from the input was given up."""

    def end(self, result: object) -> None:
        """Nothing made from the input is left. Called once, also after `fail`."""


class Fork:
    """The ticket of an item's many outputs. It ends once the item and all of them have."""

    def __init__(self, parent: Ticket) -> None:
        self.unbatched = parent.unbatched
        self._parent = parent
        self._open = 1
        self._lock = threading.Lock()

    def branch(self) -> "Fork":
        with self._lock:
            self._open += 1
        return self

    def fail(self, failure: Failure) -> None:
        self._parent.fail(failure)

    def end(self, result: object) -> None:
        with self._lock:
            self._open -= 1
            if self._open:
                return
        self._parent.end(None)


class Group:
    """The ticket of a batch."""

    def __init__(self, members: Sequence[Ticket]) -> None:
        self.unbatched = members[0].unbatched
        self._members = members

    def fail(self, failure: Failure) -> None:
        if len(self._members) > 1:
            failure = failure._replace(is_shared=True)
        for member in self._members:
            member.fail(failure)

    def end(self, result: object) -> None:
        for member in self._members:
            member.end(None)
