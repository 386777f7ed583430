"""Every operation, in seeded random order, against a small model."""

import random
from collections import Counter
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from itertools import pairwise

import pytest

from betimes import Fail, JobNotFound, KeyHeld, Retry, WrongState, current_job, testing
from tests.support.connections import connect

START = datetime(2030, 1, 1, tzinfo=UTC)
RETRY = 7
TICK = Fraction(1, 10**6)
WAITING = ("scheduled", "paused")
APPLIES_TO = {
    "cancel": WAITING,
    "reschedule": WAITING,
    "pause": ("scheduled",),
    "resume": ("paused",),
    "retry": ("failed",),
    "delete": (*WAITING, "done", "failed", "cancelled"),
}


@dataclass
class Row:
    id: int
    task: str
    key: str | None
    lane: str | None
    priority: int
    ending: str
    due: int
    run: int
    counts_from: int
    holds_key: bool
    state: str = "scheduled"
    left: int = 0
    attempt: int = 0
    keeps_turn: bool = False


class Model:
    """Times are exact numbers of seconds."""

    def __init__(self):
        self.now, self.rows, self.holds, self.ran = 0, {}, {}, []

    def find(self, ref):
        rows = [row for row in self.rows.values() if ref in (row.id, row.key)]
        return max(rows, key=lambda r: (r.holds_key, r.state in WAITING, r.id), default=None)

    def enqueue(self, id, task, ending, delay, key, if_exists, lane, priority):
        other = key and self.find(key)
        if other and (other.holds_key or if_exists == "once"):
            if if_exists != "replace":
                return KeyHeld if if_exists == "error" else other.id
            self.control("cancel", other.id)
        for row in list(self.rows.values()) if if_exists == "replace" else ():
            if row.key == key:
                self.control("cancel", row.id)
        due = self.now + delay
        self.rows[id] = Row(id, task, key, lane, priority, ending, due, due, self.now, bool(key))
        return id

    def remaining(self, row):
        return max(self.countdown(row), 0)

    def countdown(self, row):
        return row.run - self.now if row.state == "scheduled" else row.left

    def control(self, verb, ref, shift=None, delay=None):
        if (row := self.find(ref)) is None:
            return JobNotFound
        if row.state not in APPLIES_TO[verb]:
            return WrongState
        left, was = self.countdown(row), row.run
        if verb == "delete":
            del self.rows[row.id]
        elif verb in ("cancel", "pause"):
            row.state, row.left, row.keeps_turn = (
                verb + ("led" if verb == "cancel" else "d"),
                left,
                False,
            )
            row.holds_key &= verb == "pause"
        elif verb in ("resume", "retry"):
            row.state, row.left, row.run, row.counts_from = (
                "scheduled",
                0,
                self.now + left,
                self.now,
            )
            row.due += row.run - was if verb == "resume" and not row.attempt else 0
            row.attempt *= verb == "resume"
        elif row.state == "paused":
            row.left = max(left + shift, min(left, 0)) if delay is None else delay
        elif delay is None:
            row.due = row.run = max(row.run + shift, min(row.run, self.now))
        else:
            row.due = row.run = self.now + delay
            row.counts_from = self.now
        return row.id

    def control_all(self, verb, where, **timing):
        [(field, value)] = where.items()
        chosen = [
            row.id
            for row in self.rows.values()
            if (
                (row.key or "").startswith(value)
                if field == "key_prefix"
                else getattr(row, field) == value
            )
        ]
        return sum(self.control(verb, id, **timing) == id for id in chosen)

    def release(self, task, shift):
        moved, waiting = set(), [row for row in self.rows.values() if row.state == "scheduled"]
        order = sorted((r for r in waiting if not r.keeps_turn), key=lambda r: (r.due, r.id))
        for row in self.rows.values() if shift and task in self.holds else ():
            since = min(self.holds.get(name, self.now) for name in (None, row.task))
            by = self.now - max(since, row.counts_from)
            if row.state == "scheduled" and task in (None, row.task) and by > 0:
                row.due += 0 if row.attempt else by
                row.run, row.counts_from = row.run + by, self.now
                moved.add(row.id)
        for lane in "xy":
            for ahead, row in pairwise(row for row in order if row.lane == lane):
                if (push := ahead.due + (ahead.id > row.id) * TICK - row.due) > 0:
                    row.due, row.run = row.due + push, row.run + push
                    since = min(self.holds.get(name, self.now) for name in (None, row.task))
                    row.counts_from = min(max(since, row.counts_from) + push, self.now)
                    moved.add(row.id)
        self.holds.pop(task, None)
        return len(moved)

    def startable(self):
        waiting = [row for row in self.rows.values() if row.state == "scheduled"]
        turns = {}
        for row in sorted(waiting, key=lambda row: (not row.keeps_turn, row.due, row.id)):
            turns.setdefault(row.lane, row)
        free = [row for row in waiting if row.lane is None or turns[row.lane] is row]
        return [row for row in free if None not in self.holds and row.task not in self.holds]

    def advance(self, seconds):
        until = self.now + seconds
        while rows := [row for row in self.startable() if row.run <= until]:
            first = min(row.run for row in rows)
            self.now = max(self.now, first)
            firsts = [
                min(
                    (row for row in rows if row.task == task and row.run <= self.now),
                    key=lambda row: (-row.priority, row.run, row.id),
                )
                for task in {row.task for row in rows if row.run == first}
            ]
            self.run(min(firsts, key=lambda row: row.id))
        self.now = until

    def run(self, row):
        row.attempt, row.holds_key = row.attempt + 1, False
        self.ran.append((row.id, row.attempt, self.now))
        row.keeps_turn = row.ending == "retry" and row.attempt < 3
        if row.keeps_turn:
            row.run = self.now + RETRY
        else:
            row.state = "failed" if row.ending == "fail" else "done"

    def view(self):
        return {
            row.id: (row.state, row.due, float(self.remaining(row)), row.attempt)
            for row in self.rows.values()
        }


