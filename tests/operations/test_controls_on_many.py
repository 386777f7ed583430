"""Many jobs at once: the `_all` controls, and holds."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import psycopg
import pytest

from betimes import App, InvalidJob, StoreBusy, testing
from betimes.operations.controls import Timing, on_all
from betimes.store import ClaimRequest, IdempotentCall, bulk_update, holds, shifting
from betimes.store.records import NewJob
from betimes.tasks.registry import announce
from betimes.worker import Worker


def between_batches(patch, action):
    for module in (bulk_update, shifting):
        patch.setattr(module, "time", SimpleNamespace(sleep=action))


@pytest.fixture
def ran():
    return []


@pytest.fixture
def build(either, ran):
    return either.task(name="build", aliases=["erect"])(lambda tag="": ran.append(tag))


def test_a_control_on_many_goes_in_bounded_batches_measured_from_one_instant(
    either, build, monkeypatch
):
    due, sizes = either.now() + timedelta(hours=1), []
    either.enqueue_many(build.using(at=due, key=f"v{n % 2}:{n}").prepare() for n in range(2400))
    apply = bulk_update.BulkUpdate._apply

    def watched(self, tx, progress, found):
        sizes.append(len(found))
        return apply(self, tx, progress, found)

    monkeypatch.setattr(bulk_update.BulkUpdate, "_apply", watched)
    assert either.jobs.pause_all(key_prefix="v1:") == 1200
    assert sizes == [500, 500, 200]
    assert len({job.remaining for job in either.jobs.list(state="paused")}) == 1
    assert either.jobs.reschedule_all(task="build", shift=60) == 2400
    assert either.jobs.resume_all() == 1200
    assert Counter(job.due_at for job in either.jobs.list()).most_common()[1][1] == 1200
    assert {job.due_at for job in either.jobs.list(key_prefix="v0:")} == {
        due + timedelta(minutes=1)
    }


def test_jobs_that_are_added_meanwhile_are_left_alone(either, build, monkeypatch):
    monkeypatch.setattr(bulk_update, "BATCH", 2)
    later = build.using(delay=60)
    either.enqueue_many([later.prepare()] * 4)
    between_batches(monkeypatch, lambda _: either.enqueue_many([later.prepare()] * 2))
    assert either.jobs.cancel_all(task="build") == 4


def test_an_idempotent_control_that_is_cut_short_or_raced_changes_each_job_once(
    either, db, build, monkeypatch
):
    monkeypatch.setattr(bulk_update, "BATCH", 3)
    jobs = either.enqueue_many([build.using(delay=60).prepare()] * 40)
    once, shift = (
        IdempotentCall("n", b"d", lambda count, _: (200, b"%d" % count)),
        on_all(either.client, "reschedule", {}, Timing(shift=5)),
    )

    def cut_short(_):
        raise StoreBusy("the node died")

    with monkeypatch.context() as patch, pytest.raises(StoreBusy):
        between_batches(patch, cut_short)
        shift.run_once(either.client.store, once)
    with ThreadPoolExecutor(3) as pool:
        repeats = pool.map(lambda _: shift.run_once(App(db).client.store, once), range(3))
        assert [response.body for response in repeats] == [b"40"] * 3
    assert {(either.jobs.get(job.id).due_at - job.due_at).total_seconds() for job in jobs} == {5}


@pytest.mark.parametrize(
    ("verb", "options", "message"),
    [
        ("cancel", {}, "choose them by"),
        ("delete", {}, "choose them by"),
        ("pause", {"lane": None}, "lane has no value"),
        ("pause", {"key_prefix": ""}, "key_prefix must be text"),
        ("pause", {"key": "a"}, "not 'key'"),
        ("pause", {"state": "done"}, "cannot pause jobs that are done"),
        ("reschedule", {"task": "none"}, "exactly one of"),
    ],
)
def test_a_choice_that_is_probably_a_mistake_is_refused(app, verb, options, message):
    job = app.task(name="t")(lambda: None).using(delay=9).enqueue()
    with pytest.raises(InvalidJob, match=message):
        getattr(app.jobs, f"{verb}_all")(**options)
    assert app.jobs.get(job.id).state == "scheduled"


def test_a_hold_gives_each_timer_back_its_time_and_leaves_a_paused_player_paused(
    either, build, ran
):
    with testing.clock(either) as t:
        for key in ("v7:farm", "v8:farm"):
            build.using(delay=100, key=key).enqueue(key)
        either.jobs.pause_all(key_prefix="v7:")
        t.advance(40)
        either.hold()
        t.advance(1000)
        either.hold()
        build.using(delay=30, key="during").enqueue("during")
        t.advance(500)
        assert ran == [] and either.holds() == {None: t.now - timedelta(seconds=1500)}
        assert either.release(shift=True) == 2 and either.holds() == {}
        assert either.release(shift=True) == 0
        left = {job.key: (job.state, job.remaining) for job in either.jobs.list()}
        assert left == {
            "v7:farm": ("paused", 100),
            "v8:farm": ("scheduled", 60),
            "during": ("scheduled", 30),
        }
        t.advance(1000)
    assert ran == ["during", "v8:farm"]


def test_a_hold_on_a_task_covers_its_aliases_and_outlasts_the_worlds(either, db, build, ran):
    other = either.task(name="other")(lambda: ran.append("other"))
    App(db).task(name="erect")(lambda tag: None).enqueue("old")
    with testing.clock(either) as t:
        either.hold("build"), either.hold(), build.enqueue("new"), other.enqueue()
        either.release()
        t.advance(5)
        assert ran == ["other"]
        either.release("build")
        t.advance()
    assert ran == ["other", "old", "new"]
    with pytest.raises(InvalidJob, match=r"'biuld' is unknown.*build, other"):
        either.hold("biuld")


def test_a_hold_stops_a_claim_that_was_already_on_its_way_and_a_webhooks_task(either):
    store, queue = either.client.store, "forward:http://a:80"
    store.add(
        [[NewJob(queue, task, "http://a", None, "error", 5, 0, 1, 0, 0, "{}") for task in "ab"]]
    )
    worker = store.join(10**6, [], lambda: None)

    def claim():
        return [
            each.task for each in store.claim(worker, [ClaimRequest(queue, 9, 0)], store.now())[0]
        ]

    either.hold("a"), either.hold()
    assert claim() == []
    either.release()
    assert claim() == ["b"]
    store.leave(worker)


def test_a_hold_follows_a_task_that_is_renamed(db, work):
    old, new, ran = App(db), App(db), []
    old.task(name="erect")(lambda: None)
    old.hold("erect")
    build = new.task(name="build", aliases=["erect"])(lambda: ran.append("build"))
    job, other = build.enqueue(), new.task(name="other")(lambda: None).using(delay=0.2).enqueue()
    work(new)
    new.jobs.wait(other.id, timeout=20)
    assert ran == [] and new.holds() == dict.fromkeys(["build", "erect"], old.holds()["erect"])
    new.release("build")
    assert new.jobs.wait(job.id, timeout=20).state == "done" and new.holds() == {}


def test_code_from_before_a_rename_holds_the_new_name_too(either, db, build):
    announce(either.client.store, [build])
    (old := App(db)).task(name="erect")(lambda: None)
    old.hold("erect")
    assert list(old.holds()) == ["build", "erect"]


@pytest.mark.parametrize("delay", [0, 5])
@pytest.mark.parametrize("when", ["called before", "during"])
def test_a_release_keeps_the_order_of_a_lane_that_is_being_added_to(
    either, build, ran, monkeypatch, delay, when
):
    monkeypatch.setattr(bulk_update, "BATCH", 2)
    step, store = build.using(lane="a", delay=delay), either.client.store
    with testing.clock(either) as t:
        either.hold()
        for tag in "abcde":
            step.enqueue(tag), t.advance(1)
        late = [step.prepare("f").new_job()]
        t.advance(1)

        def add(_=None):
            if late and when == "during":
                store.add([[late.pop()]])

        with monkeypatch.context() as patch:
            between_batches(patch, add)
            either.release(shift=True)
        store.add([late])
        t.advance(delay)
    assert "".join(ran) == "abcdef"


def test_a_release_waits_for_a_transaction_that_has_added_to_a_lane(url, monkeypatch):
    app = App(url)
    step = app.task(name="step")(lambda: None)
    app.hold()
    first = step.using(lane="a").enqueue()
    with psycopg.connect(url) as caller, psycopg.connect(url) as bystander:
        second = step.using(lane="a", connection=caller).enqueue()
        step.using(connection=bystander).enqueue()
        monkeypatch.setattr(time, "sleep", lambda _: caller.commit())
        assert app.release(shift=True) == 2
    assert app.jobs.get(first.id).due_at <= app.jobs.get(second.id).due_at


def test_a_release_of_one_task_keeps_other_tasks_behind_it_in_their_lanes(either, build, ran):
    other = either.task(name="other")(lambda tag: ran.append(tag))
    with testing.clock(either) as t:
        either.hold("build")
        for task, tag in zip([build, other, build, other], "abcd", strict=True):
            task.using(lane="a").enqueue(tag), t.advance(1)
        free = other.using(lane="b", delay=60).enqueue("free")
        t.advance(10)
        assert either.release("build", shift=True) == 4
        t.advance()
        assert "".join(ran) == "abcd" and either.jobs.get(free.id).due_at == free.due_at


def test_releases_that_overlap_keep_a_lanes_order(either, build, ran, monkeypatch):
    """The first is cut short after one batch, which the second had already read."""
    monkeypatch.setattr(bulk_update, "BATCH", 2)
    store = either.client.store
    lane_jobs = store.lane_jobs
    with testing.clock(either) as t:
        either.hold()
        for tag in "abcd":
            build.using(lane="a").enqueue(tag), t.advance(1)
        first_at = store.now()
        t.advance(1)

        def read_and_be_overtaken(after, limit):
            monkeypatch.setattr(store, "lane_jobs", lane_jobs)
            records = sorted(lane_jobs(after, limit), key=lambda record: record.id)
            first = shifting.Release(holds.read(store.settings()), {""}, first_at)
            with store.transaction() as tx:
                tx.update([first.shift(record) for record in records[2:]])
            return records

        monkeypatch.setattr(store, "lane_jobs", read_and_be_overtaken)
        assert either.release(shift=True) == 4
        t.advance()
    assert "".join(ran) == "abcd"


def test_two_releases_give_a_lanes_job_its_time_back_once(either, build):
    other = either.task(name="other")(lambda: None)
    with testing.clock(either) as t:
        build.using(lane="a", delay=600).enqueue(), other.using(lane="a", delay=1200).enqueue()
        either.hold("build"), either.hold("other")
        t.advance(3600)
        either.release("build", shift=True), either.release("other", shift=True)
        assert [job.remaining for job in either.jobs.list()] == [1200, 600]


def test_a_control_on_large_jobs_changes_few_at_a_time(either, build, monkeypatch):
    either.enqueue_many([build.using(delay=60).prepare("x" * 1_000_000)] * 20)
    counts = []
    between_batches(monkeypatch, lambda _: counts.append(either.jobs.count(state="cancelled")))
    assert either.jobs.cancel_all(task="build") == 20 and counts == [9, 18]


def test_draining_ends_although_a_held_webhook_is_due(either):
    hook = NewJob("url:http://a:80", "hook", "http://a", None, "error", 5, 0, 1, 0, 0, "{}")
    either.client.store.add([[hook]])
    either.hold("hook")
    Worker(either, drains=True).run()
    assert [(job.state, job.attempt) for job in either.jobs.list()] == [("scheduled", 0)]
