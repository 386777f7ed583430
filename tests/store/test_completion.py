"""The transition that ends a job, in a transaction of its own and in a handler's."""

from contextlib import contextmanager

import pytest

from betimes import KeyHeld, StoreBusy
from betimes.client.connections import caller_connection_of
from betimes.store import Filter, Outcome, completion
from betimes.store.completion import complete
from tests.store.support import NOW, add, claim, job


def follow_up(ended):
    return [job(queue="task:next", task="next", key=f"{ended.id} {ended.state} {ended.result}")]


def takes_held_key(ended):
    return [*follow_up(ended), job(key="held")]


def raises(ended):
    raise ValueError("no \0 \udc80 follow-up")


def count_follow_ups(store):
    return store.count(Filter(task="next"))


@contextmanager
def handler_transaction(store, worker):
    with store.wait_to_write(), store.connect("write") as connection:
        with store.guard(caller := caller_connection_of(connection), worker):
            caller.is_guarded = True
        yield caller


def test_done_and_failed_jobs_get_their_follow_ups_once(store, worker):
    done, failed, *_ = add(store, *[job()] * 5)
    claims = claim(store, worker)
    outcomes = [
        Outcome(claims[0], "done", result="7", follow_ups=follow_up),
        Outcome(claims[1], "failed", error="E", follow_ups=follow_up),
        Outcome(claims[2], "retry", retry_at=NOW, follow_ups=follow_up),
        Outcome(claims[3], "done", follow_ups=lambda ended: []),
        Outcome(claims[4], "done"),
    ]
    assert [complete(store, outcomes) for _ in range(2)] == [5, 0]
    assert store.get(f"{done} done 7") and store.get(f"{failed} failed None")
    assert count_follow_ups(store) == 2


@pytest.mark.parametrize(("refused", "cause"), [(takes_held_key, "'held' is held"), (raises, "no")])
def test_a_refused_follow_up_fails_its_job_and_no_other(store, worker, monkeypatch, refused, cause):
    monkeypatch.setattr(completion, "MAX_WITH_FOLLOW_UPS", 3)
    added = add(store, *[job()] * 6)
    add(store, job(3600, key="held"))
    claims = claim(store, worker)
    outcomes = [Outcome(each, "done", follow_ups=follow_up) for each in claims]
    outcomes[1] = Outcome(claims[1], "done", result="1", follow_ups=refused)
    outcomes[4] = Outcome(claims[4], "failed", error="E: own", follow_ups=refused)
    assert complete(store, outcomes) == 6
    records = [store.get(id) for id in added]
    assert [each.state for each in records] == ["done", "failed", "done", "done", "failed", "done"]
    assert "follow-up" in records[1].error and cause in records[1].error
    assert records[4].error == f"E: own\n{records[1].error}"
    assert count_follow_ups(store) == 4


def test_a_busy_store_while_follow_ups_are_made_fails_no_job(store, worker):
    def busy(ended):
        raise StoreBusy("try again")

    [id] = add(store, job())
    with pytest.raises(StoreBusy):
        complete(store, [Outcome(claim(store, worker)[0], "done", follow_ups=busy)])
    assert store.get(id).state == "running"


def test_follow_ups_commit_or_roll_back_with_a_handlers_transaction(store, worker):
    [id] = add(store, job())
    add(store, job(3600, key="held"))
    [running] = claim(store, worker)
    with pytest.raises(KeyHeld), handler_transaction(store, worker) as caller:
        complete(store, [Outcome(running, "done", follow_ups=takes_held_key)], caller)
    with pytest.raises(ZeroDivisionError), handler_transaction(store, worker) as caller:
        assert complete(store, [Outcome(running, "done", follow_ups=follow_up)], caller) == 1
        raise ZeroDivisionError
    assert (store.get(id).state, count_follow_ups(store)) == ("running", 0)
    for stood in (1, 0):
        with handler_transaction(store, worker) as caller:
            outcome = Outcome(running, "done", follow_ups=follow_up)
            assert complete(store, [outcome], caller) == stood
    assert (store.get(id).state, count_follow_ups(store)) == ("done", 1)
