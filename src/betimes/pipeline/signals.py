"""What a stage's function can raise, return and ask."""

from contextvars import ContextVar
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Verdict(Exception):
    """A function's decision rather than its fault, so `attempts` and `on_error` leave it alone."""


class Stop(Verdict):
    """Raise in a stage to end the input. The items already inside the pipeline are finished."""


class WorkerLost(Exception):
    """An item's worker process died each time that it ran the item."""


class Instead(Generic[T]):
    """Return this from `on_error` to pass `value` on in place of the failed item's result."""

    def __init__(self, value: T) -> None:
        self.value = value


class CurrentWorker(NamedTuple):
    """A stage's name, and a number from 0 that no other running worker of the stage has."""

    stage: str
    number: int


working: ContextVar[CurrentWorker] = ContextVar("betimes.working")


def current_worker() -> CurrentWorker:
    """The worker that is running this stage's function or setup. Raises RuntimeError elsewhere."""
    worker = working.get(None)
    if worker is None:
        raise RuntimeError("current_worker() works only in a stage's function or setup")
    return worker


class Halted(BaseException):
    """Unwinds a worker whose run has been cut short."""
