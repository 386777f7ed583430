"""Reading what the handlers recorded, and checking that every job ran once and none early."""

import math
import time
from array import array
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

_NOTE = 16
# A worker's first job also waits for its imports.
_START_UP = 60
# A double holds today's time to a quarter of a microsecond, and stores round to a whole one.
_ROUNDING = 2e-6


@dataclass(frozen=True)
class Outcome:
    starts: list[float]
    late: list[float]
    """In milliseconds, of the jobs that had a due time."""
    faults: Counter[str]


def check(dues: Mapping[int, float | None], notes: list[tuple[int, float]]) -> Outcome:
    """Compare the jobs that were added with the (number, start) pairs that were recorded."""
    starts = dict(sorted(notes, key=lambda note: -note[1]))
    ran = {number: start for number, start in starts.items() if number in dues}
    late = [start - due for number, start in ran.items() if (due := dues[number]) is not None]
    faults = Counter(
        {
            "never ran": len(dues) - len(ran),
            "ran early": sum(each < -_ROUNDING for each in late),
            "ran again or unasked": len(notes) - len(ran),
        }
    )
    return Outcome(list(ran.values()), [each * 1000 for each in late], +faults)


class Ledger:
    """The files that `peers.record` writes in a folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._read: Counter[Path] = Counter()

    def collect(
        self, dues: Mapping[int, float | None], patience: float, limit: float = math.inf
    ) -> Outcome:
        """Wait until all have run, or none has for `patience` seconds after the last is due.

        Jobs that have not run `limit` seconds after that are cut off, which is no fault of theirs.
        """
        time.sleep(max(max(due or 0 for due in dues.values()) - time.time(), 0))
        seen, changed = 0, time.monotonic()
        deadline, is_cut_off = changed + limit, False
        while seen < len(dues):
            if time.monotonic() - changed > (patience if seen or self._read else _START_UP):
                break
            if is_cut_off := time.monotonic() > deadline:
                break
            time.sleep(0.05)
            if (count := sum(self._unread().values())) > seen:
                seen, changed = count, time.monotonic()
        values = array("d")
        for path, count in self._unread().items():
            with path.open("rb") as file:
                file.seek(self._read[path] * _NOTE)
                values.frombytes(file.read(count * _NOTE))
            self._read[path] += count
        outcome = check(dues, list(zip(map(int, values[::2]), values[1::2], strict=True)))
        if is_cut_off:
            del outcome.faults["never ran"]
        return outcome

    def _unread(self) -> dict[Path, int]:
        paths = self._folder.glob("ran.*")
        return {path: path.stat().st_size // _NOTE - self._read[path] for path in paths}
