"""The buttons of a job's page, as controls."""

import re

from betimes.bulk import rescheduling
from betimes.errors import InvalidJob, shown
from betimes.job import State
from betimes.store import Control, Record, controls
from betimes.times import parse_duration, parse_instant

DONE = {
    "run": "The job is due now.",
    "reschedule": "The job was rescheduled.",
    "pause": "The job was paused.",
    "resume": "The job was resumed.",
    "retry": "The job will run again.",
    "cancel": "The job was cancelled.",
}


def offered(state: State) -> list[str]:
    return [
        name for name in DONE if state in controls.APPLIES_TO.get(name, ("scheduled", "paused"))
    ]


def control(action: str, when: str, now: int) -> Control:
    if action not in DONE:
        raise InvalidJob(f"the actions are {', '.join(DONE)}, not {shown(action)}")
    if action == "reschedule":
        return _moving(when.strip(), now)
    return _run_now if action == "run" else getattr(controls, action)


def _run_now(record: Record, now: int) -> Record | None:
    if record.state == "paused":
        record = controls.resume(record, now)
    # A job that is overdue keeps its place.
    return controls.shift(-record.remaining(now))(record, now)


def _moving(when: str, now: int) -> Control:
    if re.match(r"\d{4}-\d\d-", when):
        # As the page writes times, too.
        return rescheduling(None, parse_instant(re.sub(" UTC$", "Z", when)), None, now)
    seconds = parse_duration("the new time", when)
    if when.startswith(("+", "-")):
        return rescheduling(None, None, seconds, now)
    return rescheduling(seconds, None, None, now)
