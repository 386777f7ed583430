"""What every handler does: note its job's number and the time, in memory.

A thread appends the notes to a file of this process's own, as pairs of doubles.
"""

import os
import threading
import time
from array import array

_notes = array("d")


def record(number: int) -> None:
    # One call, so that no other thread comes between the two values.
    _notes.extend((number, time.time()))


def _write() -> None:
    while True:
        time.sleep(0.2)
        if taken := _notes[:]:
            del _notes[: len(taken)]
            with open(f"ran.{os.getpid()}", "ab") as file:
                file.write(taken)


def _begin() -> None:
    del _notes[:]
    threading.Thread(target=_write, daemon=True).start()


_begin()
os.register_at_fork(after_in_child=_begin)
