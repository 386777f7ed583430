"""The commands of a deploy: `check`, `hold`, `release`, and `worker --only --drain`."""

import pytest
from click.testing import CliRunner

from betimes.cli import main
from tests.support.site import VILLAGE, on_both_stores


@pytest.fixture
def run(site):
    def run(*arguments):
        result = CliRunner().invoke(main, [*arguments, "--db", str(site.db)])
        return result.exit_code, result.output

    return run


def stand_in(site, name):
    return site.app.task(name=name)(lambda **payload: None)


@on_both_stores
def test_check_names_the_jobs_that_the_new_code_cannot_run(site):
    build, gone = stand_in(site, "build"), stand_in(site, "gone")
    build.enqueue(village=1, house="farm")
    assert site.run("check", VILLAGE).stdout.startswith("Checked 1 waiting job in")
    site.app.enqueue_many(build.prepare(village=n) for n in range(7))
    stand_in(site, "plant").enqueue(plots=[{"x": 1, "z": 2}])
    site.jobs.pause(gone.enqueue().id), site.jobs.cancel(gone.enqueue().id)
    result = site.run("check", VILLAGE)
    assert (result.returncode, result.stderr) == (1, "Error: 9 of 10 waiting jobs cannot run\n")
    lines = result.stdout.splitlines()
    assert lines[0].startswith("build: 7 jobs (2, 3, 4, 5, 6, ...): ") and "`house`" in lines[0]
    assert lines[1].startswith("gone: 1 job (10): ") and "aliases=['gone']" in lines[1]
    assert "Plot has no field 'z'" in lines[2]
    ignoring = [f"--ignore={name}" for name in ("build", "gone", "plant")]
    assert site.run("check", VILLAGE, *ignoring).returncode == 0


@on_both_stores
def test_a_draining_worker_runs_what_is_due_of_its_tasks_and_exits(site):
    mark = stand_in(site, "mark")
    site.app.enqueue_many([mark.using(lane="a").prepare()] * 20)
    mark.using(delay=3600).enqueue(), stand_in(site, "single").enqueue()
    stand_in(site, "relay").enqueue(name=".")
    result = site.run("worker", VILLAGE, "--drain", "--only", "mark", env={"BETIMES_ONLY": "x"})
    assert result.returncode == 0 and site.jobs.count(state="done") == 20
    result = site.run("worker", VILLAGE, env={"BETIMES_DRAIN": "1", "BETIMES_ONLY": "mark,relay"})
    assert result.returncode == 0 and site.app.client.store.workers() == []
    assert [job.task for job in site.jobs.list(state="scheduled")] == ["single", "mark"]


def test_only_refuses_a_task_that_does_not_exist(site):
    result = site.run("worker", VILLAGE, "--only", "mrak")
    assert result.returncode == 1 and "no task is named mrak" in result.stderr


def test_many_jobs_and_holds_from_the_command_line(site, run):
    mark = stand_in(site, "mark")
    site.app.enqueue_many(mark.using(delay=60, key=f"v7:{n}").prepare() for n in range(3))
    assert run("jobs", "add", "t", "--url=http://a.example", "--lane=x", "--delay=9")[0] == 0
    assert " x " in run("jobs", "list", "--lane", "x")[1]
    assert run("jobs", "pause", "--key-prefix", "v7:") == (0, "Paused 3 jobs\n")
    assert run("jobs", "reschedule", "--task=mark", "--delay=1h", "--json") == (0, '{"count":3}\n')
    assert run("jobs", "cancel")[0] == run("jobs", "cancel", "1", "--lane", "x")[0] == 2
    assert run("hold")[1].endswith("UTC: everything\n") and "On hold" in run("jobs", "list")[1]
    assert run("release", "mark")[1].startswith("There was no hold on task mark\nOn hold since")
    assert run("release", "--shift") == (0, "Released everything, and shifted 1 job\n")
    assert {job.remaining for job in site.jobs.list(task="mark")} == {3600}
