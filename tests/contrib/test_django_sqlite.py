"""A site on SQLite, under a threaded server and beside a worker."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.contrib.support import PYTHON
from tests.support import eventually
from tests.support.daemons import free_port, is_listening
from tests.support.site import request

pytestmark = pytest.mark.interop

SITE = """
ROOT_URLCONF, ALLOWED_HOSTS = "urls", ["*"]
DATABASES["default"]["OPTIONS"] = {"timeout": 1}
"""
ATOMIC_REQUESTS = 'DATABASES["default"]["ATOMIC_REQUESTS"] = True\n'
DEFERRED = 'DATABASES["default"]["OPTIONS"]["transaction_mode"] = "deferred"\n'
IMMEDIATE = 'DATABASES["default"]["OPTIONS"]["transaction_mode"] = "IMMEDIATE"\n'
WAL = 'DATABASES["default"]["OPTIONS"]["init_command"] = "PRAGMA journal_mode = WAL"\n'
OWN_FILE = """
DATABASES["jobs"] = {"ENGINE": "django.db.backends.sqlite3", "NAME": "jobs.sqlite3"}
OPTIONS["DATABASE"] = "jobs"
"""


class Server:
    def __init__(self, site, project, settings):
        project.add_settings(SITE + settings)
        self._flag, self._port = site.folder / "slow", free_port()
        address = f"127.0.0.1:{self._port}"
        site.start(PYTHON, "manage.py", "runserver", address, "--noreload", "--skip-checks")
        eventually(lambda: is_listening(self._port), 30)

    def status(self, page):
        return request(self._port, "GET", f"/{page}").status

    @contextmanager
    def busy_with(self, page):
        with ThreadPoolExecutor(1) as pool:
            slow = pool.submit(self.status, page)
            eventually(self._flag.exists)
            try:
                yield
            finally:
                self._flag.unlink()
            assert slow.result() == 200

    def assert_a_slow_page_fails_no_other(self):
        with self.busy_with("slow"):
            assert (self.status("read"), self.status("write")) == (200, 200)
        # Django's default journal makes a write fail here, with or without Betimes.
        with self.busy_with("slow?reads"):
            assert self.status("read") == 200


@pytest.mark.parametrize("settings", ["", WAL + IMMEDIATE], ids=["defaults", "immediate"])
def test_a_workers_writes_fail_no_page(site, project, settings):
    server = Server(site, project, settings)
    project.start("worker")
    assert server.status("read_then_write") == 200
    assert server.status("iterate_and_write") == 200


def test_a_slow_page_fails_no_other(site, project):
    server = Server(site, project, "")
    project.start("worker")
    server.assert_a_slow_page_fails_no_other()


def test_a_result_may_be_read_first_in_a_transaction_that_writes(project):
    project.start("worker")
    project.run("""
        result = tasks.note.enqueue("a")
        with transaction.atomic():
            result.refresh()
            time.sleep(1.2)  # longer than a heartbeat
            Note.objects.create()
    """)


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        (ATOMIC_REQUESTS, "Turn ATOMIC_REQUESTS off"),
        (DEFERRED, "Remove transaction_mode"),
        (WAL, '"transaction_mode": "IMMEDIATE"'),
    ],
    ids=["atomic requests", "deferred", "wal"],
)
def test_a_site_that_cannot_share_its_file_is_left_alone_and_told_its_choices(
    site, project, settings, remedy
):
    Server(site, project, settings).assert_a_slow_page_fails_no_other()
    for command in (["check"], ["betimes", "worker", "--drain"]):
        message = project.python("manage.py", *command, status=1)
        assert remedy in message and "file of their own" in message and "PostgreSQL" in message


def test_atomic_requests_work_with_jobs_in_a_file_of_their_own(site, project):
    server = Server(site, project, ATOMIC_REQUESTS + OWN_FILE)
    # All at once, and before any worker has made the store.
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(server.status, ["enqueue"] * 8)) == [200] * 8
    project.start("worker")
    eventually(lambda: project.run("print(len(notes()))") == "8\n", 30)
    assert server.status("read_then_write") == 200
    server.assert_a_slow_page_fails_no_other()


@pytest.mark.cluster
@pytest.mark.parametrize("site", ["postgresql"], indirect=True)
def test_atomic_requests_work_on_postgresql(site, project):
    server = Server(site, project, ATOMIC_REQUESTS + 'DATABASES["default"]["OPTIONS"] = {}')
    project.start("worker")
    assert (server.status("read_then_write"), server.status("enqueue")) == (200, 200)
    server.assert_a_slow_page_fails_no_other()
    assert site.jobs.wait(1, timeout=30).state == "done"
