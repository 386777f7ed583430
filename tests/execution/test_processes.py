"""The processes of a worker's pools."""

import os

import psutil
import pytest

from betimes import App
from betimes.model.pool_limits import PoolLimits, parse_memory
from betimes.worker.pools import processes
from tests.execution import tasks
from tests.support import eventually


def result(job):
    return tasks.app.jobs.wait(job.id, timeout=60).result


def test_a_timeout_on_a_plain_def_runs_it_in_a_process_that_is_killed(shared, work):
    work(shared, limits=PoolLimits(processes=1))
    before = result(tasks.nap.enqueue(0))
    error = shared.jobs.wait(tasks.nap.enqueue(600).id, timeout=60).error
    assert error.startswith("TimeoutError: killed after its timeout of 0.5 s")
    assert len({os.getpid(), before, result(tasks.nap.enqueue(0))}) == 3
    assert not psutil.pid_exists(before)


def test_tasks_share_processes_that_start_on_demand_and_end_when_idle(shared, work, monkeypatch):
    before = psutil.Process().children()
    work(shared, limits=PoolLimits(processes=1))
    assert result(tasks.HANDLERS["thread"].enqueue("text")) == "text"
    assert psutil.Process().children() == before
    pid = result(tasks.where.enqueue())
    monkeypatch.setattr(processes, "IDLE_SECONDS", 0.5)
    jobs = shared.enqueue_many([tasks.where.prepare(), tasks.where_else.prepare()])
    assert set(map(result, jobs)) == {pid}
    eventually(lambda: not psutil.pid_exists(pid))
    assert result(tasks.where.enqueue()) not in (pid, None)


def test_a_process_is_ready_before_a_timer_needs_it(shared, work):
    before = set(psutil.Process().children())
    job = tasks.where.using(delay=25).enqueue()
    work(shared)
    [child] = eventually(lambda: set(psutil.Process().children()) - before)
    assert result(shared.jobs.reschedule(job.id, delay=0)) == child.pid


def test_a_timer_gets_a_process_ready_although_another_is_busy(shared, work):
    before = set(psutil.Process().children())
    work(shared)
    result(tasks.hold_process.enqueue(0))
    job = tasks.hold_process.enqueue(600)
    eventually(lambda: shared.jobs.get(job.id).state == "running")
    tasks.hold_process.using(delay=29).enqueue(0)
    eventually(lambda: len(set(psutil.Process().children()) - before) == 2)


def test_a_rates_start_is_not_lost_while_a_process_starts(shared, work):
    job = tasks.hourly.enqueue()
    work(shared)
    assert result(job) == "ran"


def test_a_process_is_ready_before_a_cron_tick_needs_it(tmp_path, work, monkeypatch):
    warmed, local = [], App(tmp_path / "betimes.db")
    monkeypatch.setattr(processes.ProcessPool, "warm_up", lambda pool, _: warmed.append(pool))
    local.task(name="t", mode="process", cron=f"{(local.now().second + 25) % 60} * * * * *")(
        lambda: None
    )
    work(local)
    eventually(lambda: warmed)
    assert local.jobs.count() == 0


def test_a_stop_gives_idle_processes_time_for_their_exit_hooks(shared, work, tmp_path):
    worker = work(shared)
    result(tasks.flush_at_exit.enqueue(str(tmp_path / "flushed")))
    worker.stop(grace=30)
    eventually(lambda: not shared.client.store.workers())
    assert (tmp_path / "flushed").exists()


def test_max_jobs_replaces_a_process_between_jobs(shared, work):
    jobs = shared.enqueue_many([tasks.grow.prepare(0)] * 5)
    work(shared, limits=PoolLimits(max_jobs=2))
    pids = list(map(result, jobs))
    assert [pids.index(pid) for pid in pids] == [0, 0, 2, 2, 4]
    assert {shared.jobs.get(job.id).attempt for job in jobs} == {1}


def test_max_memory_replaces_a_process_after_the_job_that_passed_it(shared, work):
    jobs = shared.enqueue_many(map(tasks.grow.prepare, [0, 200, 0]))
    work(shared, limits=PoolLimits(max_memory=parse_memory("190MB")))
    pids = list(map(result, jobs))
    assert [pids.index(pid) for pid in pids] == [0, 0, 2]


def test_a_job_does_not_find_the_folder_that_the_last_one_went_to(shared, work, tmp_path):
    work(shared)
    assert [result(tasks.wander.enqueue(str(tmp_path))) for _ in "12"] == [os.getcwd()] * 2


def test_jobs_wait_unspent_if_no_process_can_load_the_app(tmp_path, work, caplog):
    local = App(tmp_path / "betimes.db")
    job = local.task(name="t", mode="process")(lambda: None).enqueue()
    work(local)
    eventually(lambda: caplog.text.count("task t cannot run") >= 2)
    assert "a global of a module" in caplog.text
    eventually(lambda: local.jobs.get(job.id).attempt == 0)


@pytest.mark.parametrize(
    ("text", "megabytes"), [(512, 512), ("512MB", 512), ("1.5g", 1536), ("2 GiB", 2048)]
)
def test_a_size_is_read_as_people_write_it(text, megabytes):
    assert parse_memory(text) == megabytes << 20


@pytest.mark.parametrize("text", ["0", "-1", "lots", "5 TB", 200_000, 536_870_912])
def test_a_size_that_makes_no_sense_is_refused(text):
    with pytest.raises(ValueError, match="such as 512MB"):
        parse_memory(text)


def test_a_process_finds_tasks_that_are_defined_outside_the_apps_module(site):
    sources = {
        "base": "from betimes import App\napp = App()",
        "mail": "from base import app\napp.task(name='send', timeout=60)(lambda: 'sent')",
        "main": "from base import app\nimport mail",
    }
    for name, source in sources.items():
        (site.folder / f"{name}.py").write_text(source)
    site.worker(app="main:app")
    job = site.jobs.wait(site.add("send", attempts=1).id, timeout=60)
    assert (job.result, job.error) == ("sent", None)
