"""The buttons of a job's page, and the notices that follow them."""

import re
import zlib

from betimes.model.errors import InvalidJob, shown
from betimes.model.job import State
from betimes.model.times import parse_duration, parse_instant
from betimes.operations.controls import APPLIES_TO, NO_TIMING, RUN_NOW, Timing
from betimes.store.records import Record

NOTICES = {
    RUN_NOW: "The job is due now.",
    "reschedule": "The job was rescheduled.",
    "pause": "The job was paused.",
    "resume": "The job was resumed.",
    "retry": "The job will run again.",
    "cancel": "The job was cancelled.",
}

# A number of ten digits is a Unix time: as a delay it would be over 31 years.
_INSTANT = re.compile(r"\d{4}-\d\d-|\d{10}", re.ASCII)


def offered(state: State) -> list[str]:
    return [name for name in NOTICES if state in APPLIES_TO.get(name, APPLIES_TO["reschedule"])]


def read(action: str, when: str) -> Timing:
    """Check a button's name, and read the new time that was typed for "Reschedule"."""
    if action not in NOTICES:
        raise InvalidJob(f"the actions are {', '.join(NOTICES)}, not {shown(action)}")
    if action != "reschedule":
        return NO_TIMING
    if _INSTANT.match(when):
        # The page writes times with " UTC", and users paste them back.
        return Timing(at=parse_instant(re.sub(" UTC$", "Z", when)))
    seconds = parse_duration("the new time", when)
    return Timing(shift=seconds) if when.startswith(("+", "-")) else Timing(delay=seconds)


def version(record: Record) -> str:
    """A checksum of the job's state and times. A notice is shown only while it stays the same."""
    fields = (record.state, record.run_at, record.frozen, record.attempt, record.set_at)
    return f"{zlib.crc32(repr(fields).encode()):x}"
