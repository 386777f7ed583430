"""Small made-up histories: each breach beside its nearest innocent twin."""

import os
import subprocess
import sys

import pytest

from soak import checker, history
from tests.support.site import ROOT


def event(kind, at=0, **fields):
    return {"kind": kind, "at": at, **fields}


def add(name="a", task="timer", outcome="ok", delay=10, lane=None, at=0.1, began=0, **more):
    call = {"task": task, "outcome": outcome, "delay": delay, "lane": lane, "id": ord(name)}
    return event("enqueue", at, name=name, began=began, **call, **more)


def begin(at, token="r", name="a", pid=1, due=0, claimed=None):
    return event("begin", at, name=name, run=token, pid=pid, due=due, claimed=claimed or at)


def run(at, token="r", name="a", **more):
    return [begin(at, token, name, **more), event("end", at + 1, name=name, run=token)]


def row(state="done", result="r", name="a", attempt=0, due=10, id=None, stumbles=False):
    fields = {"state": state, "result": result, "attempt": attempt, "due": due, "error": None}
    fields |= {"stumbles": stumbles, "failures": None}
    return event("stored", name=name, id=id or ord(name[0]), **fields)


def control(verb, at, outcome="ok", **more):
    return event("control", at + 0.01, name="a", verb=verb, began=at, outcome=outcome, **more)


def delivery(at=10, message="m", is_signed=True, is_taken=True, name="a"):
    fields = {"message": message, "is_signed": is_signed, "is_taken": is_taken}
    return event("delivery", at, name=name, due=10, **fields)


def hits(views, *outcomes):
    sent = [event("hit", 1.1, began=1, page="/", outcome=outcome) for outcome in outcomes]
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


def failover(began, down, changed="", gone=""):
    """Each letter is a job's name."""
    lost = {"changed": [*changed, *gone], "gone": [*gone]}
    return event("failover", down + 2, began=began, down=down, **lost)


def keyed(name, mode, began, outcome="ok", delay=10, **more):
    call = {"began": began, "at": began + 0.1, "key": "k", "if_exists": mode}
    return add(name, "keyed", outcome, delay, **call, **more)


def rival(mode, began):
    """A second job with the key of `HOLDER`. It is stored, and runs."""
    return [keyed("b", mode, began), *run(30, name="b"), row(name="b")]


def bulk(verb, at, count, names="ab", **more):
    call = {"verb": verb, "count": count, "names": [*names], "outcome": "ok"}
    return event("bulk", at + 0.01, began=at, **call, **more)


def resumed(due, attempt=0):
    """Paused from 11 to 13, when it was overdue since 10."""
    answers = [("pause", 11, 10), ("resume", 13, due)]
    calls = [control(verb, at, due=due, attempt=attempt) for verb, at, due in answers]
    return [add(), *calls, *run(14), row()]


def holding(placed, until, task="timer", is_kept=True):
    span = {"began": placed - 0.1, "placed": placed, "until": until}
    return event("holding", until + 0.1, task=task, is_kept=is_kept, **span)


def release(at, outcome="ok"):
    return event("release", at + 0.01, began=at, task="timer", outcome=outcome)


def tick(task, due, at=None, state="done"):
    name = f"tick-{task}@{due}"
    return [*run(at or due, name=name, due=due), row(state, name=name, due=due)]


def calm(*tasks):
    """The faults end at 20, and then these schedules tick."""
    return [event("calm", since=20), *(begin(24, name=f"tick-{each}@24", due=24) for each in tasks)]


def paced(*starts):
    jobs = zip("abc", starts, strict=True)
    return [e for n, at in jobs for e in (add(n, "paced"), *run(at, name=n), row(name=n))]


def notes(began, *rows):
    return [event("written", 5, row="n"), event("notes", began=began, rows=rows)]


def fault(name, began, at):
    return event("fault", at, fault=name, began=began)


DONE = [add(), *run(10), row()]
CANCELLED = [add(), control("cancel", 11), row("cancelled")]
PAUSED = [add(), control("pause", 1), *run(12), row()]
MOVED = [add(), control("reschedule", 1, delay=20), *run(12), row()]
DEPOSIT = [add(task="deposit"), *run(10, "q"), *run(12), row()]
ORPHAN = [add(task="orphan"), event("listing", warnings="Unserved: task orphan")]
WATCHED = [add(), event("bystanders", names=["a"]), row()]
B_DONE = [add("b"), *run(10, name="b"), row(name="b")]
B_CANCELLED = [add("b"), row("cancelled", name="b")]
HOLDER = [keyed("a", None, 0), *run(10), row()]
REPLACED = [keyed("a", None, 0), row("cancelled")]
ORDERED = [add(via="own-commit"), *DONE[1:]]
HOOKS = [add(), add("b"), delivery(), row(), row(name="b")]
RETRIED = [add(task="deposit"), begin(10, "q"), *run(12), *wrote("r")]
FLOPPED = [add(task="flop"), begin(10), row("failed")]
SHIFTED = [add(lane="x", delay=0), *run(22), row(due=21), *run(20, name="b"), row(name="b", due=11)]
TICKING = calm("latest", "all", "failing")
RERUN = [*DONE, *run(12, "s", pid=2)]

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

