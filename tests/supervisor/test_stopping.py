"""A job goes back to the store only when nothing of its run is left."""

import os
import pty
import signal
import sys
from contextlib import suppress

import psutil
import pytest

from tests.support import eventually
from tests.support.site import TROUBLESOME, is_alive, on_both_stores

pytestmark = pytest.mark.recovery


def converter(site):
    path = site.folder / "converter"
    eventually(path.exists)
    return psutil.Process(int(path.read_text()))


@pytest.mark.parametrize("task", ["gate", "offloaded"])
@on_both_stores
def test_a_job_stays_with_its_worker_while_its_thread_runs_beside_exit_hooks(site, task):
    service = site.worker("--grace", "0", app=TROUBLESOME)
    job = site.add(task, {"name": "never"})
    eventually(site.events)
    (site.folder / "flush-slowly").touch()
    service.process.terminate()
    eventually((site.folder / "flushing").exists)
    worker = service.child("worker")
    assert site.jobs.get(job.id).state == "running" or not is_alive(worker)
    (site.folder / "flush-slowly").unlink()
    assert service.process.wait(20) == 0
    assert (site.jobs.get(job.id).state, site.jobs.get(job.id).attempt) == ("scheduled", 0)


@pytest.mark.parametrize("how", ["the grace ends", "a second Ctrl-C", "the platform kills all"])
@on_both_stores
def test_deploys_do_not_count_as_the_crashes_that_isolate_a_job(site, how):
    for deploys in range(3):
        service = site.worker("--grace", "0" if how == "the grace ends" else "1h")
        job = site.add("gate", {"name": "never"}, key="slow", if_exists="once")
        [event] = eventually(lambda deploys=deploys: site.events()[deploys:])
        assert (event["pid"], event["attempt"]) == (service.child("worker").pid, 1)
        service.signal(signal.SIGINT)
        if how != "the grace ends":
            eventually(lambda: site.app.client.store.workers()[0].is_stopping)
            service.signal(signal.SIGINT if how == "a second Ctrl-C" else signal.SIGKILL)
        service.process.wait(20)
        if how != "the platform kills all":
            assert site.jobs.get(job.id).state == "scheduled"


@pytest.mark.parametrize("task", ["convert", "convert_async", "convert_in_process"])
def test_a_handlers_subprocess_has_ended_when_its_job_is_handed_back(site, task):
    service = site.worker("--grace", "0", app=TROUBLESOME)
    job = site.add(task)
    process = converter(site)
    service.process.terminate()
    eventually(lambda: site.jobs.get(job.id).state != "running")
    assert not is_alive(process)
    job = site.jobs.get(job.id)
    assert (job.state, job.attempt, job.error) == ("scheduled", 0, None)


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux lets a process adopt orphans")
@pytest.mark.parametrize("victim", ["worker", "supervisor"])
def test_a_handlers_subprocess_does_not_outlive_a_crash(site, victim):
    service = site.worker("--grace", "0", app=TROUBLESOME)
    site.add("convert")
    process = converter(site)
    (service.child("worker") if victim == "worker" else service.process).kill()
    eventually(lambda: not is_alive(process))


@pytest.mark.parametrize("task", ["start_daemon", "fork_and_stay"])
@on_both_stores
def test_a_daemon_and_the_scripts_own_processes_are_left_and_hold_nothing_up(site, task):
    script = f'sleep 600 & echo $! > sibling; exec "$0" -m betimes worker {TROUBLESOME} --grace 0'
    service = site.start("sh", "-c", script, sys.executable).ready()
    sibling = psutil.Process(int((site.folder / "sibling").read_text()))
    daemon = psutil.Process(site.jobs.wait(site.add(task).id, timeout=20).result)
    try:
        job = site.add("gate", {"name": "never"})
        eventually(site.events)
        service.child("worker").kill()
        eventually(lambda: site.events()[1:], timeout=9)
        assert service.stop() == 0
        assert site.jobs.get(job.id).state == "scheduled"
        assert is_alive(daemon) and is_alive(sibling)
    finally:
        daemon.kill()


def test_sigterm_to_every_process_and_again_from_a_wrapper_is_one_graceful_stop(site):
    service = site.serve(app=TROUBLESOME)
    jobs = [site.add(task, {"name": "open"}) for task in ("gate", "gate_in_process")]
    eventually(lambda: len(site.events()) == 2)
    server, supervisor = service.child("http"), psutil.Process(service.process.pid)
    for process in [*supervisor.children(recursive=True), supervisor]:
        process.terminate()
    eventually(lambda: "stopping" in service.log)
    supervisor.terminate()
    eventually(lambda: not is_alive(server))
    (site.folder / "open").touch()
    assert service.process.wait(20) == 0
    assert {site.jobs.get(job.id).state for job in jobs} == {"done"}
    assert len(site.events()) == 2 and "ERROR" not in service.log


def test_a_handler_can_be_debugged_on_the_terminal_even_across_a_stall(site):
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    shown = bytearray()

    def prompts():
        with suppress(BlockingIOError):
            shown.extend(os.read(ours, 4096))
        return shown.count(b"(Pdb)")

    # A session's leader takes the first terminal that it opens as its own.
    script = f'exec "$0" -m betimes worker {TROUBLESOME} <>"$1" >&0'
    service = site.start("sh", "-c", script, sys.executable, os.ttyname(theirs)).ready()
    try:
        job = site.add("debug", {"answer": 1})
        eventually(prompts)
        stall = site.add("crunch", {"seconds": 0.3})
        eventually(lambda: site.events(stall.id))
        (site.folder / "open").touch()
        site.jobs.wait(stall.id, timeout=20)
        os.write(ours, b"next\n")
        eventually(lambda: prompts() == 2)
        os.write(ours, b"answer = 42\ncontinue\n")
        # From Python 3.13, pdb stops one line earlier.
        assert site.jobs.wait(job.id, timeout=20).result in (42, 43)
        os.write(ours, b"\x03")
        assert service.process.wait(20) == 0
    finally:
        os.close(ours)
        os.close(theirs)
