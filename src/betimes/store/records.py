"""What passes in and out of a store. Times and durations are integer microseconds."""

from collections.abc import Callable, Collection, Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from betimes.model.clock import SECOND
from betimes.model.job import STATES, IfExists, Job, State
from betimes.model.times import to_datetime
from betimes.model.urls import masked, masked_error
from betimes.store.rules.routes import Kind, Route

PAGE_BYTES = CLAIM_BYTES = WRITE_BYTES = 8 << 20
"""A page of jobs, one queue's claims or a batch of changes is cut short once it holds this much."""

WAKE_WITHIN = SECOND // 2
"""Workers poll twice in this span, so a job that is further off needs no wake-up."""

MAX_ID = 2**63 - 1
MAX_QUEUES = 2**31 - 2

KEPT_FAILURES = 5

SHIFTED_AT = "shifted_at"
"""The setting that has the instant of the last release that shifted jobs."""

ALL_TASKS = ""
"""In place of a task's name, for a hold on everything."""

CRON_LANE = "cron:"
"""Followed by a task's name: the lane of its ticks."""

_ANY = msgspec.json.Decoder()


def _decode(text: str) -> object:
    """A stored value that is not JSON is given as its text, so that it hides no other job."""
    try:
        return _ANY.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text


class FailedAttempt(msgspec.Struct, frozen=True, array_like=True):
    number: int
    started_at: int
    finished_at: int
    error: str | None


