"""Small made-up histories: each breach beside its nearest innocent twin."""

import subprocess
import sys

import pytest

from soak import checker, history
from tests.support.site import ROOT


def event(kind, at=0, **fields):
    return {"kind": kind, "at": at, **fields}


def add(name="a", task="timer", outcome="ok", delay=10, lane=None, at=0.1, **more):
    call = {"task": task, "outcome": outcome, "delay": delay, "lane": lane, "id": ord(name)}
    return event("enqueue", at, name=name, began=0, **call, **more)


def begin(at, token="r", name="a", pid=1, due=0):
    return event("begin", at, name=name, run=token, pid=pid, due=due)


def run(at, token="r", name="a", **more):
    return [begin(at, token, name, **more), event("end", at + 1, name=name, run=token)]


def row(state="done", result="r", name="a", attempt=0, due=10, id=None):
    fields = {"state": state, "result": result, "attempt": attempt, "due": due, "error": None}
    return event("stored", name=name, id=id or ord(name), **fields)


def control(verb, at, outcome="ok", **more):
    return event("control", at + 0.01, name="a", verb=verb, began=at, outcome=outcome, **more)


def delivery(at=10, message="m", is_signed=True, is_taken=True):
    fields = {"message": message, "is_signed": is_signed, "is_taken": is_taken}
    return event("delivery", at, name="a", due=10, **fields)


def hits(views, *outcomes):
    sent = [event("hit", page="/", outcome=outcome) for outcome in outcomes]
    return [*sent, event("views", pages={"/": views})]


def wrote(*tokens):
    return [event("ledger", name="a", run=token) for token in tokens]


def pair(a_runs, b_runs, task="timer", lane=None, **first):
    """`a` is due at 10, and `b` at 11."""
    jobs = [add("a", task, lane=lane, **first), add("b", task, lane=lane, delay=11)]
    return [*jobs, *run(a_runs), *run(b_runs, name="b"), row(), row(name="b", due=11)]


def thaw(began, at, pid=1):
    return event("thaw", at, began=began, pids=[pid])


def intrusion(status):
    return event("intrusion", node="node1", headers={}, status=status)


def memory(after):
    return event("memory", of="a worker", before=100, after=after, load=100)


DONE = [add(), *run(10), row()]
CANCELLED = [add(), control("cancel", 11), row("cancelled")]
PAUSED = [add(), control("pause", 1), *run(12), row()]
MOVED = [add(), control("reschedule", 1, delay=20), *run(12), row()]
DEPOSIT = [add(task="deposit"), *run(10, "q"), *run(12), row()]
ORPHAN = [add(task="orphan"), event("listing", warnings="Unserved: task orphan")]
WATCHED = [add(), event("bystanders", names=["a"]), row()]

