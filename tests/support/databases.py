"""Throwaway PostgreSQL and MariaDB servers."""

import glob
import itertools
import re
import signal
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

import psycopg
import pymysql

from tests.support.daemons import daemon, find, free_port

USER = "tester"
PASSWORD = "hush-7Qx"

_LIGHT = ["-F", "--shared-buffers=32MB", "--full-page-writes=off", "--autovacuum=off"]

_numbers = itertools.count(1)


class Server:
    """`url` has a place for a database's name, and `connect` connects as the administrator."""

    def __init__(self, process, command, url, connect):
        self.process = process
        self._command = command
        self._url = url
        self._connect = connect

    def start(self):
        self.process.start(self._command, self._is_ready)

    def execute(self, statement):
        with closing(self._connect()) as connection:
            connection.cursor().execute(statement)

    def create_database(self, options=""):
        """The URL of a new, empty database, as a user would write it."""
        name = f"test{next(_numbers)}"
        self.execute(f"CREATE DATABASE {name} {options}")
        return self.url_of(name)

    def url_of(self, name):
        return self._url.format(name=name)

    def _is_ready(self):
        try:
            self._connect().close()
        except (psycopg.OperationalError, pymysql.OperationalError):
            return False
        return True


def query(url, statement):
    """Run a statement in a PostgreSQL database, and return its rows."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return None if cursor.description is None else cursor.fetchall()


def set_clock(url, expression):
    """Make a PostgreSQL store read its time, in microseconds, from an expression."""
    function = "betimes.now() RETURNS bigint LANGUAGE sql VOLATILE"
    query(url, f"CREATE OR REPLACE FUNCTION {function} AS 'SELECT ({expression})::bigint'")


def postgresql_program(name):
    # Debian keeps the server's programs off the PATH, in a folder for each version.
    versions = glob.glob("/usr/lib/postgresql/*/bin")
    versions.sort(key=lambda path: -float(Path(path).parent.name))
    return find("initdb", "postgresql", versions).resolve().with_name(name)


@contextmanager
def postgresql(*, fsync=False):
    """On loopback. Without `fsync` it survives any crash but the machine's."""
    initdb, port = postgresql_program("initdb"), free_port()
    url = f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{port}/{{name}}"
    with daemon(stop=signal.SIGQUIT) as process:
        process.write("password", PASSWORD)
        options = ["--auth=md5", "--encoding=UTF8", "--locale=C", "--no-sync"]
        process.run(initdb, "-D", "data", "-U", USER, "--pwfile=password", *options)
        yield _start_postgresql(process, port, url, [] if fsync else _LIGHT)


@contextmanager
def standby(primary):
    """An asynchronous standby of a PostgreSQL server."""
    port = free_port()
    url = re.sub(r":\d+/", f":{port}/", primary._url)
    with daemon(stop=signal.SIGQUIT) as process:
        source = primary.url_of("postgres")
        process.run(postgresql_program("pg_basebackup"), "-RNcfast", "-Ddata", "-d", source)
        yield _start_postgresql(process, port, url, _LIGHT)


def _start_postgresql(process, port, url, options):
    def connect():
        return psycopg.connect(url.format(name="postgres"), autocommit=True)

    command = [postgresql_program("postgres"), "-D", "data", "-k", process.home]
    server = Server(process, [*command, "-h", "127.0.0.1", "-p", str(port), *options], url, connect)
    server.start()
    return server


@contextmanager
def mariadb():
    """With MariaDB's own defaults, not Debian's: latin1, and statements of up to 16 MiB."""
    program = find("mariadbd", "mariadb-server-core")
    install = find("mariadb-install-db", "mariadb-server-core")
    with daemon(stop=signal.SIGKILL) as process:
        socket = process.home / "socket"
        options = [
            "--no-defaults",
            f"--datadir={process.home}/data",
            "--innodb-log-file-size=16M",
            "--innodb-flush-log-at-trx-commit=0",
            "--debug-no-sync",
        ]
        extra = ["--auth-root-authentication-method=normal", "--skip-test-db", "--force"]
        process.run(install, *options, *extra)

        def connect():
            return pymysql.connect(unix_socket=str(socket), user="root", autocommit=True)

        command = [program, *options, f"--socket={socket}", "--skip-networking"]
        url = f"mysql://{USER}:{PASSWORD}@localhost/{{name}}?unix_socket={quote(str(socket))}"
        server = Server(process, command, url, connect)
        server.start()
        server.execute(f"CREATE USER {USER}@localhost IDENTIFIED BY '{PASSWORD}'")
        server.execute(f"GRANT ALL ON *.* TO {USER}@localhost")
        yield server
