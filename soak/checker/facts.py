"""A history, sorted by job, and what may be concluded from calls whose outcome is unknown."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from soak.checker import losses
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
    orders: list[Event]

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

    @property
    def is_tick(self) -> bool:
        return "@" in self.name

    def surely_waits_at(self, moment: float) -> bool:
        """Whether it was too soon for any worker to have claimed it."""
        return moment < self.earliest - CLAIM_AHEAD - CLOCK_SLACK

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
        for event in events:
            self.of[event["kind"]].append(event)
        self.losses = losses.Losses(self.of["failover"])
        for kind in ("enqueue", "control", "bulk", "hit"):
            self.of[kind] = [self.losses.revise(call) for call in self.of[kind]]
        named: defaultdict[tuple[str, str], list[Event]] = defaultdict(list)
        kinds = ("control", "begin", "end", "delivery", "stored", "ledger", "order")
        for event in [*_bulk_as_controls(self.of["bulk"]), *chain(*(self.of[k] for k in kinds))]:
            named[event["kind"], event["name"]].append(event)
        self.jobs = [
            Job(call["name"], call, *(named[kind, call["name"]] for kind in kinds))
            for call in [*self.of["enqueue"], *self._ticks_as_enqueues()]
        ]
        self.named = {job.name: job for job in self.jobs}
        self.keyed: defaultdict[str, list[Job]] = defaultdict(list)
        for job in self.jobs:
            if key := job.enqueue.get("key"):
                self.keyed[key].append(job)

    @property
    def calm_since(self) -> float:
        """From this moment on there are no faults, and all that was due has had its chance."""
        return min((event["since"] for event in self.of["calm"]), default=math.inf)

    def standing_begins(self, job: Job) -> list[Event]:
        """Without the runs whose claims a failover may have lost."""
        return [
            begin
            for begin in job.begins
            if not any(
                failover["began"] < begin["at"] and not self.began_after(begin, failover["at"])
                for failover in self.losses.that_changed(job.name)
            )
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

    def _ticks_as_enqueues(self) -> Iterator[Event]:
        """A cron tick is judged as a job that somebody may have added for its time.

        Those due after the calm began are left out, since they go on while the store is read.
        """
        names = {event["name"] for event in self.of["begin"] + self.of["stored"]}
        calm_since = self.calm_since
        for name in sorted(names):
            task, is_tick, due = name.partition("@")
            if is_tick and int(due) <= calm_since:
                call = {"name": name, "task": task, "lane": f"cron:{task}", "outcome": "unknown"}
                yield call | {"began": 0, "at": 0, "delay": int(due)}


def _bulk_as_controls(calls: list[Event]) -> Iterator[Event]:
    """Unless a bulk control counted every one of its jobs, it is not known which it changed."""
    for call in filter(may_have_acted, calls):
        is_sure = call["outcome"] == "ok" and call["count"] == len(call["names"])
        for name in call["names"]:
            yield call | {
                "kind": "control",
                "name": name,
                "outcome": "ok" if is_sure else "unknown",
            }
