"""PostgreSQL servers whose data is on the campaign's volume, and a PgBouncer."""

import shutil
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

from tests.support.daemons import Daemon, daemon, find, free_port, is_listening
from tests.support.databases import PASSWORD, USER, postgresql_program

POOL = 4

_SETTINGS = [
    "shared_buffers=32MB",
    "max_connections=250",
    # A small log must soon grow, so a full volume stops it.
    "min_wal_size=2MB",
    "max_wal_size=16MB",
    # A crash then loses any commit that the engine did not itself ask to have synced.
    "synchronous_commit=off",
    "deadlock_timeout=100ms",
]

_PGBOUNCER = f"""
[databases]
postgres = host=127.0.0.1 port={{database}}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {{port}}
unix_socket_dir =
auth_type = md5
auth_file = users
pool_mode = transaction
default_pool_size = {POOL}
log_connections = 0
log_disconnections = 0
; By default it would wait 15 s after each restart of the database, and 120 s for a connection.
server_login_retry = 0.2
query_wait_timeout = 10
"""


def url_of(port: int) -> str:
    return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{port}/postgres"


class Postgres:
    """A server's process, which can be started again on another port."""

    def __init__(self, server: Daemon, data: Path) -> None:
        self.data = data
        self.port = free_port()
        self.url = url_of(self.port)
        self.lock = threading.Lock()
        """Held by whoever is stopping or starting the server."""
        self._server = server

    def create(self) -> None:
        self._server.write("password", PASSWORD)
        options = ["--auth=md5", "--encoding=UTF8", "--locale=C", "--no-sync", "--wal-segsize=1"]
        initdb = postgresql_program("initdb")
        self._server.run(initdb, "-D", self.data, "-U", USER, "--pwfile=password", *options)

    def copy(self, primary: "Postgres") -> None:
        """In place of `create`, to become a standby."""
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        program = postgresql_program("pg_basebackup")
        self._server.run(program, "-d", primary.url, "-D", self.data, *options)

    def start(self, port: int) -> None:
        def is_ready() -> bool:
            try:
                psycopg.connect(url_of(port), connect_timeout=2).close()
            except psycopg.OperationalError:
                return False
            return True

        command = [postgresql_program("postgres"), "-D", self.data, "-k", self._server.home]
        command += ["-h", "127.0.0.1", "-p", str(port), *(f"--{each}" for each in _SETTINGS)]
        self._server.start(command, is_ready)

    def revive(self) -> None:
        if self.lock.acquire(blocking=False):
            # It cannot start on a full volume, or beside the last server's children.
            with suppress(AssertionError):
                if self._server.process.poll() is not None:
                    self.start(self.port)
            self.lock.release()

    def processes(self) -> list[psutil.Process]:
        """The postmaster first; or none, if it is down."""
        if self._server.process is not None and self._server.process.poll() is None:
            with suppress(psutil.Error):
                postmaster = psutil.Process(self._server.process.pid)
                return [postmaster, *postmaster.children()]
        return []

    def stop(self, how: signal.Signals) -> None:
        self._server.process.send_signal(how)
        with suppress(subprocess.TimeoutExpired):
            self._server.process.wait(20)


class Pooler:
    """PgBouncer in transaction mode, with `POOL` connections to the database."""

    def __init__(self, server: Daemon, database: Postgres) -> None:
        self._port = free_port()
        self.url = url_of(self._port)
        self._server = server
        server.write("ini", _PGBOUNCER.format(database=database.port, port=self._port))
        server.write("users", f'"{USER}" "{PASSWORD}"\n')
        self._start()

    def restart(self) -> None:
        self._server.stop(signal.SIGKILL)
        self._start()

    def _start(self) -> None:
        command = [find("pgbouncer", "pgbouncer"), "ini"]
        self._server.start(command, lambda: is_listening(self._port))


@contextmanager
def logged_daemon(log: Path, stop: signal.Signals) -> Iterator[Daemon]:
    """Its log is kept when it ends."""
    with daemon(stop=stop) as server:
        try:
            yield server
        finally:
            with suppress(FileNotFoundError):
                shutil.copyfile(server.home / "log", log)
