"""A history, sorted by job, and what may be concluded from calls whose outcome is unknown."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from soak.history import Event

Findings = Iterator[tuple[str, str]]
"""The name of each rule that is broken, and how."""

CLOCK_SLACK = 0.002
"""A node only estimates the database's clock."""

CLAIM_AHEAD = 0.05
AFTER_THAW = 1.0


def may_have_acted(call: Event) -> bool:
    return call["outcome"] in ("ok", "unknown")


def over_at(call: Event) -> float:
    """A request that timed out may take effect at any time after."""
    return math.inf if call["outcome"] == "unknown" else float(call["at"])


@dataclass
class Job:
    name: str
    enqueue: Event
    controls: list[Event]
    begins: list[Event]
    ends: list[Event]
    deliveries: list[Event]
    rows: list[Event]
    ledger: list[Event]

    @property
    def task(self) -> str:
        return str(self.enqueue["task"])

    @property
    def state(self) -> str | None:
        return self.rows[0]["state"] if self.rows else None

    @property
    def starts(self) -> list[Event]:
        return self.begins + self.deliveries

    @property
    def earliest(self) -> float:
        """The soonest that any call may have made it due. A pause only puts that off."""
        calls = [self.enqueue, *self.possible("reschedule")]
        return float(min(call["began"] + call["delay"] for call in calls))

    def possible(self, verb: str) -> list[Event]:
        return [call for call in self.controls if call["verb"] == verb and may_have_acted(call)]

    def certain(self, verb: str) -> list[Event]:
        return [call for call in self.possible(verb) if call["outcome"] == "ok"]

    def winner(self) -> tuple[float, float] | None:
        """When the run began and ended whose result the store holds."""
        run = self.rows[0]["result"] if self.state == "done" else None
        times = [each["at"] for each in self.begins + self.ends if each["run"] == run]
        return (times[0], times[1]) if len(times) == 2 else None


class Facts:
    def __init__(self, events: Iterable[Event]) -> None:
        self.of: defaultdict[str, list[Event]] = defaultdict(list)
        named: defaultdict[tuple[str, str], list[Event]] = defaultdict(list)
        for event in events:
            self.of[event["kind"]].append(event)
            if "name" in event:
                named[event["kind"], event["name"]].append(event)
        kinds = ("control", "begin", "end", "delivery", "stored", "ledger")
        self.jobs = [
            Job(call["name"], call, *(named[kind, call["name"]] for kind in kinds))
            for call in self.of["enqueue"]
        ]

    def began_after(self, begin: Event, moment: float) -> bool:
        """Whether a run surely began after a moment.

        A process can be frozen between its last look at its lease and its handler's first line.
        """
        return begin["at"] > moment and not any(
            begin["pid"] in thaw["pids"]
            and thaw["began"] < moment
            and begin["at"] < thaw["at"] + AFTER_THAW
            for thaw in self.of["thaw"]
        )
