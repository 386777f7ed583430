"""Whether each `if_exists` did what it says."""

from itertools import permutations

from soak.checker.facts import (
    CLAIM_AHEAD,
    CLOCK_SLACK,
    Facts,
    Findings,
    Job,
    may_have_acted,
    over_at,
)


def keys_have_one_holder(facts: Facts) -> Findings:
    for key, jobs in facts.keyed.items():
        for first, second in permutations([job for job in jobs if job.rows], 2):
            is_later = over_at(first.enqueue) < second.enqueue["began"]
            if _mode(second) == "once" and (is_later or _mode(first) == "once"):
                yield "once-twice", f"{second.name} was added though {first.name} had used {key}"
            added_by = max(over_at(first.enqueue), over_at(second.enqueue))
            both_wait = all(job.surely_waits_at(added_by) for job in (first, second))
            if both_wait and first.name < second.name and not _replacements(jobs):
                yield "two-holders", f"{first.name} and {second.name} both held {key}"


def refusals_have_a_holder(facts: Facts) -> Findings:
    """A job gives up its key when it is first claimed. Only `once` looks beyond that."""

    def may_hold(other: Job, job: Job) -> bool:
        call = job.enqueue
        has_begun = any(begin["at"] < call["began"] for begin in facts.standing_begins(other))
        exists = may_have_acted(other.enqueue) and other.enqueue["began"] < call["at"]
        return exists and (_mode(job) == "once" or not has_begun)

    refusal_of = {"error": "key_held", "keep": "kept", "once": "kept", "replace": None}
    for key, jobs in facts.keyed.items():
        for job in jobs:
            if (outcome := job.enqueue["outcome"]) in ("key_held", "kept") and not (
                outcome == refusal_of[_mode(job)] and any(may_hold(other, job) for other in jobs)
            ):
                yield "key-refused", f"{job.name} got {outcome} for {key} with {_mode(job)}"


def replaced_jobs_end(facts: Facts) -> Findings:
    """A run that was claimed before the replacement may go on, but no other may follow it."""
    for jobs in facts.keyed.values():
        for old, new in permutations(jobs, 2):
            call = new.enqueue
            is_sure = _mode(new) == "replace" and call["outcome"] == "ok"
            if is_sure and over_at(old.enqueue) < call["began"]:
                limit = call["at"] + CLAIM_AHEAD + CLOCK_SLACK
                if any(begin["claimed"] > limit for begin in old.begins):
                    yield "replace-lied", f"{old.name} was claimed after {new.name} replaced it"


def may_be_replaced(facts: Facts, job: Job) -> bool:
    rivals = _replacements(facts.keyed.get(job.enqueue.get("key", ""), []))
    return any(new is not job and over_at(new.enqueue) > job.enqueue["began"] for new in rivals)


def _replacements(jobs: list[Job]) -> list[Job]:
    """A replacement that was not stored has cancelled nothing."""
    return [job for job in jobs if _mode(job) == "replace" and job.rows]


def _mode(job: Job) -> str:
    return job.enqueue.get("if_exists") or "error"
