"""Real servers in scratch folders, and the arithmetic that the benchmarks share."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from benchmarks.tasks import app, noop
from tests.support.daemons import free_port, is_listening

ROOT = Path(__file__).parent.parent
WORKER = ("betimes", "worker", "benchmarks.tasks:app")
ROUNDS = int(os.environ.get("ROUNDS", "3"))
SCALE = float(os.environ.get("SCALE", "1"))


def scaled(count: int) -> int:
    return max(round(count * SCALE), 100)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    # In the checkout, since a temporary folder is often in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(
        prefix=".bench-", dir=ROOT, ignore_cleanup_errors=True
    ) as name:
        yield Path(name)


@contextmanager
def scratch(url: str | None = None) -> Iterator[Path]:
    """A folder with a new store, at which the benchmarks' app points."""
    with scratch_folder() as folder:
        app.client.redirect(url or f"{folder}/betimes.db")
        try:
            yield folder
        finally:
            app.close()


@contextmanager
def process(folder: Path, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    """Run `python -m ...` in the folder, with its output in a file there."""
    with (folder / "log").open("ab") as log:
        child = subprocess.Popen(
            [sys.executable, "-m", *arguments],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(ROOT), "BETIMES_DB": app.client.store.address},
            stdout=log,
            stderr=log,
        )
    try:
        yield child
    finally:
        child.terminate()
        child.wait()


@contextmanager
def server(folder: Path) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
    """`betimes serve` with default settings, once it has run a job."""
    port = free_port()
    with process(folder, "betimes", "serve", "benchmarks.tasks:app", "-p", str(port)) as child:
        until(lambda: is_listening(port))
        app.jobs.delete(app.jobs.wait(noop.enqueue().id, timeout=30).id)
        yield child, port


def fill(count: int, delay: Callable[[int], float]) -> None:
    for start in range(0, count, 50_000):
        numbers = range(start, min(start + 50_000, count))
        app.enqueue_many(noop.using(delay=delay(number)).prepare() for number in numbers)


def until(condition: Callable[[], object], pause: float = 0.01, timeout: float = 60) -> float:
    """Wait for a condition, and return when it was seen."""
    deadline = time.perf_counter() + timeout
    while not condition():
        if time.perf_counter() > deadline:
            raise TimeoutError("the benchmark is stuck")
        time.sleep(pause)
    return time.perf_counter()


def percentile(values: Sequence[float], percent: float) -> float:
    return sorted(values)[min(int(len(values) * percent / 100), len(values) - 1)]
