import pytest

from betimes.execution.executor import Executor
from betimes.execution.outcome import Rules
from betimes.store import Claim
from betimes.worker.lease import Lease


@pytest.fixture
def leases(still):
    made = [Lease(still.client.store, 10, [], lambda: None) for _ in range(2)]
    for lease in made:
        lease.renew()
    yield made
    for lease in made:
        lease.release()


def test_a_silent_worker_stops_starting_jobs_before_it_can_be_evicted(still, leases, time):
    silent, watcher = leases
    id, seconds = silent.worker, 0
    while len(still.client.store.workers()) == 2:
        assert silent.covers(id) == (seconds < 8)
        time.advance(1)
        watcher.renew()
        seconds += 1
    assert seconds == 10
    silent.renew()
    assert silent.covers(silent.worker) and not silent.covers(id)


def test_a_pause_that_all_workers_shared_evicts_nobody(still, leases, time):
    before = [lease.worker for lease in leases]
    time.advance(3600)
    for lease in reversed(leases):
        lease.renew()
    assert [lease.worker for lease in leases] == before
    assert all(lease.covers(lease.worker) for lease in leases)


def test_no_job_starts_early_or_without_its_lease(still, leases, time):
    lease, now, outcomes = leases[0], time.micros, []
    claim = Claim(1, 1, 1, lease.worker, "t", None, None, 0, 5, now, now + 1, now, 1, 1, "{}", None)
    executor = Executor(Rules(), still.client.store.clock, lease.covers, outcomes.append)

    def run():
        executor.run(lambda _: None, [claim])
        return outcomes.pop().kind

    assert run() == "unstarted"
    time.advance(9)
    assert run() == "unstarted"
    lease.renew()
    assert run() == "done"
