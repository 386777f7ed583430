"""Ending the processes that handlers have started, so that none outlives its worker.

They cannot be signalled as a group: to use the terminal they stay in the supervisor's process
group, which may also be that of the user's script.
"""

import ctypes
import os
import sys
import time
from collections.abc import Collection
from contextlib import suppress

import psutil

KILL_TIMEOUT_SECONDS = 1.0
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """On Linux, stay an ancestor of the processes whose parent has ended, as after a crash."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def kill_descendants(spared: Collection[int] = ()) -> None:
    """Kill and wait for them, except `spared`, theirs, and daemons in sessions of their own."""
    deadline, has_killed = time.monotonic() + KILL_TIMEOUT_SECONDS, True
    # Again until none is left, because one may fork meanwhile.
    while has_killed and time.monotonic() < deadline:
        has_killed, skipped = False, set(spared)
        # Parents come first, so no handler sees its subprocess die and takes that for a failure.
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error, OSError):
                if process.pid in skipped or process.ppid() in skipped:
                    skipped.add(process.pid)
                elif os.getsid(process.pid) == os.getsid(0) and process.status() != "zombie":
                    process.kill()
                    has_killed = True
