"""A task's schedule: when its ticks fall, and which is next after some were missed."""

from datetime import UTC
from typing import Literal, get_args
from zoneinfo import ZoneInfo

import msgspec
from cronsim import CronSim, CronSimError

from betimes.model.clock import HOUR, SECOND
from betimes.model.errors import InvalidJob, shown
from betimes.model.times import to_datetime

Missed = Literal["latest", "all", "skip"]

PREFIX = "cron:"
"""Followed by a task's name: the setting that holds its `Plan`."""

GRACE = 5 * SECOND
"""With `missed="skip"`, a tick still runs when it is no later than this."""

SMALL_STEP = 60 * SECOND
LARGE_STEP = 3 * HOUR
"""When the clock goes back, a schedule waits for it, so that no tick runs twice. It starts afresh
instead after a large step, and after a smaller one back over ticks that never ran.
"""

MAX_REWINDS = 8

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class Schedule(msgspec.Struct, frozen=True):
    cron: str
    tz: str
    missed: Missed

    def following(self, after: int) -> int | None:
        """The first tick later than `after`."""
        fields = self.cron.split()
        if len(fields) != 6:
            return self._following(self.cron, after)
        # cronsim allows for clock changes only with five fields, so the seconds are added here.
        minutes = " ".join(fields[1:])
        seconds = sorted(CronSim(self.cron, to_datetime(after)).seconds)
        minute = self._following(minutes, after - seconds[-1] * SECOND)
        if minute is None:
            return None
        return next(tick for second in seconds if (tick := minute + second * SECOND) > after)

    def _following(self, cron: str, after: int) -> int | None:
        for local in CronSim(cron, to_datetime(after).astimezone(ZoneInfo(self.tz))):
            # Inside an hour that the clocks repeat, cronsim may give an instant that has passed.
            if (tick := round(local.astimezone(UTC).timestamp()) * SECOND) > after:
                return tick
        return None

    def retries_end_at(self, tick: int) -> int | None:
        """A tick gives way to the next, unless every tick must run."""
        return None if self.missed == "all" else self.following(tick)

    def next_run(self, after: int, now: int) -> int | None:
        """The tick to run next, when all up to `after` have been dealt with."""
        if self.missed == "all":
            return self.following(after)
        if self.missed == "skip":
            after = max(after, now - GRACE)
        tick = self.following(after)
        if tick is None or tick > now:
            return tick
        # Look back ever further, so that a long outage costs few steps.
        span = SECOND
        while (tick := self.following(max(after, now - span))) is None or tick > now:
            span *= 2
        while (later := self.following(tick)) is not None and later <= now:
            tick = later
        return tick


class Plan(msgspec.Struct, frozen=True):
    """The stored form of a schedule."""

    schedule: Schedule
    after: int
    """Every tick up to this has run or been passed over."""
    job: int | None = None
    tick: int = 0
    """The tick that `job` is for."""
    unbroken_since: int = 0
    """No tick has been passed over since this time."""
    rewound_from: tuple[int, ...] = ()
    """How far the schedule had come each time that the clock went back. Kept until then."""

    @property
    def reached(self) -> int:
        return max(self.after, self.tick)

    def with_job(self, job: int, tick: int) -> "Plan":
        is_next = self.schedule.following(self.after) == tick
        since = self.unbroken_since if is_next else tick
        rewound_from = tuple(mark for mark in self.rewound_from if mark > tick)
        return Plan(self.schedule, self.after, job, tick, since, rewound_from)

    def corrected(self, now: int) -> "Plan | None":
        """The plan to follow instead, if the clock has been wrong. It has no job."""
        ahead = tuple(mark for mark in self.rewound_from if mark > now)
        if passed := [mark for mark in self.rewound_from if mark <= now]:
            # The clock has leapt to where it was, so the ticks in between have had their run.
            after = max(self.reached, *passed)
            return Plan(self.schedule, after, unbroken_since=after, rewound_from=ahead)
        back = self.reached - now
        if back > LARGE_STEP or (back > SMALL_STEP and now < self.unbroken_since):
            rewound_from = (*ahead[-MAX_REWINDS + 1 :], self.reached)
            return Plan(self.schedule, now, unbroken_since=now, rewound_from=rewound_from)
        return None


def check_schedule(cron: object, tz: object, missed: object, now: int) -> Schedule:
    if not isinstance(cron, str):
        raise InvalidJob(f'cron must be text such as "0 3 * * *" or "@daily", not {shown(cron)}')
    if missed not in get_args(Missed):
        raise InvalidJob(f'missed must be "latest", "all" or "skip", not {shown(missed)}')
    name = "UTC" if tz is UTC else getattr(tz, "key", tz)
    try:
        ZoneInfo(name)  # type: ignore[arg-type]
    except (KeyError, ValueError, TypeError, OSError):
        raise InvalidJob(f'tz must be a zone such as "Europe/Helsinki", not {shown(tz)}') from None
    text = " ".join(cron.split())
    if text.startswith("@") and text.lower() not in _NICKNAMES:
        raise InvalidJob(f"cron {shown(cron)} is none of {', '.join(_NICKNAMES)}")
    schedule = msgspec.convert(
        {"cron": _NICKNAMES.get(text.lower(), text), "tz": name, "missed": missed}, Schedule
    )
    try:
        if schedule.following(now) is None:
            raise InvalidJob(f"cron {shown(cron)} has no tick to come")
    except CronSimError as error:
        raise InvalidJob(f"cron {shown(cron)} cannot be read: {str(error).lower()}") from None
    return schedule
