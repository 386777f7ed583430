"""Whether the controls told the truth, on one job and on many."""

import math

from soak.checker.facts import CLOCK_SLACK, Facts, Findings, Job, may_have_acted, over_at
from soak.history import Event

_PAUSED_ONCE = [("pause", "ok", 0), ("resume", "ok", 0)]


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
        for call in job.certain("delete"):
            if job.rows or began_between(job, call, math.inf):
                yield "delete-lied", f"{job.name} went on after it was deleted"
        for call in job.certain("retry"):
            if not any(begin["at"] > call["began"] for begin in job.begins):
                yield "retry-lied", f"{job.name} did not run again after its retry"


def resuming_adds_only_the_pause(facts: Facts) -> Findings:
    for job in facts.jobs:
        calls = list(filter(may_have_acted, job.controls))
        # Between retries a job keeps its due time, and a bulk control does not answer with one.
        if [(c["verb"], c["outcome"], c.get("attempt")) for c in calls] == _PAUSED_ONCE:
            pause, resume = calls
            moved = resume["due"] - pause["due"]
            least, most = resume["began"] - pause["at"], resume["at"] - pause["began"]
            if not least - CLOCK_SLACK <= moved <= most + CLOCK_SLACK:
                yield "resume-moved", f"{job.name} moved {moved:.3f} s for a pause of {most:.3f} s"


def bulk_counts_are_true(facts: Facts) -> Findings:
    """Each group of jobs gets one bulk control, or a pause and then a resume."""
    for call in facts.of["bulk"]:
        jobs = [facts.named[name] for name in call["names"]]
        if call["outcome"] != "ok" or any(job.enqueue["outcome"] != "ok" for job in jobs):
            continue
        least, most = 0, len(jobs)
        if call["verb"] == "cancel":
            least = most = sum(job.state == "cancelled" for job in jobs)
        if call["verb"] == "delete":
            least = most = sum(not job.rows for job in jobs)
        if call["verb"] not in ("resume", "retry"):
            least = max(least, sum(job.surely_waits_at(call["at"]) for job in jobs))
        # An earlier copy of the request may take effect as well, if a failover lost its receipt.
        if not least <= call["count"] <= most and not call.get("is_repeat"):
            what = f"{call['verb']}_all of {call['names']} counted {call['count']}"
            yield "bulk-miscounted", f"{what}, though at least {least} and at most {most} changed"


def refusals_are_true(facts: Facts) -> Findings:
    for job in facts.jobs:
        for call in job.controls:
            left = job.earliest - call["at"]
            if call["outcome"] == "too_late" and job.surely_waits_at(call["at"]):
                yield "not-too-late", f"{job.name} refused a {call['verb']} {left:.3f} s ahead"
            is_wrong = call["outcome"] == "wrong_state" and call["verb"] != "resume"
            excuses = job.possible("cancel") + job.possible("pause") * (call["verb"] == "pause")
            if is_wrong and not any(other["began"] < call["at"] for other in excuses):
                yield "not-wrong-state", f"{job.name} refused a {call['verb']} for no reason"


def _undone_from(job: Job, call: Event, verb: str) -> float:
    """The first moment at which another call may have undone this one."""
    others = [each for each in job.possible(verb) if each is not call]
    return min((o["began"] for o in others if over_at(o) > call["began"]), default=math.inf)
