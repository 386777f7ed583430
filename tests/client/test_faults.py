"""Money and order, among real workers that are killed and frozen."""

import random
import signal
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import timedelta

import pytest

from betimes import TooLate, WrongState
from tests.support import eventually
from tests.support.connections import connect, sql
from tests.support.site import on_both_stores

pytestmark = on_both_stores

BANK = "tests.support.bank:app"


@pytest.fixture
def bank(site):
    for table in ("purse (gold bigint)", "book (job bigint, due text)"):
        sql(site.db, f"CREATE TABLE {table}")
    sql(site.db, "INSERT INTO purse VALUES (0)")

    def start(lease=10):
        return site.worker("--lease", str(lease), app=BANK)

    return start


def stand_in(site, name):
    """The task, for enqueueing from this process."""
    return site.app.task(name=name)(lambda **payload: None)


def kill_worker(site, service):
    """Its supervisor starts another."""
    before = {peer.id for peer in site.app.client.store.workers()}
    (victim := service.child("worker")).kill()
    eventually(lambda: {peer.id for peer in site.app.client.store.workers()} - before)
    return victim.pid


def test_the_sum_is_exact_although_workers_are_killed_and_frozen(site, bank):
    workers, chance = [bank(lease=0.6), bank(lease=0.6)], random.Random(1)
    singles = [stand_in(site, name) for name in ("deposit", "deposit_by_orm", "deposit_apart")]
    batch = site.app.task(name="deposit_many", batch=5)(lambda amounts: None)
    total = 0
    for fault in ("kill", "freeze", "freeze", "kill"):
        amounts = [chance.randrange(1, 10**9) for _ in range(120)]
        total += sum(amounts)
        site.app.enqueue_many(
            [chance.choice(singles).prepare(amount=amount) for amount in amounts[:80]]
            + [batch.prepare(amount) for amount in amounts[80:]]
        )
        time.sleep(chance.uniform(0.02, 0.1))
        victim = chance.choice(workers)
        if fault == "kill":
            kill_worker(site, victim)
        else:
            victim.freeze()
            # On SQLite a frozen writer holds up everyone. Otherwise its jobs go to the other.
            time.sleep(1.2)
            victim.signal(signal.SIGCONT)
    site.settled()
    assert site.jobs.count(state="done") == 480
    assert sql(site.db, "SELECT gold FROM purse") == [(total,)]


def test_a_player_pays_or_is_refunded_exactly_when_the_control_won(site, bank):
    bank()
    finish = stand_in(site, "finish")
    jobs = site.app.enqueue_many(finish.using(delay=0.5 + n / 80).prepare() for n in range(160))

    def play(numbers):
        chance, won = random.Random(numbers[0]), {}
        with closing(connect(site.db)) as connection:
            for number in numbers:
                job, verb = jobs[number], ("cancel", "hasten", "regret")[number % 3]
                time.sleep(
                    max(job.due_at.timestamp() - time.time() - chance.uniform(-0.02, 0.2), 0)
                )
                try:
                    if verb == "hasten":
                        changed = site.jobs.reschedule(job.id, shift=-60, connection=connection)
                    else:
                        changed = site.jobs.cancel(job.id, connection=connection)
                    connection.execute(f"UPDATE purse SET gold = gold + {2 ** (number % 40)}")
                    if verb == "regret":
                        connection.rollback()
                    else:
                        won[number] = changed
                except TooLate:
                    pass
                connection.commit()
        return won

    with ThreadPoolExecutor(8) as pool:
        parts = pool.map(play, [range(start, 160, 8) for start in range(8)])
        won = {number: job for part in parts for number, job in part.items()}
    site.settled()
    assert 0 < len(won) < 107
    assert sql(site.db, "SELECT gold FROM purse") == [(sum(2 ** (n % 40) for n in won),)]
    expected = [won.get(number, job) for number, job in enumerate(jobs)]
    assert sorted(sql(site.db, "SELECT job, due FROM book")) == [
        (job.id, str(job.due_at)) for job in expected if job.state != "cancelled"
    ]


