"""What must stay within bounds: memory, a log, trouble, a worker's reach and a stranger's."""

import math

from soak.checker.facts import Facts, Findings

MAX_GROWTH = 0.5
"""As a share of the bytes that were added. Caches fill, but they do not keep pace."""

MAX_LATE = 3.0
"""Seconds, for a job that is due behind 30 s or more of other queues' work."""

MAX_LOG = 128 << 20
"""Bytes in SQLite's write-ahead log. It must grow for as long as a reader is frozen."""

_DOOMED = ("crash", "dead", "forbidden", "flop", "tick-failing")


def memory_is_flat(facts: Facts) -> Findings:
    for sample in facts.of["memory"]:
        if (grown := sample["after"] - sample["before"]) > MAX_GROWTH * sample["load"]:
            yield "memory", f"{sample['of']} grew by {grown:,} bytes for {sample['load']:,}"


def the_log_is_bounded(facts: Facts) -> Findings:
    if (size := max((each["size"] for each in facts.of["log"]), default=0)) > MAX_LOG:
        yield "long-log", f"the write-ahead log grew to {size:,} bytes"


def trouble_is_contained(facts: Facts) -> Findings:
    bystanders = {name for event in facts.of["bystanders"] for name in event["names"]}
    for job in facts.jobs:
        if job.name in bystanders:
            first = min((start["at"] for start in job.starts), default=math.inf)
            if (late := first - max(job.earliest, job.enqueue["at"])) > MAX_LATE:
                yield "delayed", f"{job.name} started {late:.1f} s late, behind other queues"
        if job.state == "failed" and job.task not in (*_DOOMED, "orphan"):
            yield "neighbour-failed", f"{job.name} failed: {job.rows[0]['error']}"
    for error in (error for event in facts.of["crowd"] for error in event["errors"]):
        yield "pool-starved", f"with the pooler's connections all in use, an enqueue gave {error}"


def unserved_jobs_wait(facts: Facts) -> Findings:
    orphans = [job for job in facts.jobs if job.task == "orphan" and job.rows]
    for job in orphans:
        if job.state != "scheduled" or job.rows[0]["attempt"]:
            yield "consumed", f"{job.name} is {job.state}, on attempt {job.rows[0]['attempt']}"
    if orphans and not any("task orphan" in each["warnings"] for each in facts.of["listing"]):
        yield "not-shown", "the list of jobs does not name the unserved task"


def closed_by_default(facts: Facts) -> Findings:
    for event in facts.of["intrusion"]:
        if event["status"] not in (401, 403, "unsent", "lost"):
            yield "let-in", f"{event['node']} answered {event['status']} to {event['headers']}"
    for event in facts.of["trespass"]:
        yield "private-address", f"{event['name']} reached an address that nobody allowed"
    for event in facts.of["delivery"]:
        if not event["is_signed"]:
            yield "unsigned", f"{event['name']} came with no valid signature"
    for event in facts.of["exposure"]:
        yield "exposed", event["what"]
