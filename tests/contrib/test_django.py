import json
import re
from textwrap import dedent
from urllib.parse import urlsplit

import psycopg
import pytest

from betimes import App
from tests.contrib.support import python
from tests.support import databases, eventually, proxies
from tests.support.site import ROOT, on_both_stores

pytestmark = pytest.mark.interop

on_postgresql = pytest.mark.parametrize(
    "site", [pytest.param("postgresql", marks=pytest.mark.cluster)], indirect=True
)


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


@on_postgresql
def test_a_connection_that_died_between_jobs_fails_no_job(site, project):
    project.start("worker")
    session = "print(finished(tasks.session.enqueue()).return_value)"
    first = int(project.run(session))
    assert databases.query(site.url, f"SELECT pg_terminate_backend({first})") == [(True,)]
    assert int(project.run(session)) != first


@on_postgresql
def test_many_tasks_share_the_pools_connections_which_close_with_their_threads(site, project):
    source = """
        from django.db import connection
        from shop.tasks import task
    """
    source += "".join(
        f"""
        @task
        def busy{n}():
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_backend_pid(), pg_sleep(0.1)")
                return cursor.fetchone()[0]
        """
        for n in range(16)
    )
    (site.folder / "shop/busy.py").write_text(dedent(source))
    project.add_settings("""
        import gc
        from betimes.worker.pools import threads
        OPTIONS.update(DEFAULTS={}, IMPORTS=["shop.busy"])
        threads.IDLE_SECONDS = 2
        gc.disable()
    """)
    project.run("""
        from shop import busy
        for n in range(128):
            getattr(busy, f"busy{n % 16}").enqueue()
    """)
    project.start("worker")
    site.settled()
    jobs = site.jobs.list()
    sessions = {job.result for job in jobs}
    assert {job.state for job in jobs} == {"done"} and len(sessions) <= 32
    still_open = f"SELECT pid FROM pg_stat_activity WHERE pid = ANY(ARRAY{list(sessions)})"
    eventually(lambda: not databases.query(site.url, still_open))


@on_both_stores
def test_a_rate_is_shared_by_a_tasks_queues(site, project):
    project.add_settings('OPTIONS["TASKS"]["shop.tasks.note"] = {"rate": 0.001}')
    project.run("""
        tasks.note.enqueue("first")
        tasks.note.using(queue_name="mail").enqueue("over the rate")
    """)
    project.start("worker", "--queue", "default")
    site.jobs.wait(1, timeout=30)
    project.start("worker", "--queue", "mail")
    project.run("assert finished(letters.send.enqueue())")
    assert site.jobs.get(2).state == "scheduled"


@on_postgresql
def test_the_last_connection_of_a_pool_is_enough_for_a_transactional_task(site, project):
    project.add_settings('OPTIONS["TASKS"]["shop.tasks.relay"] = {"transactional": True}')
    with proxies.pgbouncer(site.url) as pooled:
        project.configure(project.database | {"PORT": urlsplit(pooled).port})
        project.start("worker")
        with psycopg.connect(pooled) as other:
            other.execute("SELECT 'holds one of the two connections'")
            project.run("""
                with transaction.atomic():
                    result = tasks.relay.enqueue("a")
                    result.refresh()
                assert finished(result).status == "SUCCESSFUL", result.errors
                assert finished(tasks.note.get_result(result.return_value)).return_value == "a"
            """)


@on_postgresql
def test_the_store_takes_djangos_role_and_only_the_options_that_libpq_knows(site, project):
    role = f"{project.database['NAME']}'s Own\\ -c x=%41&"
    databases.query(site.url, f'CREATE ROLE "{role}" SUPERUSER')
    project.database["OPTIONS"] = {"assume_role": role, "options": "-c work_mem=5MB"}
    project.configure(project.database)
    project.add_settings("""
        from psycopg.rows import tuple_row
        DATABASES["default"]["OPTIONS"] |= {
            "row_factory": tuple_row, "autocommit": True, "prepare_threshold": 5, "sslmode": None
        }
    """)
    project.start("worker")
    project.run("assert finished(tasks.note.enqueue('a')).return_value == 'a'")
    owner = "SELECT pg_get_userbyid(nspowner) FROM pg_namespace WHERE nspname = 'betimes'"
    assert databases.query(site.url, owner) == [(role,)]


def test_a_sqlite_database_may_be_named_by_a_uri(site, project):
    project.configure(project.database | {"NAME": f"file:{site.db.name}?mode=rw"})
    project.run("tasks.note.enqueue('a')")
    assert site.jobs.count() == 1


@on_both_stores
def test_commands_that_only_read_create_no_store(site, project):
    assert "no issues" in project.python("manage.py", "check")
    for command in (["jobs", "list"], ["check"], ["secret"]):
        assert "there is no store" in project.python("manage.py", "betimes", *command, status=1)
    assert site.app.client.store.version() == 0


def test_the_docs_turn_a_new_project_into_one_with_tasks(site):
    page = (ROOT / "docs/django.md").read_text()
    settings, tasks, calls, options, own_file = re.findall(r"^```py\n(.*?)^```", page, re.S | re.M)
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

    with (site.folder / "mysite/settings.py").open("a") as file:
        file.write(f'DATABASES["default"]["ATOMIC_REQUESTS"] = True\n{own_file}')
    python(site, "manage.py", "shell", "-c", calls)
    python(site, "manage.py", "betimes", "worker", "--drain")
    assert App(site.folder / "jobs.sqlite3").jobs.get(1).result == "sent 81"


def test_a_webhook_is_no_result_and_its_name_is_not_imported(site, project):
    server = project.start("serve", "-p", "0", "--no-worker", "--allow-host", "127.0.0.1")
    for name in ("shop.tasks.note", "colorsys.name"):
        job = {"task": name, "url": "http://127.0.0.1/", "delay": 900}
        assert server.post("/v1/jobs", job).status == 201
    project.run("""
        import sys
        sys.modules.pop("colorsys", None)
        for id in ("1", "2"):
            try:
                tasks.note.get_result(id)
            except Exception as error:
                assert type(error).__name__ == "TaskResultDoesNotExist"
            else:
                assert False, "a webhook passed for a result"
        assert "colorsys" not in sys.modules
    """)


def test_a_task_with_a_timeout_uses_the_database_and_is_stopped_when_it_overruns(site, project):
    with open(site.folder / "shop/tasks.py", "a") as file:
        file.write("\n\n@task\ndef hang():\n    __import__('time').sleep(600)\n")
    project.add_settings("""
        OPTIONS["TASKS"] = {"shop.tasks.note": {"timeout": 60}, "shop.tasks.hang": {"timeout": 0.2}}
    """)
    project.start("worker")
    project.run("""
        assert finished(tasks.note.enqueue("a")).return_value == "a" and notes() == ["a"]
        stopped = finished(tasks.hang.enqueue())
        assert stopped.status == "FAILED" and "0.2 s" in stopped.errors[0].traceback, stopped
    """)
