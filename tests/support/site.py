import fcntl
import http.client
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from betimes import App
from betimes.operations.requests import JobRequest, cli_router
from tests.support import databases, eventually
from tests.support.clocks import SharedClock

ROOT = Path(__file__).parents[2]
VILLAGE = "tests.support.village:app"
TROUBLESOME = "tests.supervisor.troublesome:app"

on_both_stores = pytest.mark.parametrize(
    "site", ["sqlite", pytest.param("postgresql", marks=pytest.mark.cluster)], indirect=True
)


class Site:
    """Runs `betimes` in one folder, on one store, and ends whatever it started."""

    def __init__(self, folder, url=None):
        self.folder = folder
        self.url = url
        self.db = url or folder / "betimes.db"
        self.shared = SharedClock(folder / "clock")
        self.app = App(self.db, clock=self.shared.clock)
        self.jobs = self.app.jobs
        self.env = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(folder)}
        # Reading the machine's certificates is a third of a worker's start.
        self.env["SSL_CERT_FILE"] = os.devnull
        if url is not None:
            self.env["BETIMES_DB"] = url
        self._services = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for service in self._services:
            service.kill()
            print(service.log[-5000:])
        self.app.close()

    def start(self, *command, env=None):
        service = Service(command, self.folder, self.env | (env or {}), len(self._services))
        self._services.append(service)
        return service

    def serve(self, *options, app=VILLAGE, port=0, env=None):
        arguments = ["serve", *([app] if app else []), "-p", str(port), *options]
        return self.start(sys.executable, "-m", "betimes", *arguments, env=env).ready()

    def worker(self, *options, app=VILLAGE, env=None):
        return self.start(sys.executable, "-m", "betimes", "worker", app, *options, env=env).ready()

    def run(self, *arguments, env=None):
        return subprocess.run(
            [sys.executable, "-m", "betimes", *map(str, arguments)],
            cwd=self.folder,
            env=self.env | (env or {}),
            capture_output=True,
            text=True,
            timeout=60,
        )

    def add(self, task, payload=None, **options):
        return self.add_many([(task, payload, options)])[0]

    def add_many(self, calls):
        """Enqueue from this process, for tasks that a server or worker has announced."""
        router, client = (
            cli_router(self.app.client, self.app.tasks.values()),
            self.app.client,
        )
        jobs = [
            router.new_job(JobRequest(task, **options), client.stamp(), payload or {})
            for task, payload, options in calls
        ]
        return [each.record.job(client.now()) for each in client.commits.add(jobs)]

    def events(self, id=None):
        path = self.folder / "events"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [event for event in map(json.loads, lines) if id in (None, event["id"])]

    def settled(self, timeout=60):
        # In this order, a job cannot slip from one count to the other unseen, save by a retry.
        def is_quiet():
            return not any(self.jobs.count(state=s) for s in ("scheduled", "running", "scheduled"))

        eventually(is_quiet, timeout)

    def step(self, wall=0, monotonic=0):
        """Step the clocks of every process, and of the store."""
        self.shared.step(wall, monotonic)
        if self.url is not None:
            real = "extract(epoch FROM clock_timestamp()) * 1000000"
            databases.set_clock(self.url, f"{real} + {self.shared.offset // 1000}")

    @contextmanager
    def between_writes(self):
        """Hold SQLite's write lock, so that a process frozen now is not holding it."""
        if self.url is not None:
            yield
            return
        with open(f"{self.db}-lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


class Service:
    """A process group that the test started."""

    def __init__(self, command, folder, env, number):
        self._log, self._out = folder / f"log{number}", folder / f"out{number}"
        with self._log.open("w") as log, self._out.open("w") as out:
            self.process = subprocess.Popen(
                command, cwd=folder, env=env, stdout=out, stderr=log, start_new_session=True
            )
        self._is_gone = False

    @property
    def log(self):
        return self._log.read_text()

    @property
    def out(self):
        return self._out.read_text()

    def ready(self, timeout=30):
        eventually(lambda: "Betimes is" in self.log or self.process.poll() is not None, timeout)
        assert self.process.poll() is None, self.log
        if found := re.search(r"serving on http://.*:(\d+)", self.log):
            self.port = int(found[1])
        return self

    def children(self):
        return psutil.Process(self.process.pid).children()

    def child(self, role):
        for child in self.children():
            with suppress(psutil.Error):
                if role in child.cmdline() and "betimes.supervisor.child" in child.cmdline():
                    return child
        return None

    def signal(self, number):
        os.killpg(self.process.pid, number)

    def freeze(self):
        self.signal(signal.SIGSTOP)
        threads = [thread.id for child in self.children() for thread in child.threads()]
        watched = threads if psutil.LINUX else [child.pid for child in self.children()]

        def has_stopped(id):
            with suppress(psutil.NoSuchProcess):
                return psutil.Process(id).status() == psutil.STATUS_STOPPED
            return True

        eventually(lambda: all(map(has_stopped, watched)))

    def kill(self):
        if not self._is_gone:
            self._is_gone = True
            children = self.children() if self.process.poll() is None else []
            with suppress(ProcessLookupError, PermissionError):
                self.signal(signal.SIGKILL)
            self.process.wait()
            eventually(lambda: not any(map(is_alive, children)))

    def stop(self):
        self.process.terminate()
        return self.process.wait(40)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.request("POST", path, body, **options)

    def request(self, method, path, body=None, headers=None):
        return request(self.port, method, path, body, headers)


@dataclass
class Answer:
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def request(port, method, path, body=None, headers=None, timeout=30):
    if isinstance(body, dict | list):
        body = json.dumps(body)
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)) as connection:
        connection.connect()
        # A server that refuses a large body may answer and hang up before all of it is sent.
        with suppress(BrokenPipeError, ConnectionResetError):
            connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())


def is_alive(process):
    """A killed process holds its files until its last thread has gone."""
    try:
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.Error:
        return False
