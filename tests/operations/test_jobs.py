import asyncio
import pickle
from datetime import timedelta

import msgspec
import pytest

from betimes import InvalidJob, JobNotFound, TooLate, WrongState, testing
from betimes.model.job import STATES
from betimes.store import ClaimRequest, Outcome


@pytest.fixture
def noop(still):
    return still.task(name="noop")(lambda: None)


def run(app, kind=None, **outcome):
    """Play a worker: claim the due job, and end it as `kind`."""
    store = app.client.store
    worker = store.join(1, [], lambda: None)
    [[claim]] = store.claim(worker, [ClaimRequest("task:noop", 1, 0)], 0)
    if kind:
        store.complete([Outcome(claim, kind, store.clock.now(), store.clock.now(), **outcome)])
        store.leave(worker)


def test_cancel_returns_the_time_that_was_left(still, noop, time):
    job = noop.using(delay=90, key="k").enqueue()
    time.advance(30)
    assert still.jobs.cancel("k").remaining == 60
    time.advance(30)
    assert (still.jobs.get(job.id).state, still.jobs.get(job.id).remaining) == ("cancelled", 60)
    assert noop.using(key="k").enqueue().id > job.id


def test_reschedule(still, noop):
    id = noop.using(delay=90).enqueue().id
    assert still.jobs.reschedule(id, shift=-30).remaining == 60
    assert still.jobs.reschedule(id, shift=timedelta(minutes=1)).remaining == 120
    assert still.jobs.reschedule(id, delay=5).remaining == 5
    assert still.jobs.reschedule(id, at=still.now() + timedelta(hours=1)).remaining == 3600
    assert still.jobs.reschedule(id, shift=-9999).due_at == still.now()


def test_speeding_up_an_overdue_job_keeps_its_place(still, noop, time):
    job = noop.enqueue()
    time.advance(60)
    assert still.jobs.reschedule(job.id, shift=-5).due_at == job.due_at


@pytest.mark.parametrize(
    "options", [{}, {"delay": 1, "shift": 1}, {"delay": -1}, {"shift": 86_400 * 36_525}]
)
def test_a_bad_reschedule_changes_nothing(still, noop, options):
    job = noop.using(delay=90).enqueue()
    with pytest.raises(InvalidJob, match=r"delay|shift"):
        still.jobs.reschedule(job.id, **options)
    assert still.jobs.get(job.id) == job


def test_pause_freezes_the_countdown(still, noop, time):
    id = noop.using(delay=90).enqueue().id
    time.advance(30)
    assert still.jobs.pause(id).remaining == 60
    time.advance(1000)
    assert still.jobs.reschedule(id, shift=-20).remaining == 40
    assert still.jobs.reschedule(id, shift=-50).remaining == 0
    assert still.jobs.reschedule(id, delay=15).state == "paused"
    time.advance(1000)
    assert still.jobs.resume(id).due_at == still.now() + timedelta(seconds=15)
    time.advance(1000)
    assert still.jobs.pause(id).remaining == 0


def test_a_job_between_retries_keeps_its_due_time_and_can_be_cancelled(still, noop, time):
    job = noop.enqueue()
    run(still, "retry", retry_at=time.micros + 8_000_000, error="boom")
    still.jobs.pause(job.id)
    time.advance(100)
    resumed = still.jobs.resume(job.id)
    assert (resumed.due_at, resumed.remaining, resumed.attempt) == (job.due_at, 8, 1)
    assert still.jobs.cancel(job.id).error == "boom"


def test_a_manual_retry_starts_afresh(still, noop, time):
    job = noop.enqueue()
    run(still, "failed", error="boom")
    time.advance(100)
    again = still.jobs.retry(job.id)
    assert (again.state, again.attempt, again.finished_at) == ("scheduled", 0, None)
    assert again.due_at == job.due_at


