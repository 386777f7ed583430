"""Whether holds stayed in force, and stopped what they cover."""

from bisect import bisect

from soak.checker.facts import CLAIM_AHEAD, CLOCK_SLACK, Facts, Findings, over_at


def holds_stop_claims(facts: Facts) -> Findings:
    claims = sorted(
        (begin["claimed"], job.task, job.name) for job in facts.jobs for begin in job.begins
    )
    for hold in facts.of["holding"]:
        task = hold["task"]
        if facts.losses.may_touch(hold):
            continue
        if hold["is_kept"]:
            first = bisect(claims, (hold["placed"] + CLAIM_AHEAD + CLOCK_SLACK,))
            for _, of, name in claims[first : bisect(claims, (hold["until"],))]:
                if task in (None, of):
                    yield "hold-lied", f"{name} was claimed under a hold on {task or 'everything'}"
        elif not any(
            release["task"] == task
            and release["began"] < hold["at"]
            # An earlier copy of a repeated request may arrive after a failover lost its receipt.
            and (over_at(release) > hold["began"] or release.get("is_repeat"))
            for release in facts.of["release"]
        ):
            yield "hold-lost", f"the hold on {task or 'everything'} ended with no release"