SHARED_FILE = [
    (6, "long-log", [event("log", size=200 << 20)], [event("log", size=60 << 20)]),
    (1, "row-lost", notes(6), notes(6, "n")),
    (1, "row-lost", notes(6), notes(4)),
    (1, "not-together", ORDERED, [*ORDERED, event("order", name="a")]),
    (
        1,
        "not-together",
        [add(via="own-rollback", outcome="rolled_back"), event("order", name="a")],
        [add(via="own-rollback", outcome="rolled_back")],
    ),
]

CONNECTIONS = [
    (
        7,
        "attempt-spent",
        [*RETRIED, *[begin(11, "q")] * 8, row(attempt=2)],
        [*RETRIED, *[begin(11, "q")] * 10, row(attempt=2)],
    ),
    (7, "pool-starved", [event("crowd", errors=["StoreBusy"])], [event("crowd", errors=[])]),
    (7, "attempt-spent", [*RETRIED, row(attempt=2)], [*RETRIED, row(attempt=1)]),
    (
        7,
        "attempt-spent",
        [*RETRIED, row(attempt=3, stumbles=True)],
        [*RETRIED, row(attempt=2, stumbles=True)],
    ),
    (
        7,
        "attempt-spent",
        [*RETRIED, row(attempt=2), fault("fill the volume", 8, 9), fault("lock the store", 9, 11)],
        [*RETRIED, row(attempt=2), fault("fill the volume", 9, 11)],
    ),
]

KEYS = [
    (4, "two-holders", [*HOLDER, *rival("error", 1)], [*HOLDER, *rival("error", 9.9)]),
    (4, "two-holders", [*HOLDER, *rival("keep", 1)], [*REPLACED, *rival("replace", 1)]),
    (4, "once-twice", [*HOLDER, *rival("once", 15)], [*HOLDER, *rival("keep", 15)]),
    (
        4,
        "key-refused",
        [keyed("b", "error", 1, "key_held")],
        [*HOLDER, keyed("b", "error", 1, "key_held")],
    ),
    (
        4,
        "key-refused",
        [*HOLDER, keyed("b", "keep", 12, "kept")],
        [*HOLDER, keyed("b", "once", 12, "kept")],
    ),
    (
        4,
        "key-refused",
        [*HOLDER, keyed("b", "replace", 1, "kept")],
        [*HOLDER, keyed("b", "keep", 1, "kept")],
    ),
    (4, "replace-lied", [*HOLDER, *rival("replace", 1)], [*HOLDER, *rival("replace", 9.9)]),
    (
        4,
        "replace-lied",
        [*REPLACED, begin(10), *rival("replace", 11), begin(12, "s")],
        [*REPLACED, begin(10), *rival("replace", 11), begin(12, "s", claimed=11)],
    ),
    (
        2,
        "dropped",
        [*REPLACED, keyed("b", "replace", 1, "unknown")],
        [*REPLACED, *rival("replace", 1)],
    ),
]

CRON_AND_RATES = [
    (2, "cron-silent", calm("latest", "all"), TICKING),
    (2, "off-schedule", tick("all", 10), tick("all", 9)),
    (2, "early", tick("all", 9, at=8.9), tick("all", 9)),
    (
        2,
        "tick-vanished",
        tick("all", 9)[:2],
        [*tick("all", 9)[:2], failover(8, 10, gone=["tick-all@9"])],
    ),
    (
        2,
        "tick-missed",
        [*TICKING, *tick("all", 12), *tick("all", 18)],
        [*TICKING, *tick("all", 15), *tick("all", 18), *tick("latest", 12)],
    ),
    (1, "stored-twice", [*tick("all", 9), row(name="tick-all@9", id=5)], tick("all", 9)),
    (
        2,
        "lane-overlap",
        [*tick("latest", 9, at=9.5), *tick("latest", 10)],
        [*tick("latest", 9), *tick("latest", 10)],
    ),
    (
        3,
        "abandoned",
        [*TICKING, *tick("latest", 9, state="running")],
        [*TICKING, *tick("latest", 21, state="running")],
    ),
    (7, "neighbour-failed", tick("latest", 8, state="failed"), tick("failing", 8, state="failed")),
    (2, "too-fast", paced(10, 10.05, 10.08), paced(10, 10.05, 10.1)),
    (2, "too-fast", paced(10, 10, 10), paced(10.1, 10.1, 10.1)),
]

