"""What runs in a worker's child processes."""

import faulthandler
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from typing import Any

from betimes.execution.loop import TaskLoop
from betimes.execution.task_call import TaskCall
from betimes.store import Claim
from betimes.tasks.pickling import load_task

CallByName = Callable[[str], TaskCall]


@contextmanager
def setup(app: Any) -> Iterator[tuple[CallByName, str]]:
    """The app has been imported by the time that it arrives here."""
    # A handler that segfaults then shows where it was.
    faulthandler.enable(2)
    with closing(TaskLoop()) as loop:
        yield cache(lambda name: TaskCall(load_task(app, name), loop)), os.getcwd()


def call(request: tuple[str, Sequence[Claim]], state: tuple[CallByName, str]) -> str | None:
    (name, claims), (call_of, folder) = request, state
    try:
        return call_of(name).call(claims)
    finally:
        # The next job may be another task's.
        with suppress(OSError):
            os.chdir(folder)
