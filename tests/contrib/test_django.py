"""A real project. DJANGO_PYTHON names an interpreter with another Django than this one's."""

import json
import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from textwrap import dedent
from urllib.parse import unquote, urlsplit

import pytest

from tests.support import databases
from tests.support.site import ROOT, on_both_stores

pytestmark = pytest.mark.interop

PYTHON = os.environ.get("DJANGO_PYTHON", sys.executable)
PRELUDE = """
import asyncio, datetime, time, django
django.setup()
from django.db import transaction
from django.utils import timezone
from shop import letters, tasks
from shop.models import Note

def finished(result):
    for _ in range(3000):
        result.refresh()
        if result.is_finished:
            return result
        time.sleep(0.01)
    raise AssertionError(result)

def notes():
    return list(Note.objects.order_by("id").values_list("text", flat=True))
"""


def python(site, *arguments, status=0):
    done = subprocess.run(
        [PYTHON, *arguments], cwd=site.folder, env=site.env, capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


class Project:
    def __init__(self, site):
        self._site = site
        self.python = partial(python, site)
        shutil.copytree(Path(__file__).parent / "project", site.folder, dirs_exist_ok=True)
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(site.db)}
        if site.url:
            url = urlsplit(site.env.pop("BETIMES_DB"))
            database = {"ENGINE": "django.db.backends.postgresql", "NAME": url.path[1:]}
            database |= {"USER": url.username, "HOST": url.hostname, "PORT": url.port}
            database["PASSWORD"] = unquote(url.password)
        self.configure(database)
        site.env["DJANGO_SETTINGS_MODULE"] = "settings"
        self.python("manage.py", "migrate", "--run-syncdb")

    def configure(self, database):
        self.database, self._site.env["DATABASE"] = database, json.dumps(database)

    def run(self, code):
        return self.python("-c", PRELUDE + dedent(code))

    def start(self, *arguments):
        return self._site.start(PYTHON, "manage.py", "betimes", *arguments).ready()


@pytest.fixture
def project(site):
    return Project(site)


@on_both_stores
def test_tasks_run_with_results_errors_and_signals(site, project):
    server = project.start("serve", "-p", "0")
    project.run("""
        result = tasks.note.enqueue("a", suffix="é")
        assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)
        assert finished(result).return_value == "aé" and result.attempts == 1
        assert result.enqueued_at <= result.started_at <= result.finished_at
        assert tasks.note.get_result(result.id).kwargs == {"suffix": "é"}

        failed = finished(tasks.explode.enqueue())
        [error] = failed.errors
        assert failed.status == "FAILED" and "no note" in error.traceback
        assert error.exception_class_path == "shop.models.Note.DoesNotExist"

        assert finished(asyncio.run(tasks.anote.aenqueue("b"))).return_value == "b"
        assert finished(letters.send.enqueue()).return_value == "sent"

        charged = finished(tasks.charge.enqueue())
        assert [each.exception_class for each in charged.errors] == [KeyError] * 2
        assert notes() == ["aé", "b", "charged on attempt 3"]

        at = timezone.now() + datetime.timedelta(seconds=0.5)
        later = finished(tasks.note.using(run_after=at).enqueue("c"))
        assert later.started_at >= at == later.task.run_after

        for id in ("999", "x", "9" * 30):
            try:
                tasks.note.get_result(id)
            except Exception as error:
                assert type(error).__name__ == "TaskResultDoesNotExist"
            else:
                assert False
    """)
    signals = (site.folder / "signals").read_text().splitlines()
    assert {"1 READY", "1 RUNNING", "1 SUCCESSFUL", "2 FAILED", "5 SUCCESSFUL"} <= set(signals)
    assert "5 FAILED" not in signals and b"shop.tasks.explode" in server.get("/ui/jobs").body
    assert server.post("/v1/jobs", {"task": "shop.tasks.note"}).status == 400


@on_both_stores
def test_an_enqueue_follows_its_transaction_and_jobs_their_priority_and_queue(site, project):
    site.env["NAIVE"] = "1"
    project.run("""
        with transaction.atomic():
            tasks.note.enqueue("rolled back")
            transaction.set_rollback(True)
        with transaction.atomic():
            for priority in (-100, 0, 100, -1, 10, 1):
                result = tasks.note.using(priority=priority).enqueue(str(priority))
            assert tasks.note.get_result(result.id).task.priority == 1
            with transaction.atomic():
                tasks.note.enqueue("rolled back to a savepoint")
                transaction.set_rollback(True)
        tasks.note.using(queue_name="mail").enqueue("mail")
        tasks.note.using(run_after=timezone.now() + datetime.timedelta(hours=1)).enqueue("later")
    """)
    assert site.jobs.list()[0].remaining == pytest.approx(3600, abs=60)
    project.python("manage.py", "betimes", "worker", "--drain", "--queue", "default")
    done = sorted(site.jobs.list(state="done"), key=lambda job: job.started_at)
    assert [job.result for job in done] == ["100", "10", "1", "0", "-1", "-100"]
    assert site.jobs.count() == 8
    assert "shop.tasks.note@mail" in project.python("manage.py", "betimes", "jobs", "list")


@on_both_stores
def test_the_projects_own_tests_can_enqueue(site, project):
    if not site.url:
        assert "TEST NAME" in project.python("manage.py", "test", status=1)
        project.configure(project.database | {"TEST": {"NAME": "test.db"}})
    assert "Found 2 test" in project.python("manage.py", "test", "--noinput")


def test_a_worker_does_not_break_a_transaction_that_reads_before_it_writes(project):
    project.start("worker")
    project.run("""
        with transaction.atomic():
            notes()
            time.sleep(1.2)  # longer than a heartbeat
            result = tasks.note.enqueue("a")
        assert finished(result).return_value == "a"
    """)


@pytest.mark.cluster
@pytest.mark.parametrize("site", ["postgresql"], indirect=True)
def test_a_connection_that_died_between_jobs_fails_no_job(site, project):
    project.start("worker")
    session = "print(finished(tasks.session.enqueue()).return_value)"
    first = int(project.run(session))
    assert databases.query(site.url, f"SELECT pg_terminate_backend({first})") == [(True,)]
    assert int(project.run(session)) != first


def test_the_docs_turn_a_new_project_into_one_with_tasks(site):
    page = (ROOT / "docs/django.md").read_text()
    settings, tasks, calls, options = re.findall(r"^```py\n(.*?)^```", page, re.S | re.M)
    if python(site, "-m", "django", "--version") < "6":
        tasks = tasks.replace("django.tasks", "django_tasks")
    python(site, "-m", "django", "startproject", "mysite", ".")
    python(site, "manage.py", "startapp", "shop")
    (site.folder / "shop/tasks.py").write_text(tasks)
    with (site.folder / "mysite/settings.py").open("a") as file:
        file.write(f'INSTALLED_APPS += ["shop"]\n{settings}{options}')
    assert "READY" in python(site, "manage.py", "shell", "-c", calls)
    python(site, "manage.py", "betimes", "worker", "--drain")
    jobs = json.loads(python(site, "manage.py", "betimes", "jobs", "list", "--json"))
    assert [(job["result"], job["attempts"]) for job in jobs] == [(None, 5), ("sent 81", 5)]
