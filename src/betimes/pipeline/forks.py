"""A function that forks must not let its child return into the engine, which would run on there."""

import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, TypeVar

T = TypeVar("T")

pid = os.getpid()
"""Always equal to `os.getpid()`, and cheap enough to read after every item."""


def _note_fork() -> None:
    global pid
    pid = os.getpid()


os.register_at_fork(after_in_child=_note_fork)


def call(function: Callable[[], T]) -> T:
    """Call an application's code, and return or raise only in the process that called it."""
    original_pid = pid
    try:
        result = function()
    except BaseException as error:
        end_if_forked(original_pid, error)
        raise
    end_if_forked(original_pid)
    return result


def end_if_forked(original_pid: int, error: BaseException | None = None) -> None:
    """Call after an application's code has returned, or has raised `error`."""
    if pid != original_pid:
        end_forked_child(error)


def end_forked_child(error: BaseException | None) -> NoReturn:
    """Exit as a script would at the end of its code. Call when `os.getpid()` has changed."""
    status = int(error is not None)
    with suppress(Exception):
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            status = (error.code or 0) & 0xFF
        elif isinstance(error, SystemExit):
            print(error.code, file=sys.stderr)
        elif error is not None:
            traceback.print_exception(error)
    flush_output()
    os._exit(status)


def flush_output() -> None:
    """Flush the standard streams, which the application may have closed or replaced."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except Exception:
            continue