HOLDS = [
    (4, "hold-lied", [*DONE, holding(9, 11)], [*DONE, holding(9.96, 11)]),
    (4, "hold-lied", [*DONE, holding(9, 11, None)], [*DONE, holding(9, 11, "held")]),
    (4, "hold-lied", [*DONE, holding(9, 11)], [*DONE, holding(8, 9.9)]),
    (
        4,
        "hold-lost",
        [release(1), holding(9, 11, is_kept=False), release(12)],
        [release(1, "unknown"), holding(9, 11, is_kept=False)],
    ),
    (
        2,
        "lane-jumped",
        [*SHIFTED, add("b", lane="x", began=1, at=1.1, delay=0)],
        [*SHIFTED, add("b", lane="x", began=0.05, at=1.1, delay=0)],
    ),
    (4, "resume-moved", resumed(13), resumed(12)),
    (4, "resume-moved", resumed(10), resumed(10, attempt=1)),
]

BULK = [
    (
        4,
        "bulk-miscounted",
        [*DONE, *B_CANCELLED, bulk("cancel", 9.99, 0)],
        [*DONE, *B_CANCELLED, bulk("cancel", 9.99, 1)],
    ),
    (
        4,
        "bulk-miscounted",
        [*DONE, *B_DONE, bulk("pause", 1, 1)],
        [*DONE, *B_DONE, bulk("pause", 9.99, 1)],
    ),
    (
        4,
        "pause-lied",
        [*DONE, *B_DONE, bulk("pause", 1, 2)],
        [*DONE, *B_DONE, bulk("pause", 1, 2), bulk("resume", 2, 2)],
    ),
    (
        2,
        "dropped",
        [*DONE, *B_CANCELLED, bulk("cancel", 11, 0, "a")],
        [*B_CANCELLED, bulk("cancel", 1, 1, "b")],
    ),
    (
        4,
        "delete-lied",
        [add(), bulk("delete", 1, 1, "a"), begin(10)],
        [add(), bulk("delete", 1, 1, "a")],
    ),
    (
        4,
        "retry-lied",
        [*FLOPPED, bulk("retry", 11, 1, "a")],
        [*FLOPPED, bulk("retry", 11, 1, "a"), begin(12)],
    ),
]

# Each twin is excused only because the failover lost that very change.
FAILOVERS = [
    (1, "lost", [add(), failover(0, 1, gone="b")], [add(), failover(0, 1, gone="a")]),
    (1, "lost", [add(), failover(0, 1, changed="a")], [add(), failover(0, 1, gone="a")]),
    (1, "lost", [add(), failover(0.2, 1, gone="a")], [add(), failover(0.05, 1, gone="a")]),
    (
        1,
        "lost",
        [add(began=3, at=4), failover(0, 1, gone="a")],
        [add(at=4), failover(0, 1, gone="a")],
    ),
    (1, "hit-lost", [*hits(0, "ok"), failover(2, 3)], [*hits(0, "ok"), failover(0, 3)]),
    (
        4,
        "cancel-lied",
        [*DONE, control("cancel", 1), failover(0.5, 2, changed="b")],
        [*DONE, control("cancel", 1), failover(0.5, 2, changed="a")],
    ),
    (
        4,
        "cancel-lied",
        [*DONE, control("cancel", 1), failover(1.5, 2, changed="a")],
        [*DONE, control("cancel", 1), failover(0.5, 2, changed="a")],
    ),
    (5, "stale", [*RERUN, failover(11, 13, changed="b")], [*RERUN, failover(11, 13, changed="a")]),
    (5, "stale", [*RERUN, failover(8, 9, changed="a")], [*RERUN, failover(11, 13, changed="a")]),
    (
        3,
        "abandoned",
        [add(), *run(10), failover(10.5, 12, changed="a"), row("running")],
        [add(), *run(10, "q"), failover(10.5, 12, changed="a"), *run(15), row()],
    ),
    (
        3,
        "webhook-id-reused",
        [*HOOKS, delivery(name="b"), failover(9, 11, gone="a")],
        [*HOOKS, delivery(name="b", message="n")],
    ),
    (
        3,
        "webhook-id",
        [add(), delivery(), delivery(message="n"), row(), failover(9, 11, changed="a")],
        [add(), delivery(), delivery(message="n"), row(), failover(9, 11, gone="a")],
    ),
]

CASES += [*SHARED_FILE, *CONNECTIONS, *KEYS, *CRON_AND_RATES, *HOLDS, *BULK, *FAILOVERS]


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


def test_every_mutant_still_finds_what_it_patches():
    code = "from soak import mutants\nfor apply in mutants.ALL.values(): apply()"
    env = os.environ | {"BETIMES_DB": ":memory:"}
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=env).returncode == 0
