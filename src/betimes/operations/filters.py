"""Choosing jobs by their fields, and the controls on all that are chosen."""

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from typing import Any, TypedDict

from betimes.client.job_options import check_name
from betimes.model.errors import InvalidJob, shown
from betimes.model.job import STATES, State
from betimes.model.times import Duration, duration, instant
from betimes.store import Control, Filter
from betimes.store.bulk_update import Sweep
from betimes.store.rules import controls


class Where(TypedDict, total=False):
    """Each field that is given must match."""

    task: str
    lane: str
    key_prefix: str
    state: State


def check_filter(**fields: Any) -> Filter:
    where = Filter(**fields)
    for field in ("key", "key_prefix", "task", "lane"):
        if (name := getattr(where, field)) is not None:
            check_name(field, name)
    if where.state is not None and where.state not in STATES:
        raise InvalidJob(f"state must be one of {', '.join(STATES)}, not {shown(where.state)}")
    return where


def rescheduling(
    delay: Duration | None, at: datetime | None, shift: Duration | None, now: int
) -> Control:
    if sum(option is not None for option in (delay, at, shift)) != 1:
        raise InvalidJob("reschedule needs exactly one of delay, at and shift")
    if shift is not None:
        return controls.shift(duration("shift", shift, signed=True))
    return controls.move(instant(at, now) if delay is None else now + duration("delay", delay), now)


def sweep(
    verb: str,
    where: Mapping[str, Any],
    now: int,
    delay: Duration | None = None,
    at: datetime | None = None,
    shift: Duration | None = None,
) -> Sweep:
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
    chosen, states = check_filter(**where), controls.APPLIES_TO[verb]
    if chosen.state not in (None, *states):
        raise InvalidJob(f"cannot {verb} jobs that are {chosen.state}")
    control_at: Callable[[int], Control] = partial(rescheduling, delay, at, shift)
    if verb != "reschedule":
        control_at = partial(_always, getattr(controls, verb))
    # Bad options are refused even if no job matches.
    control_at(now)
    return Sweep(chosen, states if chosen.state is None else (chosen.state,), control_at)


def _always(control: Control, now: int) -> Control:
    return control
