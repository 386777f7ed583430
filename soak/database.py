"""A PostgreSQL server whose data is on the campaign's volume."""

import shutil
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

from tests.support.daemons import Daemon, daemon, free_port
from tests.support.databases import PASSWORD, USER, postgresql_program

_SETTINGS = [
    "shared_buffers=32MB",
    "max_connections=250",
    # A small log must soon grow, so a full volume stops it.
    "min_wal_size=2MB",
    "max_wal_size=16MB",
    # A crash then loses any commit that the engine did not itself ask to have synced.
    "synchronous_commit=off",
]


class Postgres:
    def __init__(self, server: Daemon, data: Path) -> None:
        initdb, port = postgresql_program("initdb"), free_port()
        self.url = f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{port}/postgres"
        self.lock = threading.Lock()
        """Held by whoever is stopping or starting the server."""
        self._server = server
        server.write("password", PASSWORD)
        options = ["--auth=md5", "--encoding=UTF8", "--locale=C", "--no-sync", "--wal-segsize=1"]
        server.run(initdb, "-D", data, "-U", USER, "--pwfile=password", *options)
        self._command = [initdb.with_name("postgres"), "-D", data, "-k", server.home]
        self._command += ["-h", "127.0.0.1", "-p", str(port), *(f"--{s}" for s in _SETTINGS)]
        server.start(self._command, self._is_ready)

    def revive(self) -> None:
        with self.lock:
            if self._server.process.poll() is not None:
                # It cannot start on a full volume, or beside the last server's children.
                with suppress(AssertionError):
                    self._server.start(self._command, self._is_ready)

    def processes(self) -> list[psutil.Process]:
        """The postmaster first; or none, if it is down."""
        if self._server.process.poll() is None:
            with suppress(psutil.Error):
                postmaster = psutil.Process(self._server.process.pid)
                return [postmaster, *postmaster.children()]
        return []

    def stop(self, how: signal.Signals) -> None:
        self._server.process.send_signal(how)
        with suppress(subprocess.TimeoutExpired):
            self._server.process.wait(20)

    def _is_ready(self) -> bool:
        try:
            psycopg.connect(self.url, connect_timeout=2).close()
        except psycopg.OperationalError:
            return False
        return True


@contextmanager
def postgres(data: Path, log: Path) -> Iterator[Postgres]:
    with daemon(stop=signal.SIGQUIT) as server:
        try:
            yield Postgres(server, data)
        finally:
            with suppress(FileNotFoundError):
                shutil.copyfile(server.home / "log", log)
