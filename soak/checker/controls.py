"""Whether cancel, pause and reschedule told the truth."""

import math

from soak.checker.facts import CLAIM_AHEAD, CLOCK_SLACK, Facts, Findings, Job, over_at
from soak.history import Event


def successes_hold(facts: Facts) -> Findings:
    def began_between(job: Job, call: Event, until: float) -> bool:
        return any(facts.began_after(b, call["at"]) and b["at"] < until for b in job.begins)

    for job in facts.jobs:
        if len(cancels := job.certain("cancel")) > 1:
            yield "cancelled-twice", f"{len(cancels)} callers were told they cancelled {job.name}"
        if cancels and (job.state != "cancelled" or began_between(job, cancels[0], math.inf)):
            yield "cancel-lied", f"{job.name} went on after its cancel, and is {job.state}"
        for call in job.certain("pause"):
            if began_between(job, call, _undone_from(job, call, "resume")):
                yield "pause-lied", f"{job.name} began while it was paused"
        for call in job.certain("reschedule"):
            due = call["began"] + call["delay"] - CLOCK_SLACK
            if began_between(job, call, min(due, _undone_from(job, call, "reschedule"))):
                yield "reschedule-lied", f"{job.name} began before its new time"


def refusals_are_true(facts: Facts) -> Findings:
    for job in facts.jobs:
        for call in job.controls:
            left = job.earliest - call["at"]
            if call["outcome"] == "too_late" and left > CLAIM_AHEAD + CLOCK_SLACK:
                yield "not-too-late", f"{job.name} refused a {call['verb']} {left:.3f} s ahead"
            is_wrong = call["outcome"] == "wrong_state" and call["verb"] != "resume"
            excuses = job.possible("cancel") + job.possible("pause") * (call["verb"] == "pause")
            if is_wrong and not any(other["began"] < call["at"] for other in excuses):
                yield "not-wrong-state", f"{job.name} refused a {call['verb']} for no reason"


def _undone_from(job: Job, call: Event, verb: str) -> float:
    """The first moment at which another call may have undone this one."""
    others = [each for each in job.possible(verb) if each is not call]
    return min((o["began"] for o in others if over_at(o) > call["began"]), default=math.inf)