OK, WRONG, LATE = None, WrongState, TooLate
# In the order of STATES: scheduled, paused, running, done, failed, cancelled.
RULES = {
    "cancel": (OK, OK, LATE, LATE, LATE, WRONG),
    "reschedule": (OK, OK, LATE, LATE, LATE, WRONG),
    "pause": (OK, WRONG, LATE, LATE, LATE, WRONG),
    "resume": (WRONG, OK, WRONG, WRONG, WRONG, WRONG),
    "retry": (WRONG, WRONG, WRONG, WRONG, OK, WRONG),
    "delete": (OK, OK, LATE, OK, OK, OK),
}


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("control", RULES)
def test_each_control_in_each_state(still, noop, control, state):
    id = noop.enqueue().id
    if state in ("running", "done", "failed"):
        run(still, None if state == "running" else state)
    elif state != "scheduled":
        (still.jobs.pause if state == "paused" else still.jobs.cancel)(id)
    before = still.jobs.get(id)
    options = {"delay": 5} if control == "reschedule" else {}
    refusal = RULES[control][STATES.index(state)]
    if refusal is None:
        assert getattr(still.jobs, control)(id, **options).id == id
        assert still.jobs.list() != [before]
    else:
        with pytest.raises(WrongState, match=state) as raised:
            getattr(still.jobs, control)(id, **options)
        assert type(raised.value) is refusal
        assert pickle.loads(pickle.dumps(raised.value)).job == before == still.jobs.get(id)


@pytest.mark.parametrize("ref", [2, 0, -1, 2**70, "1"])
def test_an_unknown_ref(still, noop, ref):
    noop.enqueue()
    for act in (still.jobs.get, still.jobs.cancel, still.jobs.wait):
        with pytest.raises(JobNotFound):
            act(ref)


@pytest.mark.parametrize("ref", [True, 1.0, None, "a\0"])
def test_a_ref_of_the_wrong_kind(still, noop, ref):
    noop.enqueue()
    with pytest.raises(InvalidJob):
        still.jobs.cancel(ref)


def test_list_gives_every_match_newest_first(still, noop):
    jobs = still.enqueue_many(noop.using(key=f"v{n % 2}:{n}").prepare() for n in range(2500))
    assert still.jobs.list() == jobs[::-1]
    assert still.jobs.list(key_prefix="v0:", limit=1100) == jobs[-2::-2][:1100]
    assert still.jobs.list(cursor=jobs[2].id) == [jobs[1], jobs[0]]
    assert still.jobs.count(key_prefix="v1:", task="noop", state="scheduled") == 1250
    with pytest.raises(InvalidJob, match="state"):
        still.jobs.list(state="pending")


def test_wait_times_out_and_then_sees_the_end(still, noop):
    id = noop.enqueue().id
    with pytest.raises(TimeoutError):
        still.jobs.wait(id, timeout=0.01)

    async def main():
        with pytest.raises(TimeoutError):
            await still.ajobs.wait(id, timeout=0.01)
        return await asyncio.gather(still.ajobs.wait(id), still.ajobs.cancel(id))

    waited, cancelled = asyncio.run(main())
    assert waited == cancelled


@pytest.mark.parametrize("shift", [0, -30])
def test_an_overdue_job_keeps_its_arrears_through_a_pause(either, shift):
    task = either.task(name="produce")(lambda: None)
    with testing.clock(either) as t:
        job = task.using(delay=60).enqueue()
        t.jump(1_000)
        assert either.jobs.pause(job.id).remaining == 0
        t.advance(500)
        either.jobs.reschedule(job.id, shift=shift)
        assert (either.jobs.resume(job.id).due_at - job.due_at).total_seconds() == 500


@pytest.mark.parametrize("raw", [b"{oops", b"", b"1e999", b'"\xff"', b"1,2"])
def test_a_raw_result_that_is_not_json_is_stored_as_null(either, raw, caplog):
    task = either.task(name="raw")(lambda: msgspec.Raw(raw))
    with testing.clock(either) as t:
        task.enqueue(), t.advance()
    assert [(job.state, job.result) for job in either.jobs.list()] == [("done", None)]
    assert "its result" in caplog.text
