import json
import stat
import threading

import pytest

from betimes import App
from tests.support import eventually
from tests.support.site import VILLAGE


@pytest.fixture
def jobs(site):
    def run(*arguments):
        result = site.run("jobs", *arguments, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run


def test_a_jobs_life_from_the_command_line(site, jobs):
    added = jobs(
        "add", "build", "village=7", "house=a=b", "--delay=1h", "--key=k", "--app", VILLAGE
    )
    assert added["payload"] == {"village": 7, "house": "a=b"}
    paused = jobs("pause", "--key", "k")
    shifted = jobs("reschedule", added["id"], "--shift", "-30m")
    assert shifted["remaining"] == pytest.approx(paused["remaining"] - 1800)
    assert jobs("list", "--state", "paused") == [shifted] == [jobs("show", added["id"])]
    assert jobs("resume", added["id"])["state"] == "scheduled"
    assert jobs("cancel", "--key", "k")["state"] == "cancelled"
    refused = site.run("jobs", "retry", added["id"])
    assert (refused.returncode, refused.stderr) == (
        1,
        "Error: cannot retry job 1: it is cancelled, not failed\n",
    )
    jobs("delete", added["id"])
    assert jobs("list") == []


def test_without_the_app_a_task_must_be_one_that_a_worker_has_announced(site, jobs):
    site.worker()
    job = jobs("add", "explode", "--payload", '{"message": "boom"}')
    assert job["attempts"] == 1
    assert site.jobs.wait(job["id"], timeout=20).error.startswith("ValueError: boom")
    for arguments, message in [
        (["exploed"], "the tasks are: anything"),
        (["explode", "message=boom"], "needs --app"),
        (["explode", "--payload", "{"], "--payload is not valid JSON"),
        (["explode", "--payload", '"\udcff"'], "--payload"),
        (["mark", "--url", "http://localhost:1/"], "--allow-host localhost:1"),
    ]:
        result = site.run("jobs", "add", *arguments)
        assert result.returncode != 0 and message in result.stderr
    assert site.jobs.count() == 1


def test_tables_show_users_text_as_text(site):
    worker = site.worker()
    key = "[bold]:smile:[/nope]"
    job = site.add("explode", {"message": "\x1b[2J[red]"}, key=key)
    site.jobs.wait(job.id, timeout=20)
    site.add("mark", delay="90m")
    worker.stop()
    listing, shown = site.run("jobs", "list"), site.run("jobs", "show", job.id)
    for text in (listing.stdout, shown.stdout):
        assert key in text and "ValueError: \\x1b[2J[red]" in text and "\x1b" not in text
    assert "1h 29m" in listing.stdout or "1h 30m" in listing.stdout
    assert "Unserved" in listing.stderr and "task mark" in listing.stderr
    assert "--cursor 2" in site.run("jobs", "list", "--limit", "1").stderr


@pytest.mark.parametrize(
    "command", [["jobs", "list"], ["jobs", "add", "a"], ["secret"], ["backup", "copy.db"]]
)
def test_a_mistyped_store_is_not_created(site, command):
    result = site.run(*command, "--db", "typo.db")
    assert result.returncode != 0 and "there is no store at" in result.stderr
    assert not list(site.folder.glob("*.db*"))


def test_a_backup_of_a_busy_store_is_whole_and_runs(site):
    server = site.serve()
    running = site.add("gate", {"name": "open"})
    acknowledged, stop = [], threading.Event()

    def load():
        while not stop.is_set():
            acknowledged.append(server.get("/?operate=mark&delay=1h").json["id"])

    client = threading.Thread(target=load)
    client.start()
    eventually(lambda: len(acknowledged) > 50 and site.events())
    before = set(acknowledged)
    result = site.run("backup", "copy.db")
    stop.set()
    client.join()
    assert result.returncode == 0, result.stderr
    [copy] = site.folder.glob("*copy*")
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    assert "exists" in site.run("backup", "copy.db").stderr
    assert "cannot write the backup" in site.run("backup", "nowhere/copy.db").stderr

    server.kill()
    (site.folder / "open").touch()
    site.worker("--db", "copy.db")
    restored = App(copy).jobs
    assert before <= {job.id for job in restored.list()}
    assert restored.wait(running.id, timeout=5).state == "done"