CASES = [
    (1, "lost", [add()], [add(outcome="unknown")]),
    (1, "lost", [*DONE, control("pause", 1, "not_found")], DONE),
    (1, "stored-twice", [*DONE, row(id=5)], DONE),
    (1, "phantom", [add(outcome="rolled_back"), *DONE[1:]], [add(outcome="unknown"), *DONE[1:]]),
    (1, "hit-lost", hits(1, "ok", "ok"), hits(1, "ok", "unknown")),
    (1, "damaged", [event("damage", what="page 3")], []),
    (1, "server-error", [add(outcome="unknown", status=500)], [add(outcome="unknown", status=503)]),
    (2, "early", [add(), *run(9.99), row()], DONE),
    (2, "early", [add(), *run(10, due=10.01), row()], DONE),
    (2, "early", [add(), delivery(9.9), row()], [add(), delivery(), row()]),
    (
        2,
        "early",
        [add(), control("reschedule", 1, "unsent", delay=1), *run(2), row()],
        [add(), control("reschedule", 1, "unknown", delay=1), *run(2), row()],
    ),
    (2, "dropped", [add(), row("scheduled")], DONE),
    (
        2,
        "dropped",
        [add(), row("cancelled")],
        [add(), control("cancel", 1, "unknown"), row("cancelled")],
    ),
    (2, "not-oldest-first", pair(22, 20, "backlog"), pair(20, 22, "backlog")),
    (2, "lane-overlap", pair(20, 20.5, lane="x"), pair(20, 21, lane="x")),
    (2, "lane-order", pair(22, 20, lane="x"), pair(22, 20, lane="x", at=10.96)),
    (2, "lane-order", pair(22, 20, lane="x"), pair(22, 20, lane="x", outcome="unknown")),
    (3, "abandoned", [add(), begin(10), row("running")], [add(), begin(10, "q"), *run(12), row()]),
    (3, "done-unrun", [add(), begin(10), row()], DONE),
    (3, "done-unrun", [add(), delivery(is_taken=False), row()], [add(), delivery(), row()]),
    (
        3,
        "webhook-id",
        [add(), delivery(), delivery(message="n"), row()],
        [add(), delivery(), delivery(), row()],
    ),
    (3, "not-once", [*DEPOSIT, *wrote("q", "r")], [*DEPOSIT, *wrote("r")]),
    (3, "not-once", DEPOSIT, [*DEPOSIT, *wrote("r")]),
    (3, "hit-twice", hits(2, "ok", "unsent"), hits(2, "ok", "unknown")),
    (4, "cancelled-twice", [*CANCELLED, control("cancel", 11)], CANCELLED),
    (4, "cancel-lied", [*CANCELLED, begin(12)], [*CANCELLED, begin(10.5)]),
    (4, "cancel-lied", [*DONE, control("cancel", 1)], [*DONE, control("cancel", 1, "unknown")]),
    (
        4,
        "cancel-lied",
        [*CANCELLED, begin(12), thaw(10, 11.9, pid=2), thaw(11.5, 11.9)],
        [*CANCELLED, begin(12), thaw(10, 11.9)],
    ),
    (4, "pause-lied", [*PAUSED, control("resume", 13)], [*PAUSED, control("resume", 2)]),
    (4, "pause-lied", [*PAUSED, control("resume", 0)], [*PAUSED, control("resume", 0, "unknown")]),
    (4, "reschedule-lied", MOVED, [*MOVED, control("reschedule", 0.5, "unknown", delay=11)]),
    (
        4,
        "not-too-late",
        [*DONE, control("cancel", 9.9, "too_late")],
        [*DONE, control("cancel", 9.95, "too_late")],
    ),
    (
        4,
        "not-wrong-state",
        [*DONE, control("cancel", 11, "wrong_state")],
        [*CANCELLED, control("cancel", 11, "wrong_state")],
    ),
    (5, "stale", [*DONE, *run(12, "s", pid=2)], [add(), *run(10), *run(12, "s"), row(result="s")]),
    (5, "stale", [*DONE, *run(12, "s", pid=2)], [*DONE, *run(12, "s", pid=2), thaw(9, 12, 2)]),
    (6, "memory", [memory(200)], [memory(110)]),
    (7, "delayed", [*WATCHED, *run(15)], [*WATCHED, *run(10.5)]),
    (
        7,
        "neighbour-failed",
        [add(), begin(10), row("failed")],
        [add(task="crash"), begin(10), row("failed")],
    ),
    (8, "consumed", [*ORPHAN, row("failed")], [*ORPHAN, row("scheduled")]),
    (8, "consumed", [*ORPHAN, row("scheduled", attempt=1)], [*ORPHAN, row("scheduled")]),
    (8, "not-shown", [ORPHAN[0], row("scheduled")], [*ORPHAN, row("scheduled")]),
    (9, "let-in", [intrusion(200)], [intrusion(401), intrusion(403), intrusion("lost")]),
    (9, "private-address", [event("trespass", name="a")], []),
    (9, "unsigned", [add(), delivery(is_signed=False), row()], [add(), delivery(), row()]),
    (9, "exposed", [event("exposure", what="mode 644")], []),
]


def broken(events):
    return {(each.promise, each.rule) for each in checker.check([*events, event("audited")])}


@pytest.mark.parametrize(("promise", "rule", "guilty", "innocent"), CASES)
def test_a_breach_is_named_and_its_innocent_twin_passes(promise, rule, guilty, innocent):
    assert broken(guilty) == {(promise, rule)}
    assert broken(innocent) == set()


def test_a_history_that_was_cut_short_does_not_pass():
    assert [each.rule for each in checker.check(DONE)] == ["unaudited"]


def test_a_torn_line_spoils_no_other(tmp_path):
    book = history.History(path := tmp_path / "history")
    book.note("first")
    with path.open("a") as file:
        file.write('\n{"kind": "to')
    book.note("second")
    book.close()
    assert [each["kind"] for each in history.read(path)] == ["first", "second"]


def test_the_checker_imports_nothing_of_the_engine():
    code = "import sys, soak.checker; sys.exit('betimes' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