def seconds(moment):
    return (moment - START) // timedelta(microseconds=1) * TICK


def outcome(call, *args, **kwargs):
    try:
        result = call(*args, **kwargs)
    except (KeyHeld, JobNotFound, WrongState) as error:
        return WrongState if isinstance(error, WrongState) else type(error)
    return getattr(result, "id", result)


@pytest.mark.parametrize("seed", range(3))
def test_any_sequence_of_operations_does_what_the_model_does(either, db, seed, monkeypatch):
    monkeypatch.setattr("betimes.store.bulk_update.BATCH", 3)
    app, model, ran, chance, used = either, Model(), [], random.Random(seed), Counter()
    pick = chance.choice

    def handler(ending: str):
        job = current_job()
        ran.append((job.id, job.attempt, seconds(app.now())))
        if ending == "fail":
            raise Fail
        if ending == "retry" and job.attempt < 3:
            raise Retry(delay=RETRY)

    app.task(name="plain")(handler), app.task(name="paid", transactional=True)(handler)
    keys = ["a1", "a2", "b1"]

    def enqueue(**here):
        task, ending, key = (
            pick(list(app.tasks)),
            pick(["ok", "ok", "retry", "fail"]),
            pick([*keys, None]),
        )
        options = {"key": key, "lane": pick(["x", "y", None]), "priority": pick([1, 5, 9])}
        options["if_exists"] = (
            pick(["error", "keep", "replace", "replace", "once"]) if key else "error"
        )
        delay = chance.randint(-10, 25)
        call = app.tasks[task].using(at=app.now() + timedelta(seconds=delay), **options, **here)
        id = outcome(call.enqueue, ending)
        assert id == model.enqueue(id, task, ending, delay, **options)

    def control(**here):
        verb = pick([*APPLIES_TO, "pause", "resume", "reschedule"])
        timing = pick([{"shift": chance.randint(-20, 20)}, {"delay": chance.randint(0, 20)}])
        timing = timing if verb == "reschedule" else {}
        if chance.random() < 0.7:
            ref = pick([*keys, *list(model.rows)[-8:], 10**6])
            got, expected = (
                outcome(getattr(app.jobs, verb), ref, **timing, **here),
                model.control(verb, ref, **timing),
            )
        else:
            where = pick(
                [
                    {"task": "paid"},
                    {"lane": "x"},
                    {"key_prefix": "a"},
                    {"state": pick(APPLIES_TO[verb])},
                ]
            )
            got = getattr(app.jobs, f"{verb}_all")(**where, **timing, **here)
            expected = model.control_all(verb, where, **timing)
        assert got == expected
        used[verb] += isinstance(got, int) and got > 0

    with testing.clock(app, START, raises=False) as t, closing(connect(db)) as connection:
        for _ in range(300):
            roll, task, span = chance.random(), pick([None, "plain"]), chance.randint(0, 9)
            if roll < 0.6:
                pick([enqueue, control])()
            elif roll < 0.72:
                before = deepcopy(model)
                for _ in range(3):
                    pick([enqueue, control])(connection=connection)
                if chance.random() < 0.5:
                    connection.commit()
                else:
                    connection.rollback()
                    model = before
            elif roll < 0.75:
                app.hold(task), model.holds.setdefault(task, model.now)
            elif roll < 0.83:
                assert app.release(task, shift=span > 2) == model.release(task, span > 2)
            elif roll < 0.87:
                t.jump(span)
                model.now += span
            else:
                t.advance(span), model.advance(span)
            jobs = app.jobs.list()
            assert ran == model.ran
            assert model.view() == {
                j.id: (j.state, seconds(j.due_at), j.remaining, j.attempt) for j in jobs
            }
    assert len(ran) > 20 and all(used[verb] for verb in APPLIES_TO)
