"""What every store must do. A new store joins by adding a parameter to the fixture `connect`."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from betimes import App, InvalidJob, KeyHeld, TooLate, WrongState
from betimes.model.clock import DAY, HOUR, SECOND
from betimes.store import Filter, IdempotentAdd, IdempotentCall, Outcome
from betimes.store.apply import change, change_once, update_setting
from betimes.store.records import Pruned
from betimes.store.rules import controls
from tests.store.support import FAR, NOW, add, claim, ids, job, worker_record


def test_a_job_comes_back_as_it_was_stored(store, connect):
    new = job(5, key='ключ "\\ 🏠', url="https://a.example/x?y='1'", payload='{"a":"\\u0000é"}')
    [[accepted]] = store.add([[new]])
    assert accepted.created
    assert connect().get(accepted.record.id) == accepted.record == new.record(accepted.record.id)
    assert store.get(new.key) == accepted.record
    assert store.get(999) is store.get("other") is None


@pytest.mark.parametrize("count", [1, 48, 49, 256, 700])
def test_batches_of_any_size_keep_their_order(store, worker, count):
    added = add(store, *(job(payload=str(number)) for number in range(count)))
    claims = claim(store, worker, limit=1000)
    assert [(c.id, c.payload) for c in claims] == [(id, str(n)) for n, id in enumerate(added)]
    assert store.complete([Outcome(each, "done") for each in claims]) == count


def test_ids_are_not_reused_after_a_delete(store):
    [first] = add(store, job())
    change(store, first, controls.delete)
    assert add(store, job())[0] > first


def test_ids_are_not_reused_after_pruning(store, worker):
    [first] = add(store, job(retain=0))
    store.complete([Outcome(claim(store, worker)[0], "done")])
    assert store.prune(10).count == 1 and add(store, job())[0] > first


def test_a_refused_request_stores_nothing_and_spares_its_group(store):
    [holder] = add(store, job(key="held"))
    [kept] = add(store, job(key="kept"))
    answers = store.add(
        [
            [job()],
            [job(key="new"), job(key="kept", if_exists="replace"), job(key="held")],
            [job(key="twice"), job(key="twice")],
            [job(key="new")],
            [job(key="new")],
        ]
    )
    assert [type(answer) for answer in answers] == [list, KeyHeld, InvalidJob, list, KeyHeld]
    assert answers[1].job.id == holder
    assert answers[4].job.id == store.get("new").id == answers[3][0].record.id
    assert store.get(kept).state == "scheduled"
    assert store.count(Filter()) == 4


def test_keep_replace_and_once(store, worker):
    [first] = add(store, job(key="k"))
    assert add(store, job(key="k", if_exists="keep")) == [first]
    second, third = add(store, *[job(key="k", if_exists="replace")] * 2)
    assert [store.get(id).state for id in (first, second, third)] == ["cancelled"] * 2 + [
        "scheduled"
    ]
    store.complete([Outcome(each, "done") for each in claim(store, worker)])
    assert add(store, job(key="k", if_exists="once")) == [third]
    assert add(store, job(key="k", if_exists="keep"))[0] > third


def test_a_key_means_its_holder_then_its_newest_unfinished_then_its_newest(store, worker):
    [first] = add(store, job(key="k"))
    [running] = claim(store, worker)
    [second] = add(store, job(60, key="k"))
    assert store.get("k").id == second
    change(store, "k", controls.cancel)
    assert store.get("k").id == first
    store.complete([Outcome(running, "done")])
    assert store.get("k").id == second


def test_a_paused_job_holds_its_key_and_a_retrying_one_does_not(store, worker):
    add(store, job(key="paused"), job(key="retrying"))
    change(store, "paused", controls.pause)
    store.complete([Outcome(each, "retry", retry_at=FAR) for each in claim(store, worker)])
    add(store, job(key="retrying"))
    with pytest.raises(KeyHeld):
        add(store, job(key="paused"))


def test_claims_go_by_priority_then_time_then_id_and_due_before_ahead(store, worker):
    late, soon, urgent, early, tied, _far = add(
        store, job(-1), job(1, priority=9), job(0, priority=6), job(-2), job(-1), job(3)
    )
    add(store, job(queue="task:b"))
    assert ids(claim(store, worker, limit=1, ahead=1, within=2)) == [urgent]
    assert ids(claim(store, worker, ahead=3, within=2)) == [early, late, tied]
    assert ids(claim(store, worker, ahead=3, within=2)) == [soon]


def test_large_payloads_arrive_whole_in_bounded_claims_and_pages(store, worker):
    payload = f'"{"é" * 500_000}"'
    added = add(store, *[job(payload=payload)] * 40)
    records, more = store.page(Filter(), FAR, 100)
    assert more and 0 < len(records) < 20
    seen = []
    while claims := claim(store, worker):
        assert len(claims) < 20 and {each.payload for each in claims} == {payload}
        seen += ids(claims)
    assert seen == added


def test_many_large_results_are_recorded_whole(store, worker):
    added, result = add(store, *[job()] * 30), f'"{"é" * 500_000}"'
    assert (
        store.complete([Outcome(each, "done", result=result) for each in claim(store, worker)])
        == 30
    )
    assert {store.get(id).result for id in added} == {result}


def test_racing_workers_and_cancels_give_each_job_to_one(store, connect, join):
    added = add(store, *[job()] * 300)

    def take(worker):
        handle, taken = connect(), []
        while claims := claim(handle, worker, limit=3):
            taken += ids(claims)
        return taken

    def cancel():
        handle, won = connect(), []
        for id in reversed(added):
            try:
                won.append(change(handle, id, controls.cancel).id)
            except WrongState:
                continue
        return won

    with ThreadPoolExecutor(4) as pool:
        races = [pool.submit(cancel), pool.submit(cancel)]
        races += [pool.submit(take, join()) for _ in range(2)]
    assert sorted(id for race in races for id in race.result()) == added


def test_outcomes_are_recorded(store, worker):
    done, failed, retried = add(store, job(), job(), job())
    a, b, c = claim(store, worker)
    store.complete(
        [
            Outcome(a, "done", 1, 2, result='""'),
            Outcome(b, "failed", 3, 4, error="no"),
            Outcome(c, "retry", 5, 6, error="later", retry_at=NOW + 7),
        ]
    )

    def facts(id):
        r = store.get(id)
        return r.state, r.attempt, r.started_at, r.finished_at, r.result, r.error, r.run_at - NOW

    assert facts(done) == ("done", 1, 1, 2, '""', None, 0)
    assert facts(failed) == ("failed", 1, 3, 4, None, "no", 0)
    assert facts(retried) == ("scheduled", 1, 5, None, None, "later", 7)
    assert store.get(retried).due_at == NOW


@pytest.mark.parametrize("kind", ["done", "failed", "retry", "unstarted"])
def test_a_stale_claim_changes_nothing(store, join, kind):
    [id] = add(store, job())
    old, new = join(), join()
    [stale] = claim(store, old)
    assert store.evict(worker_record(store, old)) == 1
    for reclaims in (False, True):
        if reclaims:
            assert claim(store, old) == []
            assert claim(store, new)[0].attempt == 1
        before = store.get(id)
        assert store.complete([Outcome(stale, kind, error="stale")]) == 0
        assert store.get(id) == before


def test_an_outcome_that_is_sent_twice_counts_once(store, worker):
    [id] = add(store, job())
    outcome = Outcome(claim(store, worker)[0], "retry", retry_at=NOW)
    assert store.complete([outcome]) == 1
    claim(store, worker)
    assert store.complete([outcome]) == 0
    assert store.get(id).state == "running"


def test_a_job_handed_back_is_as_it_was_unless_its_key_has_moved_on(store, worker):
    same, moved = add(store, job(key="same"), job(key="moved"))
    before = store.get(same)
    claims = claim(store, worker)
    [newer] = add(store, job(key="moved"))
    store.complete([Outcome(each, "unstarted") for each in claims])
    assert store.get(same) == before
    assert not store.get(moved).holds_key
    assert store.get("moved").id == newer


def test_a_worker_that_has_had_a_heartbeat_since_is_not_evicted(store, worker):
    add(store, job())
    claim(store, worker)
    seen = worker_record(store, worker)
    assert [each.beats for each in store.heartbeat(worker)] == [seen.beats + 1]
    assert store.evict(seen) is None
    assert store.count(Filter(state="running")) == 1


def test_a_tasks_job_that_is_interrupted_twice_moves_to_a_queue_of_its_own(store, join):
    id, hook = add(store, job(), job(queue="url:http://a:80"))
    for queue, interruptions, is_crash in (
        ("task:a", 0, True),
        ("task:a", 1, False),
        ("task:a", 1, True),
        ("alone:a", 2, True),
    ):
        worker = join()
        assert queue in store.next_due(FAR)
        [taken] = claim(store, worker, queue=queue)
        assert (taken.id, taken.interruptions) == (id, interruptions)
        assert taken.is_isolated == (queue == "alone:a")
        assert ids(claim(store, worker, queue="url:http://a:80")) == [hook]
        store.evict(worker_record(store, worker)) if is_crash else store.leave(worker)
    assert (store.get(id).queue, store.get(id).attempt) == ("alone:a", 0)


def test_a_queues_top_priority_is_that_of_its_due_jobs(store, worker):
    add(store, job(priority=9))
    claim(store, worker)
    add(store, job(priority=2), job(priority=7), job(5, priority=8), job(queue="task:unasked"))
    add(store, job(queue='task:"é', priority=0), job(5, queue="task:later"))
    queues = ["task:a", 'task:"é', "task:later", "task:empty"]
    assert store.top_priorities(queues, NOW) == {"task:a": 7, 'task:"é': 0}
    assert store.top_priorities(queues[::2], NOW + 5 * SECOND) == {"task:a": 8, "task:later": 5}
    assert store.top_priorities([], FAR) == {}


def test_leaving_frees_jobs_and_the_id_is_not_reused(store, join):
    [id] = add(store, job())
    first = join()
    claim(store, first)
    assert store.leave(first) == 1
    assert (store.get(id).state, store.get(id).attempt) == ("scheduled", 0)
    assert store.heartbeat(first) == []
    assert join() > first


def test_another_handle_wakes_a_worker(store, connect, join):
    woken = threading.Event()
    join(woken.set)
    [id] = add(connect(), job(3600))
    woken.clear()
    change(connect(), id, controls.move(NOW, NOW))
    assert woken.wait(10)


def test_a_refused_control_changes_nothing(store, worker):
    [id] = add(store, job())
    claim(store, worker)
    before = store.get(id)
    with pytest.raises(TooLate):
        change(store, id, controls.cancel)
    assert store.get(id) == before
    assert change(store, 999, controls.cancel) is None


def test_pruning_takes_only_done_and_cancelled_jobs_past_their_time(store, worker, time):
    done, failed, longer = add(store, job(), job(), job(retain=2 * HOUR))
    kinds = ("done", "failed", "done")
    claims = claim(store, worker)
    store.complete([Outcome(c, k, NOW, NOW) for c, k in zip(claims, kinds, strict=True)])
    cancelled, waiting = add(store, job(), job())
    change(store, cancelled, controls.cancel)
    time.advance(3599)
    assert store.prune(10).count == 0
    time.advance(1)
    assert [store.prune(1).count, store.prune(1).count, store.prune(1).count] == [1, 1, 0]
    assert store.get(done) is None
    assert ids(store.page(Filter(), FAR, 10)[0]) == [waiting, longer, failed]


def idempotent(key):
    return IdempotentCall(
        key, b"\0digest", lambda result, now: (200, repr(result).encode() + b"\0\xff")
    )


def test_an_idempotent_request_takes_effect_once_among_racing_handles(store, connect):
    def send(_):
        return connect().add(
            [
                IdempotentAdd([job()], idempotent("a")),
                [job()],
                IdempotentAdd([job()], idempotent("a")),
            ]
        )

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(send, range(8)))
    assert {response for answer in answers for response in answer[::2]} == {
        store.stored_response("a")
    }
    assert store.count(Filter()) == 9 and store.stored_response("a").digest == b"\0digest"


def test_a_stored_response_and_its_effect_are_stored_together_or_not_at_all(store):
    [id] = add(store, job(60))
    broken = IdempotentCall("a", b"", lambda result, now: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        change_once(store, id, controls.cancel, broken)
    with pytest.raises(ZeroDivisionError):
        store.add([IdempotentAdd([job()], broken)])
    assert store.stored_response("a") is None and store.count(Filter(state="scheduled")) == 1
    first = change_once(store, id, controls.shift(SECOND), idempotent("a"))
    assert change_once(store, id, controls.shift(SECOND), idempotent("a")) == first
    assert store.get(id).due_at == NOW + 61 * SECOND


def test_a_stored_response_is_kept_for_a_day(store, time):
    assert change_once(store, 1, controls.cancel, idempotent("a")).expires_at == NOW + DAY
    time.advance(86_399)
    assert store.prune(10).count == 0
    time.advance(1)
    assert store.prune(10).count == 1 and store.stored_response("a") is None


def test_filters_take_their_text_literally(store):
    keys = ["a%", "a_", "ab", "Ab", "a\U0010ffffz", "b", "a"]
    added = dict(zip(keys, add(store, *(job(key=key, task=key) for key in keys)), strict=True))

    def found(**where):
        records, more = store.page(Filter(**where), FAR, 10)
        assert not more and store.count(Filter(**where)) == len(records)
        return [record.key for record in records]

    assert found(key_prefix="a") == ["a", "a\U0010ffffz", "ab", "a_", "a%"]
    assert found(key_prefix="a%") == found(key="a%") == found(task="a%") == ["a%"]
    assert found(key_prefix="a", state="paused") == []
    records, more = store.page(Filter(key_prefix="a"), added["ab"], 1)
    assert (ids(records), more) == ([added["a_"]], True)


def test_settings_are_shared_and_updated_atomically(store, connect):
    def bump(_):
        return update_setting(connect(), "n", lambda old: str(int(old or 0) + 1))

    before = store.settings()
    with ThreadPoolExecutor(4) as pool:
        assert sorted(map(int, pool.map(bump, range(12)))) == list(range(1, 13))
    assert connect().settings() == before | {"n": "12"}


def test_making_a_store_is_logged_with_its_place_and_opening_one_is_not(db, caplog):
    for _ in range(2):
        (app := App(db)).jobs.count()
        app.close()
    assert caplog.messages == [f"created new tables for Betimes in {app.client.store.location}"]


def test_pruning_takes_few_large_jobs_at_a_time(store, worker):
    text = f'"{"x" * 1_000_000}"'
    add(store, *[job(retain=0, payload=text)] * 10, *[job(retain=0)] * 10)
    while claims := claim(store, worker):
        results = [None if each.payload == text else text for each in claims]
        store.complete([Outcome(c, "done", result=r) for c, r in zip(claims, results, strict=True)])
    assert [store.prune(100) for _ in range(3)] == [Pruned(9, True)] * 2 + [Pruned(2, False)]


def test_pruning_takes_few_large_stored_responses_at_a_time(store, time):
    store.add(
        [
            IdempotentAdd([], IdempotentCall(f"{n}", b"", lambda *_: (200, bytes(3_000_000))))
            for n in range(4)
        ]
    )
    time.advance(86_400)
    assert [store.prune(100) for _ in range(2)] == [Pruned(3, True), Pruned(1, False)]


def test_replace_cancels_every_waiting_job_of_its_key(store, worker):
    waiting = []
    for kind in ("retry", "retry", "unstarted"):
        waiting += add(store, job(key="k", queue=f"task:{len(waiting)}"))
        [taken] = claim(store, worker, queue=f"task:{len(waiting) - 1}")
        store.complete([Outcome(taken, kind, retry_at=FAR)])
    change(store, waiting[0], controls.pause)
    [new] = add(store, job(key="k", if_exists="replace"))
    assert [store.get(id).state for id in (*waiting, new)] == ["cancelled"] * 3 + ["scheduled"]


@pytest.mark.parametrize(
    "end", ["retry", "unstarted", "evicted", "left", "put back", "done", "failed"]
)
def test_a_job_that_is_replaced_while_it_runs_never_begins_again(store, join, end):
    old, follower = add(store, job(key="k", lane="a"), job(lane="a"))
    store.next_due(FAR)
    [running] = claim(store, worker := join())
    # The replacement may be gone by the time that the old job ends.
    change(store, add(store, job(key="k", if_exists="replace"))[0], controls.delete)
    {
        "evicted": lambda: store.evict(worker_record(store, worker)),
        "left": lambda: store.leave(worker),
        "put back": lambda: store.put_back(worker, [old]),
    }.get(end, lambda: store.complete([Outcome(running, end, NOW, NOW, retry_at=NOW)]))()
    assert store.get(old).state == (end if end in ("done", "failed") else "cancelled")
    assert not store.get(old).holds_key
    store.next_due(FAR)
    assert ids(claim(store, join())) == [follower]


def test_a_retry_for_the_stores_own_failure_spends_no_attempt(store, worker):
    add(store, job())
    store.complete([Outcome(claim(store, worker)[0], "retry", retry_at=NOW, spends_attempt=False)])
    assert claim(store, worker)[0].attempt == 1


def test_only_the_named_jobs_of_that_worker_are_put_back(store, worker, join):
    first, second, others = add(store, job(), job(), job())
    claim(store, worker, limit=2), claim(store, join())
    assert store.claimed_by(worker) == {first, second}
    assert store.put_back(worker, [first, others]) == 1
    assert [(each.id, each.attempt) for each in claim(store, worker)] == [(first, 1)]


@pytest.mark.parametrize("limit", [1, 3, 100])
def test_lanes_are_paged_whole(store, worker, limit):
    added = add(store, *(job(lane=lane) for lane in "abbbbbcdeeffffgh"), job())
    store.next_due(FAR)
    [running] = claim(store, worker, limit=1)
    pages, after = [], ""
    while page := store.lane_jobs(after, limit):
        pages.append(page)
        after = max(record.lane for record in page)
    assert sorted(id for page in pages for id in ids(page)) == added[1:-1]
    assert running.lane == "a" and (len(pages) == 1) == (limit == 100)


def test_a_stored_result_that_is_not_json_hides_no_job(store, worker):
    [id] = add(store, job())
    store.complete([Outcome(claim(store, worker)[0], "done", result="{oops")])
    assert store.get(id).job(NOW).result == "{oops"


def test_origins_come_in_pages_and_every_page_has_the_other_queues(store):
    origins = [f"url:http://{name}:80" for name in "abcde"]
    add(store, job(), *(job(-n, queue=queue, priority=n) for queue in origins for n in (1, 2)))
    assert store.next_due_page(NOW, "url:", 0) == {"task:a": NOW}
    for after, page in (
        ("url:", origins[:2]),
        (origins[1], origins[2:4]),
        (origins[3], origins[4:]),
    ):
        expected = {"task:a": NOW} | dict.fromkeys(page, NOW - 2 * SECOND)
        assert store.next_due_page(NOW, after, 2) == expected


def test_an_error_that_an_earlier_release_stored_is_shown_without_the_urls_secrets(store, worker):
    [id] = add(store, job(url="https://a.example/hooks/s3cretpath"))
    error = "https://a.example answered 404 'no route for /hooks/s3cretpath'"
    store.complete([Outcome(claim(store, worker)[0], "failed", error=error)])
    [attempt] = (record := store.get(id)).failed_attempts()
    assert record.job(NOW).error == attempt.error == error.replace("hooks/s3cretpath", "***")
