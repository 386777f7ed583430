"""Process tasks, durable pipelines, and jobs that kill their process."""

import random
import time

import msgspec
import psutil
import pytest

from betimes import App
from betimes.operations.requests import JobRequest, cli_router
from tests.support import eventually
from tests.support.site import on_both_stores

MILL = "tests.support.mill:app"


@pytest.fixture
def add(site):
    def add(task, *payloads, app=site.app):
        router, client = cli_router(app.client, app.tasks.values()), app.client
        requests = [
            JobRequest(task, payload=msgspec.Raw(msgspec.json.encode(each))) for each in payloads
        ]
        jobs = [router.new_job(request, client.stamp()) for request in requests]
        return [each.record.id for each in client.commits.add(jobs)]

    return add


def written(site):
    path = site.folder / "written"
    return set(path.read_text().split()) if path.exists() else set()


def test_a_process_task_runs_retries_times_out_and_crashes_by_itself(site, add):
    worker = site.worker(app=MILL)
    parent = worker.child("worker")
    ids = add("compute", *({"do": do} for do in ("crash", "hang", "retry", "odd", "well", "well")))
    crashed, hung, retried, odd, *others = [site.jobs.wait(id, timeout=40) for id in ids]
    assert (crashed.state, crashed.attempt) == ("failed", 1)
    assert "died 3 times, the last of signal 11" in crashed.error
    assert (hung.state, hung.attempt) == ("failed", 2) and "timeout of 1 s" in hung.error
    assert retried.result[1] == 2
    assert (odd.state, odd.attempt, odd.result) == ("done", 1, None)
    assert all(job.attempt == 1 and job.result[0] != parent.pid for job in others)
    assert worker.child("worker") == parent
    helpers = parent.children()
    assert helpers and worker.stop() == 0
    assert not any(psutil.pid_exists(helper.pid) for helper in helpers)


def test_a_process_task_enqueues_into_the_store_that_the_flag_names(site, add):
    site.worker("--db", "other.db", app=MILL, env={"MILL_DB": "betimes.db"})
    other = App(site.folder / "other.db")
    add("compute", {"do": "enqueue"}, app=other)
    eventually(lambda: other.jobs.count(state="done") == 2)
    assert not site.db.exists()


@on_both_stores
def test_a_job_that_segfaults_its_worker_fails_and_its_neighbours_are_done(site, add):
    site.worker(app=MILL)
    neighbours = add("awaited", {"seconds": 1.5}) + add("batched", 1.5) + add("slow", 1.5)
    neighbours += add("threaded", {"seconds": 1.5}, {"seconds": 1.5})
    [culprit] = add("threaded", {"seconds": -0.3})
    job = site.jobs.wait(culprit, timeout=60)
    assert job.state == "failed" and "signal 11" in job.error
    ends = [site.jobs.wait(id, timeout=60) for id in neighbours]
    assert {(job.state, job.attempt) for job in ends} == {("done", 1)}
    assert ends[2].result == "None"
    assert {site.app.client.store.get(id).queue[:6] for id in neighbours} == {"alone:"}


def test_a_job_that_segfaults_a_stage_fails_and_its_neighbours_are_done(site, add):
    site.worker(app=MILL)
    ids = add("index", *range(30), -1, *range(30, 60))
    ends = [site.jobs.wait(id, timeout=60) for id in ids]
    assert ends.pop(30).error.startswith("stage grind: its worker process died 3 times")
    assert {(job.state, job.attempt) for job in ends} == {("done", 1)}


@on_both_stores
def test_a_durable_pipeline_that_is_killed_finishes_every_job_and_none_too_soon(site, add):
    chance = random.Random(5)
    worker = site.worker(app=MILL)
    add("index", *range(500))
    interrupted = 0
    for _ in range(4):
        before = site.jobs.count(state="done")
        eventually(lambda before=before: site.jobs.count(state="done") > before + 30)
        time.sleep(chance.random() / 5)
        worker.kill()
        interrupted += site.jobs.count(state="running")
        parts = written(site)
        for job in site.jobs.list(state="done"):
            assert {f"{job.payload}.{part}" for part in range(3)} <= parts
        worker = site.worker(app=MILL)
    site.settled()
    assert interrupted and {(job.state, job.attempt) for job in site.jobs.list()} == {("done", 1)}
    assert written(site) == {f"{number}.{part}" for number in range(500) for part in range(3)}
