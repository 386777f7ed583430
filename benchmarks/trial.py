"""One entrant on one new store: its producer, its worker, and the record of what ran."""

import json
import math
import os
import select
import signal
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from benchmarks import install
from benchmarks.entrants import Entrant
from benchmarks.harness import ROOT
from benchmarks.ledger import Ledger, Outcome

PATIENCE = 8
_WARM_UP = 100
_STUCK = 300


class Broken(Exception):
    """The entrant gave no figure."""


class Trial:
    def __init__(self, entrant: Entrant, driver: subprocess.Popen[str], folder: Path, store: str):
        self.entrant = entrant
        self.store = store
        self.pid = driver.pid
        self.faults: Counter[str] = Counter()
        self._driver = driver
        self._folder = folder
        self._ledger = Ledger(folder)
        self._is_started = False
        self._count = 0
        self._dues: dict[int, float | None] = {}
        self._seconds_each = 0.0
        self._answer()

    def start(self) -> None:
        self._order("start", [])
        self._is_started = True

    def add(self, dues: Sequence[float | None], *, singly: bool = False) -> float:
        """Enqueue a job for each due time, or None for now. Return the seconds that it took."""
        answer = self._order("add_each" if singly else "add_many", dues)
        self._dues.update(enumerate(answer["dues"] or dues, self._count))
        self._count += len(dues)
        return float(answer["seconds"])

    def collect(self, limit: float = math.inf) -> Outcome:
        """Wait for all that was added since the last call, or `limit` seconds past its time."""
        outcome = self._ledger.collect(self._dues, PATIENCE, limit)
        self._dues = {}
        self.faults += outcome.faults
        if not outcome.starts:
            raise Broken(f"no job ran\n{self._log()}")
        return outcome

    def warm_up(self, count: int = _WARM_UP) -> None:
        """Run some jobs, which also shows how fast this entrant enqueues."""
        if not self._is_started:
            self.add([None])
            self.start()
            self.collect()
        self._seconds_each = statistics.median(self.add([None] * count) for _ in range(3)) / count
        self.collect()

    def fire(
        self, offsets: Sequence[float], limit: float = math.inf
    ) -> tuple[Outcome, list[float]]:
        """Run timers at these offsets from a moment by which all are stored. Give their times too.

        Due times are whole milliseconds, since some peers take nothing finer.
        """
        while True:
            start = (began := time.time()) + 1.5 * self._seconds_each * len(offsets) + 0.5
            self.add([round(start + offset, 3) for offset in offsets])
            # This adapter chooses the due times itself, each a second after it stores the timer.
            if not (was_in_time := self.entrant.store == "beanstalkd"):
                self._seconds_each = (time.time() - began) / len(offsets)
                was_in_time = time.time() < start - 0.1
            dues = [due for due in self._dues.values() if due is not None]
            outcome = self.collect(limit if was_in_time else math.inf)
            if was_in_time:
                return outcome, dues

    def _order(self, what: str, dues: Sequence[float | None]) -> dict[str, Any]:
        order = {"do": what, "first": self._count, "dues": dues}
        with suppress(BrokenPipeError):
            print(json.dumps(order), file=self._driver.stdin, flush=True)
        return self._answer()

    def _answer(self) -> dict[str, Any]:
        assert self._driver.stdout
        if not select.select([self._driver.stdout], [], [], _STUCK)[0]:
            raise Broken(f"no answer in {_STUCK} s\n{self._log()}")
        if not (line := self._driver.stdout.readline()):
            raise Broken(f"its producer ended\n{self._log()}")
        return dict(json.loads(line))

    def _log(self) -> str:
        return (self._folder / "log").read_text()[-2_000:]


@contextmanager
def trial(entrant: Entrant, folder: Path, store: str) -> Iterator[Trial]:
    adapter = entrant.family.lower()
    python = install.PYTHON if entrant.runtime == "peers" else sys.executable
    command = [python, "-m", "benchmarks.peers.driver", adapter]
    setting = {"BENCH_STORE": store, "BENCH_OPTIONS": json.dumps(entrant.options)}
    inherited = {name: value for name, value in os.environ.items() if "BETIMES_" not in name}
    with (
        (folder / "log").open("a") as log,
        subprocess.Popen(
            ["node", install.PEERS / f"{adapter}.js"] if entrant.runtime == "node" else command,
            cwd=folder,
            env=inherited | setting | {"PYTHONPATH": str(ROOT)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,
        ) as driver,
    ):
        try:
            yield Trial(entrant, driver, folder, store)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(driver.pid, signal.SIGKILL)
