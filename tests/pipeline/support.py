import os
import traceback
from contextlib import contextmanager

from betimes import current_worker


def told(error):
    """All that Python would print for an error."""
    return "".join(traceback.format_exception(error))


def noting(folder, fails=None):
    """A setup that leaves a file when it opens and renames it when it closes."""

    @contextmanager
    def setup():
        if fails == "open":
            raise OSError("cannot connect")
        path = folder / f"open-{os.getpid()}-{current_worker().number}-{os.urandom(4).hex()}"
        path.touch()
        yield path.name
        path.rename(folder / path.name.replace("open", "closed"))
        if fails == "close":
            raise OSError("cannot flush")

    return setup


def all_closed(folder):
    return bool(list(folder.glob("closed-*"))) and not list(folder.glob("open-*"))
