"""How far a run has got, kept in a file so that the next run can go on from there."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

from betimes.pipeline.runtime.tickets import Failure

T = TypeVar("T")

_PLAIN = (int, str, float, bool)


class Checkpoint(Generic[T]):
    """The position of the last input that is finished, with all those before it.

    `position` gives an input's position: a number, a string, or a tuple of them. `value` is that
    position, or `start` before any input has been finished. Give a run the inputs after `value`.
    Inputs that finished after the last save run again, so make stages safe to repeat.
    """

    def __init__(
        self, path: str | os.PathLike[str], position: Callable[[T], object], start: object = None
    ) -> None:
        self.path = Path(path).absolute()
        self._position = position
        self.value: Any = start
        if not self.path.parent.is_dir():
            raise FileNotFoundError(f"the checkpoint's folder, {self.path.parent}, does not exist")
        try:
            value = json.loads(self.path.read_bytes())["position"]
        except FileNotFoundError:
            return
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{self.path} is not a checkpoint; remove it to start again") from None
        self.value = tuple(value) if isinstance(value, list) else value

    def position_of(self, item: T) -> object:
        position = self._position(item)
        parts = position if isinstance(position, tuple) else (position,)
        if not all(isinstance(part, _PLAIN) for part in parts):
            raise TypeError(
                f"a position is a number, a string or a tuple of them, not {position!r}"
            )
        return position

    def save(self, value: object) -> None:
        partial = self.path.with_name(f"{self.path.name}.partial")
        with partial.open("w", encoding="utf-8") as file:
            json.dump({"position": value}, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self.path)
        self.value = value


class Tracker:
    """Follows one run's inputs. It stores only the unfinished, so a stuck one costs no memory."""

    def __init__(self, checkpoint: Checkpoint[Any] | None) -> None:
        self._checkpoint = checkpoint
        self._last = checkpoint and checkpoint.value
        self._issued = 0
        self._open: dict[_Input, object] = {}
        """Each unfinished input, oldest first, with the position of the one before it."""

    def ticket(self, item: object) -> "_Input":
        position = self._checkpoint and self._checkpoint.position_of(item)
        ticket = _Input(self._open)
        self._open[ticket] = self._last
        self._last = position
        self._issued += 1
        return ticket

    def is_idle(self) -> bool:
        return not self._open

    def finished(self) -> int:
        return max(self._issued - len(self._open), 0)

    def save(self, *_: object) -> None:
        # `_last` is read first, so an input that arrives meanwhile cannot be taken for finished.
        last = self._last
        value = next(iter(self._open.copy().values()), last)
        if self._checkpoint is not None and value != self._checkpoint.value:
            self._checkpoint.save(value)


class _Input:
    __slots__ = ("_has_failed", "_open")

    unbatched = False

    def __init__(self, open: dict["_Input", object]) -> None:
        self._open = open
        self._has_failed = False

    def fail(self, failure: Failure) -> None:
        self._has_failed = True

    def end(self, result: object) -> None:
        if not self._has_failed:
            del self._open[self]
