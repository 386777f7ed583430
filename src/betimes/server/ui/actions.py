"""The buttons of a job's page, as controls, and the notices that follow them."""

import re
import zlib

from msgspec.structs import replace

from betimes.model.errors import InvalidJob, shown
from betimes.model.job import State
from betimes.model.times import parse_duration, parse_instant
from betimes.operations.filters import rescheduling
from betimes.store import Control, Record
from betimes.store.rules import controls

DONE = {
    "run": "The job is due now.",
    "reschedule": "The job was rescheduled.",
    "pause": "The job was paused.",
    "resume": "The job was resumed.",
    "retry": "The job will run again.",
    "cancel": "The job was cancelled.",
}

# As a delay, a number of ten digits would be over 31 years. It is a Unix time.
_INSTANT = re.compile(r"\d{4}-\d\d-|\d{10}", re.ASCII)


def offered(state: State) -> list[str]:
    return [
        name for name in DONE if state in controls.APPLIES_TO.get(name, ("scheduled", "paused"))
    ]


def control(action: str, when: str, now: int) -> Control:
    if action not in DONE:
        raise InvalidJob(f"the actions are {', '.join(DONE)}, not {shown(action)}")
    if action == "reschedule":
        return _moving(when.strip(), now)
    return run_now if action == "run" else getattr(controls, action)


def version(record: Record) -> str:
    """It changes with the job's state and time. A notice is shown only while it stays the same."""
    facts = (record.state, record.run_at, record.frozen, record.attempt, record.set_at)
    return f"{zlib.crc32(repr(facts).encode()):x}"


def run_now(record: Record, now: int) -> Record | None:
    if record.state == "paused":
        record = controls.resume(record, now)
    # A job that is overdue keeps its place.
    moved = controls.shift(-record.remaining(now))(record, now)
    # Every attempt must see the same `due_at`, since handlers count from it.
    return replace(moved, due_at=record.due_at) if moved and record.attempt else moved


def _moving(when: str, now: int) -> Control:
    if _INSTANT.match(when):
        # As the page writes times, too.
        return rescheduling(None, parse_instant(re.sub(" UTC$", "Z", when)), None, now)
    seconds = parse_duration("the new time", when)
    if when.startswith(("+", "-")):
        return rescheduling(None, None, seconds, now)
    return rescheduling(seconds, None, None, now)
