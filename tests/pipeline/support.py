import os
import sys
import textwrap
import traceback
from contextlib import contextmanager

from betimes import current_worker


def printed(error):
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


def run_script(site, text, *flags):
    """Run a script to a clean end, and return what it printed and what it logged."""
    (site.folder / "script.py").write_text(textwrap.dedent(text))
    script = site.start(sys.executable, *flags, "script.py")
    assert script.process.wait(60) == 0, script.log
    return script.out, script.log
