"""Cron and rates. The rules for every job apply to cron ticks as well."""

from soak.checker.facts import CLOCK_SLACK, Facts, Findings

PERIODS = {"tick-latest": 1, "tick-all": 3, "tick-failing": 2}
"""The cron tasks, and the seconds between their ticks."""

RATE = 20
"""Of the task `paced`."""

_LONGEST_BURST = 50


def cron_goes_on(facts: Facts) -> Findings:
    calm_since = facts.calm_since
    for task, period in PERIODS.items():
        ticks = {round(job.earliest): job for job in facts.jobs if job.task == task}
        for due, job in ticks.items():
            if due % period:
                yield "off-schedule", f"{job.name} is no multiple of {period} s"
            if not job.rows and facts.standing_begins(job):
                yield "tick-vanished", f"{job.name} began, and the store has no trace of it"
        if not facts.of["calm"]:
            continue
        begins = [each for each in facts.of["begin"] if each["name"].startswith(f"{task}@")]
        if not any(begin["due"] > calm_since for begin in begins):
            yield "cron-silent", f"{task} did not tick after the faults had ended"
        elif task == "tick-all" and ticks:
            for due in range(min(ticks), int(calm_since), period):
                if due not in ticks or not ticks[due].rows:
                    yield "tick-missed", f"{task} passed over {due}"


def rates_are_kept(facts: Facts) -> Findings:
    """Of the jobs due from some time on, the nth cannot start before n - 1 gaps have passed.

    A slow machine can bunch starts together, but only by making them later.
    """
    paced = sorted((job for job in facts.jobs if job.task == "paced"), key=lambda j: j.earliest)
    for position, first in enumerate(paced):
        following = paced[position : position + _LONGEST_BURST]
        starts = sorted(begin["at"] for job in following for begin in job.begins)
        for number, start in enumerate(starts):
            if (span := start - first.earliest) < number / RATE - CLOCK_SLACK:
                yield "too-fast", f"{number + 1} jobs started within {span:.3f} s of {first.name}"
                break
