import os
import shutil
import time

import pytest


def eventually(condition, timeout=20):
    """Wait for a condition to hold, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.01)
    return value


def need(program):
    """A program that the test cannot do without. In CI its absence is a failure."""
    path = shutil.which(program)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return path
