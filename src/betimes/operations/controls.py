"""The controls, such as cancel and reschedule: on one job, or on all that match a filter."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, TypedDict

from msgspec.structs import replace

from betimes.client.client import Client
from betimes.client.connections import Connection
from betimes.model.errors import BetimesError, InvalidJob, shown
from betimes.model.job import Ref, State
from betimes.model.times import Duration, duration, instant, parse_duration, parse_instant
from betimes.operations import queries
from betimes.operations.writes import Write
from betimes.store import (
    CallerConnection,
    Control,
    IdempotentCall,
    JobStore,
    Record,
    StoredResponse,
    apply,
)
from betimes.store.bulk_update import BulkUpdate
from betimes.store.filters import FullFilter
from betimes.store.rules import controls as rules

APPLIES_TO = rules.APPLIES_TO
"""Each control that every front has, with the states of the jobs that it can change."""

RUN_NOW = "run"
"""The dashboard's own control. It applies to the same states as reschedule."""


class Where(TypedDict, total=False):
    """Each field that is given must match."""

    task: str
    lane: str
    key_prefix: str
    state: State


class Timing(NamedTuple):
    """Where reschedule moves a job: to `delay` from now, to `at`, or by `shift`."""

    delay: Duration | None = None
    at: datetime | None = None
    shift: Duration | None = None

    @classmethod
    def parse(
        cls, delay: float | str | None, at: float | str | None, shift: float | str | None
    ) -> "Timing":
        delay, shift = parse_duration("delay", delay), parse_duration("shift", shift)
        return cls(delay, parse_instant(at), shift)


NO_TIMING = Timing()


def on_one(
    client: Client, verb: str, ref: Ref, timing: Timing = NO_TIMING, connection: Connection = None
) -> Write[Record]:
    """Its result is the job as changed, or as it was if deleted."""
    needs_time = verb == "reschedule" and timing.shift is None
    control = _control(verb, timing, queries.now(client, connection) if needs_time else 0)
    return _OnOne(queries.check_ref(ref), control)


def on_all(
    client: Client, verb: str, where: Mapping[str, Any], timing: Timing = NO_TIMING
) -> Write[int]:
    """Its result is the number of jobs changed."""
    for field, value in where.items():
        if field not in Where.__optional_keys__:
            raise InvalidJob(
                f"jobs are chosen by task, lane, key_prefix and state, not {shown(field)}"
            )
        # A variable that was never set must not widen the choice to everyone's jobs.
        if value is None:
            raise InvalidJob(f"{field} has no value; leave it out to match any")
    if not where and verb in ("cancel", "delete"):
        raise InvalidJob(f"to {verb} jobs, choose them by task, lane, key_prefix or state")
    chosen, states = queries.check_filter(**where), APPLIES_TO[verb]
    if chosen.state not in (None, *states):
        raise InvalidJob(f"cannot {verb} jobs that are {chosen.state}")
    control_at = partial(_control, verb, timing)
    # Bad options are refused even if no job matches.
    control_at(client.stamp())
    return BulkUpdate(chosen, states if chosen.state is None else (chosen.state,), control_at)


def can_retry_all(where: FullFilter) -> bool:
    return where.state == "failed" or where.is_retrying


def retry_all(where: FullFilter, erred_by: int) -> Write[int]:
    """Retry the failed jobs of a search, or make its retrying ones due now.

    It leaves alone those that have erred since `erred_by`, which the user has not seen.
    """
    if where.state is None or not can_retry_all(where):
        raise InvalidJob("only jobs that are failed or retrying can be retried together")
    control = _run_retry_now if where.is_retrying else rules.retry
    return BulkUpdate(replace(where, erred_by=erred_by), (where.state,), lambda _: control)


@dataclass(frozen=True)
class _OnOne:
    ref: Ref
    control: Control

    def run(self, store: JobStore, caller: CallerConnection | None) -> Record:
        if (record := apply.change(store, self.ref, self.control, caller)) is None:
            raise queries.not_found(self.ref)
        return record

    def run_once(self, store: JobStore, call: IdempotentCall[Record]) -> StoredResponse:
        def render(result: Record | BetimesError | None, now: int) -> tuple[int, bytes]:
            return call.render(queries.not_found(self.ref) if result is None else result, now)

        return apply.change_once(
            store, self.ref, self.control, IdempotentCall(call.key, call.digest, render)
        )


def _control(verb: str, timing: Timing, now: int) -> Control:
    if verb != "reschedule":
        return _run_now if verb == RUN_NOW else getattr(rules, verb)
    if sum(option is not None for option in timing) != 1:
        raise InvalidJob("reschedule needs exactly one of delay, at and shift")
    delay, at, shift = timing
    if shift is not None:
        return rules.shift(duration("shift", shift, signed=True))
    return rules.move(instant(at, now) if delay is None else now + duration("delay", delay), now)


def _run_now(record: Record, now: int) -> Record | None:
    if record.state == "paused":
        record = rules.resume(record, now)
    # A job that is overdue keeps its place.
    moved = rules.shift(-record.remaining(now))(record, now)
    # Every attempt must see the same `due_at`, since handlers count from it.
    return replace(moved, due_at=record.due_at) if moved and record.attempt else moved


def _run_retry_now(record: Record, now: int) -> Record | None:
    return _run_now(record, now) if record.keeps_turn else record
