"""Lanes and rates, on every store."""

import random
from contextlib import closing, suppress

import pytest

from betimes import App, WrongState
from betimes.model.clock import SECOND
from betimes.store import ClaimRequest, Filter, Outcome, Rate
from betimes.store.apply import change
from betimes.store.rules import controls
from tests.store.support import FAR, NOW, add, ids, job, worker_record
from tests.store.support import claim as take
from tests.support.connections import connect as driver


def claim(store, worker, **options):
    """As a worker does it."""
    store.next_due(FAR)
    return take(store, worker, **options)


def test_a_lane_gives_out_one_job_at_a_time_by_due_time_whatever_the_priority(store, worker):
    late, early, tied, other = add(
        store,
        job(-1, lane="a", priority=9),
        job(-2, lane="a", priority=0),
        job(-1, lane="a"),
        job(lane="b"),
    )
    [running, first] = claim(store, worker)
    assert ids([running, first]) == [other, early] and claim(store, worker) == []
    store.complete([Outcome(first, "failed")])
    for expected in (late, tied):
        [next] = claim(store, worker)
        assert next.id == expected and store.complete([Outcome(next, "done")])


def test_retrying_and_unserved_jobs_hold_up_a_lane_and_paused_and_future_ones_do_not(store, worker):
    retrying, _ = add(store, job(-5, lane="a"), job(-4, lane="b", queue="task:unserved"))
    store.complete([Outcome(each, "retry", retry_at=FAR) for each in claim(store, worker)])
    add(store, job(60, lane="c"))
    store.next_due(FAR)
    after_retry, _, free = add(store, job(-9, lane="a"), job(lane="b"), job(lane="c"))
    change(store, retrying, controls.move(NOW + 60 * SECOND, NOW))
    assert ids(claim(store, worker)) == [free]
    change(store, retrying, controls.pause)
    assert ids(claim(store, worker)) == [after_retry]


def test_a_job_that_was_claimed_ahead_gives_way_to_one_that_is_due_sooner(store, join):
    worker = join()
    for lane, give_up in {
        "a": lambda claims: store.complete([Outcome(each, "unstarted") for each in claims]),
        "b": lambda claims: store.evict(worker_record(store, worker)),
    }.items():
        [first] = add(store, job(1, lane=lane))
        ahead = claim(store, worker, ahead=9, within=2)
        add(store, job(1, lane=lane))
        assert store.overtaken(ahead) == set()
        [sooner] = add(store, job(lane=lane))
        assert store.overtaken(ahead) == {first}
        give_up(ahead)
        assert ids(claim(store, join(), ahead=9, within=2)) == [sooner]


def test_a_job_that_is_no_longer_first_is_not_claimed_before_the_turn_has_moved(store, worker):
    [first] = add(store, job(-1, lane="a"))
    store.next_due(FAR)
    add(store, job(-2, lane="a"))
    assert first not in ids(take(store, worker))


def test_a_lane_does_not_pass_over_a_job_that_a_caller_may_yet_roll_back(url):
    app = App(url)
    task = app.task(name="a")(lambda: None).using(lane="a")
    store, (_, second, _) = app.client.store, app.enqueue_many([task.prepare()] * 3)
    worker = store.join(SECOND, [], lambda: None)
    [running] = claim(store, worker, within=1)
    with closing(driver(url)) as connection:
        app.jobs.cancel(second.id, connection=connection)
        store.complete([Outcome(running, "done")])
        assert claim(store, worker) == []
        # Closing would roll back too, but does not wait for the server to do it.
        connection.rollback()
    assert ids(claim(store, worker)) == [second.id]
    store.leave(worker), app.close()


def test_workers_share_a_rate_and_idle_time_earns_no_burst(store, connect, join, time):
    add(store, *[job()] * 50)
    rate, workers = Rate("a", SECOND), [(store, join()), (connect(), join())]

    def starts(number, within):
        handle, worker = workers[number]
        until = time.micros + round(within * SECOND)
        claims, following = handle.claim_at_rate(worker, ClaimRequest("task:a", 9, 9), until, rate)
        return [round((at - NOW) / SECOND, 1) for at in (*(c.run_at for c in claims), following)]

    assert starts(0, within=2.5) == [0, 1, 2, 3]
    assert starts(1, within=2.5) == [3]
    # A worker that has waited for the lock looks less far ahead than the one before it did.
    assert starts(1, within=0) == [3]
    time.advance(3)
    assert starts(1, within=0.5) == [3, 4]
    time.advance(100)
    assert starts(0, within=0.5) == [103, 104]
    time.advance(-50)
    assert starts(0, within=0.5) == [54.5]


@pytest.mark.parametrize("seed", range(2))
def test_no_mix_of_claims_crashes_and_controls_hides_a_job_or_gives_a_lane_two_first_jobs(
    store, join, seed
):
    chance, worker, held = random.Random(seed), join(), []
    queues = ["task:a", "task:b"]
    for _ in range(200):
        roll, later = chance.random(), NOW + chance.randint(-5, 2) * SECOND
        if roll < 0.3:
            fields = {"key": chance.choice("xyz"), "if_exists": chance.choice(["keep", "replace"])}
            fields |= {"lane": chance.choice(["p", "q", None]), "priority": chance.randrange(10)}
            add(store, job(due_at=later, queue=chance.choice(queues), **fields))
        elif roll < 0.5:
            choices = [controls.cancel, controls.pause, controls.resume, controls.retry]
            choices += [controls.delete, controls.move(later, NOW), controls.shift(later - NOW)]
            with suppress(WrongState):
                change(
                    store, chance.choice([*"xyz", chance.randint(1, 40)]), chance.choice(choices)
                )
        elif roll < 0.75:
            held += claim(store, worker, limit=2, ahead=2, within=1, queue=chance.choice(queues))
        elif roll < 0.95 and held:
            kind = chance.choice(["done", "failed", "retry", "unstarted"])
            store.complete([Outcome(held.pop(chance.randrange(len(held))), kind, retry_at=later)])
        elif roll >= 0.95:
            store.evict(worker_record(store, worker))
            worker = join()
        records, due_times = store.page(Filter(), FAR, 1000)[0], store.next_due(FAR)
        running = [each.lane for each in records if each.state == "running" and each.lane]
        assert len(running) == len(set(running))
        for record in sorted(records, key=lambda each: (not each.keeps_turn, each.due_at, each.id)):
            if record.state == "scheduled" and record.lane not in running:
                assert due_times[record.queue] <= record.run_at
                running += [record.lane] * bool(record.lane)
            assert not record.holds_key or store.get(record.key) == record
