"""The order of overdue jobs, and of lanes."""

import math
from collections import defaultdict
from itertools import pairwise

from soak.checker.facts import CLAIM_AHEAD, Facts, Findings, Job, over_at


def oldest_first(facts: Facts) -> Findings:
    backlog = [job for job in facts.jobs if job.task == "backlog" and job.begins]
    backlog.sort(key=lambda job: job.begins[0]["at"])
    for first, second in pairwise(backlog):
        if first.earliest > second.earliest:
            yield "not-oldest-first", f"{first.name} started before the older {second.name}"


def lanes(facts: Facts) -> Findings:
    """Only runs whose results were kept must take turns: a frozen worker's may overlap them."""
    for lane, runs in _completed_runs(facts).items():
        for (_, ended, first), (began, _, second) in pairwise(runs):
            if began < ended:
                yield "lane-overlap", f"{first.name} and {second.name} ran together in {lane}"
        latest, ahead = (-math.inf, 0), ""
        for *_, job in runs:
            place = (job.rows[0]["due"], job.rows[0]["id"])
            # A job that came after the other could be claimed may rightly follow it.
            if place < latest and over_at(job.enqueue) < latest[0] - CLAIM_AHEAD:
                yield "lane-order", f"{ahead} ran before {job.name} in {lane}, and was due after it"
            if place > latest:
                latest, ahead = place, job.name


def lanes_keep_the_order_of_adding(facts: Facts) -> Findings:
    """Where no job has a delay. The stored times cannot show it, since a release shifts them."""
    timed = {job.enqueue["lane"] for job in facts.jobs if job.enqueue["delay"]}
    for lane, runs in _completed_runs(facts).items():
        for (*_, first), (*_, second) in pairwise(runs):
            if lane not in timed and over_at(second.enqueue) < first.enqueue["began"]:
                yield "lane-jumped", f"{first.name} ran before the earlier {second.name} in {lane}"


def _completed_runs(facts: Facts) -> dict[str, list[tuple[float, float, Job]]]:
    """For each lane, in order: when each run whose result was kept began and ended."""
    found: defaultdict[str, list[tuple[float, float, Job]]] = defaultdict(list)
    for job in facts.jobs:
        if job.enqueue["lane"] and (winner := job.winner()):
            found[job.enqueue["lane"]].append((*winner, job))
    return {lane: sorted(runs, key=lambda run: run[0]) for lane, runs in found.items()}
