"""Throwaway PostgreSQL and MariaDB servers, reached through Unix sockets in a private folder."""

import glob
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

import psycopg
import pymysql
import pytest

from tests.support import eventually

USER = "tester"
PASSWORD = "hush-7Qx"


class Server:
    def __init__(self, url, connect):
        self._url = url
        self._connect = connect
        self._numbers = itertools.count(1)

    def execute(self, statement):
        """Run a statement as the administrator."""
        with closing(self._connect()) as connection:
            connection.cursor().execute(statement)

    def create_database(self, options=""):
        """The URL of a new, empty database, as a user would write it."""
        name = f"test{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name} {options}")
        return self._url.format(name=name)


@contextmanager
def postgresql():
    # Debian keeps the server's programs off the PATH, in a folder for each version.
    versions = glob.glob("/usr/lib/postgresql/*/bin")
    versions.sort(key=lambda path: -float(Path(path).parent.name))
    programs = _find("initdb", versions, "postgresql").resolve().parent
    with _home() as (home, account):
        (home / "password").write_text(PASSWORD)
        (home / "password").chmod(0o644)
        initdb = [programs / "initdb", "-D", "data", "-U", USER, "--pwfile=password", "--no-sync"]
        _run([*initdb, "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"], home, account)

        def connect():
            return psycopg.connect(
                host=str(home), port=5432, user=USER, password=PASSWORD, dbname="postgres",
                autocommit=True,
            )  # fmt: skip

        command = [programs / "postgres", "-D", "data", "-k", home, "-h", "", "-p", "5432", "-F"]
        with _serving(command, home, account, connect, stop=signal.SIGQUIT):
            place = f"host={quote(str(home))}&port=5432"
            yield Server(f"postgresql://{USER}:{PASSWORD}@/{{name}}?{place}", connect)


@contextmanager
def mariadb():
    """With MariaDB's own defaults, not Debian's: latin1, and statements of up to 16 MiB."""
    daemon = _find("mariadbd", ["/usr/sbin"], "mariadb-server-core")
    install = _find("mariadb-install-db", [], "mariadb-server-core")
    with _home() as (home, account):
        socket = home / "socket"
        options = [
            "--no-defaults",
            f"--datadir={home}/data",
            "--innodb-log-file-size=16M",
            "--innodb-flush-log-at-trx-commit=0",
            "--debug-no-sync",
        ]
        extra = ["--auth-root-authentication-method=normal", "--skip-test-db", "--force"]
        _run([install, *options, *extra], home, account)

        def connect():
            return pymysql.connect(unix_socket=str(socket), user="root", autocommit=True)

        command = [daemon, *options, f"--socket={socket}", "--skip-networking"]
        with _serving(command, home, account, connect, stop=signal.SIGKILL):
            place = f"unix_socket={quote(str(socket))}"
            server = Server(f"mysql://{USER}:{PASSWORD}@localhost/{{name}}?{place}", connect)
            server.execute(f"CREATE USER {USER}@localhost IDENTIFIED BY '{PASSWORD}'")
            server.execute(f"GRANT ALL ON *.* TO {USER}@localhost")
            yield server


def _find(program, folders, package):
    path = shutil.which(program, path=os.pathsep.join([*os.get_exec_path(), *folders]))
    if path is None:
        reason = f"{program} is not installed; on Debian, run: apt-get install {package}"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return Path(path)


@contextmanager
def _home():
    """A folder, and the arguments that start a process as its owner."""
    # Not under pytest's folder: no other user may enter that, and a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="betimes-", dir="/tmp") as name:
        account = {}
        if os.geteuid() == 0:
            # Neither server runs as root.
            shutil.chown(name, "nobody")
            account = {"user": "nobody", "extra_groups": []}
        yield Path(name), account | {"env": os.environ | {"TMPDIR": name}}


def _run(command, home, account):
    done = subprocess.run(command, cwd=home, capture_output=True, text=True, **account)
    assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def _serving(command, home, account, connect, stop):
    with (home / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=home, stdout=log, stderr=log, **account)

    def is_ready():
        assert process.poll() is None, (home / "log").read_text()
        try:
            connect().close()
        except (psycopg.OperationalError, pymysql.OperationalError):
            return False
        return True

    try:
        eventually(is_ready, timeout=60)
        yield
    finally:
        process.send_signal(stop)
        process.wait()