def steps(site):
    by_lane = defaultdict(list)
    for line in (site.folder / "steps").read_text().splitlines():
        lane, kind, id, due, pid = line.split()
        by_lane[lane].append((kind, int(id), float(due), int(pid)))
    return by_lane


def test_after_downtime_a_lane_runs_in_due_order_with_the_successors_that_it_adds(site, bank):
    tasks, chance = [stand_in(site, "march"), stand_in(site, "attack")], random.Random(2)
    start = site.app.now() - timedelta(hours=1)
    site.app.enqueue_many(
        chance.choice(tasks)
        .using(at=start + timedelta(seconds=second), lane="war", priority=chance.randrange(10))
        .prepare(successors=second % 3, fails=second % 10 == 0)
        for second in chance.sample(range(45), 45)
    )
    bank(), bank()
    site.settled()
    order = [(due, id) for kind, id, due, _ in steps(site)["war"] if kind == "end"]
    assert len(order) == 90 and order == sorted(order)


def test_a_lane_never_overlaps_reorders_or_strands_a_job(site, bank):
    workers = [bank(lease=2) for _ in range(3)]
    tasks, is_over = [stand_in(site, "march"), stand_in(site, "attack")], threading.Event()
    stored_at = {}
    """For each job, a time by which its last change had committed."""

    def meddle(seed):
        chance, mine = random.Random(seed), []
        with closing(connect(site.db)) as connection:
            while not is_over.wait(0.01):
                here = {"connection": connection if chance.random() < 0.5 else None}
                task = chance.choice(tasks).using(
                    lane=f"lane{chance.randrange(4)}", delay=chance.uniform(0, 0.3), **here
                )
                touched = [task.enqueue(fails=chance.random() < 0.1).id]
                with suppress(WrongState):
                    id, roll = chance.choice(mine[-5:] or touched), chance.random()
                    if roll < 0.2:
                        touched += [site.jobs.pause(id, **here).id]
                        site.jobs.resume(id, **here)
                    elif roll < 0.5:
                        by = chance.uniform(-0.2, 0.2)
                        touched += [site.jobs.reschedule(id, shift=by, **here).id]
                    elif roll < 0.6:
                        touched += [site.jobs.cancel(id, **here).id]
                if here["connection"] and chance.random() < 0.1:
                    time.sleep(0.2)
                if here["connection"] and chance.random() < 0.2:
                    connection.rollback()
                    continue
                connection.commit()
                mine.append(touched[0])
                stored_at.update(dict.fromkeys(touched, time.time()))

    with ThreadPoolExecutor(2) as pool:
        meddlers = [pool.submit(meddle, seed) for seed in range(2)]
        try:
            killed = set()
            for worker in workers[:2]:
                count = len(stored_at)
                eventually(lambda count=count: len(stored_at) > count + 60 or meddlers[0].done())
                killed.add(kill_worker(site, worker))
        finally:
            is_over.set()
        [each.result() for each in meddlers]
    site.settled()
    jobs = {job.id: job for job in site.jobs.list()}
    assert jobs.keys() == stored_at.keys()
    assert {job.state for job in jobs.values()} <= {"done", "cancelled"}
    for lane in steps(site).values():
        running, first_starts = None, {}
        for kind, id, due, pid in lane:
            if kind == "begin":
                assert running is None or running[1] in killed
                first_starts.setdefault(id, due)
            running = (id, pid) if kind == "begin" else None
        # A job may come after one that is due later only if it was stored after that one's time.
        begun = list(first_starts.items())
        for position, (id, due) in enumerate(begun):
            for earlier, earlier_due in begun[:position]:
                assert (earlier_due, earlier) < (due, id) or stored_at[id] > earlier_due
    ended = {id for lane in steps(site).values() for kind, id, *_ in lane if kind == "end"}
    assert {id for id in jobs if jobs[id].state == "done"} <= ended
