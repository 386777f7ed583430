"""What the store holds at the end, against what callers were told."""

from collections import Counter
from itertools import chain

from soak.checker.facts import Facts, Findings, may_have_acted

_CALLS = ("enqueue", "control", "bulk", "hold", "release", "hit")


def accepted_means_stored(facts: Facts) -> Findings:
    for job in facts.jobs:
        call, ids = job.enqueue, [row["id"] for row in job.rows]
        if call["outcome"] == "ok" and call["id"] not in ids and not job.possible("delete"):
            yield "lost", f"{job.name} was accepted as job {call['id']}, but is stored as {ids}"
        if len(ids) > 1:
            yield "stored-twice", f"{job.name} was one request, but is stored as {ids}"
        if not may_have_acted(call) and (ids or job.starts):
            yield "phantom", f"{job.name} exists, though its enqueue was {call['outcome']}"
        is_missed = any(control["outcome"] == "not_found" for control in job.controls)
        if is_missed and call["outcome"] == "ok":
            yield "lost", f"{job.name} was accepted, and then a control did not find it"
    for call in chain(*(facts.of[kind] for kind in _CALLS)):
        if call.get("status") == 500:
            yield "server-error", f"a request was neither stored nor refused in order: {call}"


def the_file_is_whole(facts: Facts) -> Findings:
    for event in facts.of["damage"]:
        yield "damaged", event["what"]


def the_application_keeps_its_rows(facts: Facts) -> Findings:
    for notes in facts.of["notes"]:
        written = {each["row"] for each in facts.of["written"] if each["at"] < notes["began"]}
        for row in written.difference(notes["rows"]):
            yield "row-lost", f"the application committed its row {row}, which is gone"
    for job in facts.jobs:
        is_joint = job.enqueue.get("via", "").endswith(("commit", "rollback"))
        if is_joint and len(job.orders) != len(job.rows):
            found = f"{len(job.orders)} rows and {len(job.rows)} jobs"
            yield "not-together", f"the transaction of {job.name} left {found}"


def hits_are_stored(facts: Facts) -> Findings:
    views = _views(facts)
    for page, count in Counter(h["page"] for h in facts.of["hit"] if h["outcome"] == "ok").items():
        if views[page] < count:
            yield "hit-lost", f"{page} had {count} hits acknowledged, and has {views[page]} views"


def exactly_once(facts: Facts) -> Findings:
    for job in facts.jobs:
        if job.task == "deposit":
            written = [row["run"] for row in job.ledger]
            if written != ([job.rows[0]["result"]] if job.state == "done" else []):
                yield "not-once", f"{job.name} is {job.state}, and has the writes of runs {written}"
    sent = Counter(hit["page"] for hit in facts.of["hit"] if may_have_acted(hit))
    for page, count in _views(facts).items():
        if count > sent[page]:
            yield "hit-twice", f"{page} had at most {sent[page]} hits, and has {count} views"


def _views(facts: Facts) -> Counter[str]:
    return Counter({page: n for report in facts.of["views"] for page, n in report["pages"].items()})
