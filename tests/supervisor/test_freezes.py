"""Workers that cannot get the GIL: for ever, or for a moment at a time."""

import signal
import time

import pytest

from tests.support import eventually
from tests.support.site import TROUBLESOME, is_alive, on_both_stores

pytestmark = pytest.mark.recovery


def beats(site):
    [worker] = site.app.client.store.workers()
    return worker.beats


@on_both_stores
def test_a_job_that_freezes_its_worker_is_isolated_and_other_tasks_run_again(site):
    service = site.worker("--lease", "1", app=TROUBLESOME)
    job = site.add("runaway")
    *_, third = eventually(lambda: site.events(job.id)[2:], 40)
    assert third["parent"] == service.child("worker").pid
    assert site.jobs.wait(site.add("mark").id, timeout=20).state == "done"
    assert site.jobs.get(job.id).attempt == 1
    assert service.log.count("the worker has been frozen for 2 s") == 2
    assert service.log.count("in runaway") == 2


def test_a_worker_that_is_stopped_by_a_signal_is_replaced(site):
    service = site.worker("--lease", "1")
    stopped = service.child("worker")
    stopped.suspend()
    eventually(lambda: not is_alive(stopped))
    assert site.jobs.wait(site.add("mark").id, timeout=20).state == "done"


def test_a_slow_import_a_suspension_and_a_locked_store_are_not_taken_for_a_freeze(site):
    service = site.worker("--lease", "1", app=TROUBLESOME, env={"SLOW_IMPORT": "3"})
    worker = service.child("worker")
    with site.between_writes():
        service.freeze()
        time.sleep(3)
        service.signal(signal.SIGCONT)
        time.sleep(3)
    assert site.jobs.wait(site.add("gate", {"name": "."}).id, timeout=20).result == worker.pid
    assert "frozen" not in service.log


@on_both_stores
def test_handlers_that_keep_taking_the_gil_cost_neither_the_lease_nor_the_store(site):
    service = site.worker("--lease", "5", app=TROUBLESOME)
    jobs = site.add_many([("crunch", {"seconds": 0.1}, {})] * 32)
    eventually(lambda: len(site.events()) >= 24, 40)
    before = beats(site)
    others = [site.add("mark") for _ in range(5)]
    eventually(lambda: beats(site) >= before + 5)
    assert {site.jobs.wait(job.id, timeout=20).state for job in others} == {"done"}
    (site.folder / "open").touch()
    site.settled()
    assert len(site.events()) == len(jobs) + len(others)
    assert "WARNING" not in service.log and "ERROR" not in service.log
