"""When jobs ran, whether they did, and which run's outcome was kept."""

from soak.checker.facts import CLOCK_SLACK, Facts, Findings

_FINISHED = ("done", "failed", "cancelled")


def never_early(facts: Facts) -> Findings:
    for job in facts.jobs:
        for start in job.starts:
            if (by := max(job.earliest, start["due"]) - start["at"]) > CLOCK_SLACK:
                yield "early", f"{job.name} started {by * 1000:.1f} ms early"


def never_dropped(facts: Facts) -> Findings:
    for job in facts.jobs:
        if job.state == "cancelled" and not job.possible("cancel"):
            yield "dropped", f"{job.name} is cancelled, which nobody brought about"
        if job.rows and job.state not in _FINISHED and not job.starts and job.task != "orphan":
            yield "dropped", f"{job.name} never ran, and is {job.state}"


def at_least_once(facts: Facts) -> Findings:
    for job in facts.jobs:
        if job.rows and job.state not in _FINISHED and job.starts:
            yield "abandoned", f"{job.name} began, and is still {job.state}"
        has_run = job.winner() or any(delivery["is_taken"] for delivery in job.deliveries)
        if job.state == "done" and not has_run:
            yield "done-unrun", f"{job.name} is done, but not by any run that reached its end"
        if len({delivery["message"] for delivery in job.deliveries}) > 1:
            yield "webhook-id", f"{job.name} was delivered under several ids"


def last_claim_stands(facts: Facts) -> Findings:
    """A later run means that the claim of an earlier one was void."""
    for job in facts.jobs:
        if winner := job.winner():
            for begin in job.begins:
                if facts.began_after(begin, winner[0]):
                    yield "stale", f"{job.name} has the result of a run before {begin['run']}"