class Record(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A stored job."""

    id: int
    queue: str
    task: str
    url: str | None
    key: str | None
    holds_key: bool
    priority: int
    state: State
    due_at: int
    run_at: int
    """When the next attempt may start. It differs from `due_at` between retries."""
    attempts: int
    retain: int
    created_at: int
    payload: str
    attempt: int = 0
    frozen: int | None = None
    """The time that was left when the job was paused or cancelled. See `countdown`."""
    started_at: int | None = None
    finished_at: int | None = None
    result: str | None = None
    error: str | None = None
    lane: str | None = None
    keeps_turn: bool = False
    """Whether it waits for a retry. Nothing in its lane may pass it meanwhile."""
    set_at: int | None = None
    """When its countdown was last set anew: by a control, a release or an interruption."""
    failures: str | None = None
    allowed_hosts: str | None = None
    """The private addresses that this webhook may reach, as its server allowed them."""

    def failed_attempts(self) -> list[FailedAttempt]:
        """The last few, oldest first."""
        stored = msgspec.json.decode(self.failures or "[]", type=list[FailedAttempt])
        return [replace(each, error=masked_error(each.error, self.url)) for each in stored]

    @property
    def stored_state(self) -> str:
        """A waiting job in a lane is written as "behind". The store then schedules the first."""
        is_behind = self.lane is not None and self.state == "scheduled" and not self.keeps_turn
        return "behind" if is_behind else self.state

    def countdown(self, now: int) -> int:
        """The time until the next attempt. Negative if it is overdue, or was when paused."""
        return self.run_at - now if self.state == "scheduled" else self.frozen or 0

    def remaining(self, now: int) -> int:
        return max(self.countdown(now), 0)

    def job(self, now: int) -> Job:
        created_at = to_datetime(self.created_at)
        return Job(
            self.id,
            self.task,
            self.url and masked(self.url),
            self.key,
            self.lane,
            self.priority,
            self.state,
            _decode(self.payload),
            created_at if self.due_at == self.created_at else to_datetime(self.due_at),
            self.remaining(now) / SECOND,
            self.attempt,
            self.attempts,
            created_at,
            None if self.started_at is None else to_datetime(self.started_at),
            None if self.finished_at is None else to_datetime(self.finished_at),
            None if self.result is None else _decode(self.result),
            self.error and masked_error(self.error, self.url),
        )


class NewJob(msgspec.Struct, frozen=True, gc=False):
    """A checked job that has no id yet. `created_at` is by the clock of the caller's machine."""

    queue: str
    task: str
    url: str | None
    key: str | None
    if_exists: IfExists
    priority: int
    due_at: int
    attempts: int
    retain: int
    created_at: int
    payload: str
    is_delay: bool = False
    """Whether `due_at` was counted from `created_at`, and so is by that clock too."""
    lane: str | None = None
    allowed_hosts: str | None = None

    def record(self, id: int, skew: int = 0) -> Record:
        """`skew` is how far the store's clock is ahead of the caller's."""
        due_at = self.due_at + skew if self.is_delay else self.due_at
        return Record(
            id,
            self.queue,
            self.task,
            self.url,
            self.key,
            self.key is not None,
            self.priority,
            "scheduled",
            due_at,
            due_at,
            self.attempts,
            self.retain,
            self.created_at + skew,
            self.payload,
            lane=self.lane,
            allowed_hosts=self.allowed_hosts,
        )


class Accepted(msgspec.Struct, frozen=True, gc=False):
    """The answer to one NewJob: its own record, or the one that `keep` or `once` found."""

    record: Record
    created: bool


def stored_states(states: Collection[State]) -> list[str]:
    """The SQL literals of the stored states that users see as these."""
    stored = [f"'{state}'" for state in STATES if state in states]
    return stored + ["'behind'"] * ("scheduled" in states)


def state_in(states: Collection[State]) -> str:
    """The SQL for a job in one of these states."""
    stored = stored_states(states)
    return f"state = {stored[0]}" if len(stored) == 1 else f"state IN ({', '.join(stored)})"


class ClaimRequest(msgspec.Struct, frozen=True):
    """A request for up to `limit` due jobs, topped up to `ahead` with jobs that soon will be."""

    queue: str
    limit: int
    ahead: int

    def mark_isolated(self, claims: Sequence["Claim"]) -> None:
        for claim in claims if Route.of(self.queue).kind is Kind.ISOLATED else ():
            claim.is_isolated = True


class Claim(msgspec.Struct, array_like=True, eq=False, gc=False):
    """One worker's right to run one attempt. `number` is new each time the job is claimed."""

    id: int
    place: int | bytes
    """Where the store keeps the job. It means nothing to anyone else."""
    number: int
    worker: int
    task: str
    url: str | None
    key: str | None
    held_key: int
    """Whether the job held its key until this claim. If it never starts, it gets it back."""
    priority: int
    due_at: int
    run_at: int
    ready_at: int
    """When it could first start: the later of `run_at` and the time of the claim."""
    attempt: int
    attempts: int
    payload: str
    lane: str | None
    allowed_hosts: str | None = None
    stamp: int | None = None
    """A webhook's creation time, for its webhook-id, since a restored store reuses job ids.

    It is None for a job that an earlier release may already have delivered without one.
    """
    interruptions: int = 0
    """How many times a worker has crashed while it was running this job."""
    is_isolated: bool = False
    """Whether it was claimed from its task's ISOLATED queue."""


class Outcome(msgspec.Struct, frozen=True, gc=False):
    """How a claim ended. An unstarted one is handed back as it was, with no attempt spent."""

    claim: Claim
    kind: Literal["done", "failed", "retry", "unstarted"]
    started_at: int = 0
    finished_at: int = 0
    result: str | None = None
    error: str | None = None
    retry_at: int = 0
    spends_attempt: bool = True
    """False for a retry after the store's own trouble, which is no fault of the job's."""
    follow_ups: Callable[[Job], Sequence[NewJob]] | None = None
    """Given the job once it is done or has failed, the jobs to store in the same transaction."""


class Pruned(msgspec.Struct, frozen=True):
    count: int
    """How many rows were deleted from the table that lost the most."""
    has_more: bool
    """Whether a limit ended the batch, so that another should follow soon."""

    @classmethod
    def of_all(cls, *tables: "Pruned") -> "Pruned":
        return cls(max(each.count for each in tables), any(each.has_more for each in tables))


STOPPING_BEATS = -(2**62)
"""A worker that is stopping counts its heartbeats on from here. Only changes of a count matter."""


class WorkerRecord(msgspec.Struct, frozen=True):
    """A registered worker. `exited` is true only where the store knows that its process is gone."""

    id: int
    beats: int
    lease: int
    serves: list[str]
    exited: bool

    @property
    def is_stopping(self) -> bool:
        return self.beats < 0
