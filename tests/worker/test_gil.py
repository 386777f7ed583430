"""The guard's hook must harm nothing. `tests/supervisor/test_freezes.py` shows that it helps."""

import subprocess
import sys
from textwrap import dedent

PRELUDE = """
import os, sys, threading, time
from betimes.worker import gil

def stall():
    guard = gil.GilGuard()
    time.sleep(gil.CHECK_SECONDS + 2 * gil.STALL_SECONDS)
    guard.run(float)
    return guard
"""


def python(code):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + dedent(code)], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_no_audit_hook_runs_while_threads_are_walked():
    """It could let a thread exit in the middle, which crashed the interpreter."""
    code = """
        events = []
        sys.addaudithook(lambda event, _: events.append(event))
        stall().close()
        print(events.count("sys.settrace"))
    """
    assert python(code) == "0"


def test_a_forked_child_is_not_paused_for_want_of_watchers():
    code = """
        stall()
        if child := os.fork():
            os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        time.sleep(gil.CHECK_SECONDS + 2 * gil.STALL_SECONDS)
        pauses, time.sleep = [], lambda seconds: pauses.append(seconds) or os._exit(1)
        thread = threading.Thread(target=lambda: None)
        thread.start()
        thread.join()
        print(len(pauses))
    """
    assert python(code) == "0"
