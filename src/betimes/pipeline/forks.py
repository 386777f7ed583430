"""A function that forks must not let its child return into the engine, which would run on there."""

import os
import sys
import traceback
from contextlib import suppress
from typing import NoReturn


def end_forked_child(error: BaseException | None) -> NoReturn:
    """Exit as a script would at the end of its code. Call when `os.getpid()` has changed."""
    status = 0
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        status = error.code or 0
    elif error is not None:
        traceback.print_exception(error)
        status = 1
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)
