"""When jobs ran, whether they did, and which run's outcome was kept."""

from soak.checker.facts import CLOCK_SLACK, Facts, Findings
from soak.checker.keys import may_be_replaced

FREE_RETRIES = 10
"""A job that meets the store's trouble more often than this may be its cause, and pays for it."""

_FINISHED = ("done", "failed", "cancelled")


def never_early(facts: Facts) -> Findings:
    for job in facts.jobs:
        for start in job.starts:
            if (by := max(job.earliest, start["due"]) - start["at"]) > CLOCK_SLACK:
                yield "early", f"{job.name} started {by * 1000:.1f} ms early"


def never_dropped(facts: Facts) -> Findings:
    for job in facts.jobs:
        if job.state == "cancelled" and not (job.possible("cancel") or may_be_replaced(facts, job)):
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


def webhook_ids_are_unique(facts: Facts) -> Findings:
    owners: dict[str, str] = {}
    for job in facts.jobs:
        messages = {delivery["message"] for delivery in job.deliveries}
        # A repeat of its request makes a job anew, if a failover has lost the first.
        if len(messages) > 1 + len(facts.losses.that_removed(job.name)):
            yield "webhook-id", f"{job.name} was delivered under several ids"
        for message in messages:
            if (owner := owners.setdefault(message, job.name)) != job.name:
                yield "webhook-id-reused", f"{owner} and {job.name} were both sent as {message}"


def attempts_are_spent_fairly(facts: Facts) -> Findings:
    """Only a handler's own error spends one, such as a write that meets a full disk."""
    fills = [each for each in facts.of["fault"] if each["fault"] == "fill the volume"]
    for job in facts.jobs:
        is_free = job.task in ("timer", "deposit") and len(job.begins) <= FREE_RETRIES + 1
        if is_free and (winner := job.winner()):
            row, first = job.rows[0], job.begins[0]["at"]
            met_fill = any(fill["began"] < winner[1] and first < fill["at"] for fill in fills)
            if row["attempt"] > 1 + row["stumbles"] and not (met_fill and job.task == "deposit"):
                yield "attempt-spent", f"{job.name} took {row['attempt']}: {row['failures']}"


def last_claim_stands(facts: Facts) -> Findings:
    """A later run means that the claim of an earlier one was void."""
    for job in facts.jobs:
        if winner := job.winner():
            for begin in facts.standing_begins(job):
                if facts.began_after(begin, winner[0]):
                    yield "stale", f"{job.name} has the result of a run before {begin['run']}"
