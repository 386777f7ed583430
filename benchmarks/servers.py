"""The servers that hold jobs, on loopback, with their files in the checkout."""

import os
import shutil
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import psycopg

from benchmarks.harness import scratch_folder
from tests.support.daemons import Daemon, free_port, is_listening
from tests.support.databases import PASSWORD, USER, Server, postgresql_program

SOCKET = "store.sock"
"""Relative to a trial's folder, since a socket's path must be short."""


@contextmanager
def broker(kind: str, folder: Path, options: Sequence[str]) -> Iterator[str]:
    """Run Redis or beanstalkd, and give its address: `SOCKET` if the options name that."""
    port, server = free_port(), Daemon(folder, {})
    is_local = any(SOCKET in option for option in options)
    command = {
        "redis": ["redis-server", "--bind", "127.0.0.1", "--port", str(port)],
        "beanstalkd": ["beanstalkd", *([] if is_local else ["-l", "127.0.0.1", "-p", str(port)])],
    }[kind]
    try:
        server.start(
            [*command, *options],
            (folder / SOCKET).is_socket if is_local else lambda: is_listening(port),
        )
        yield SOCKET if is_local else f"127.0.0.1:{port}"
    finally:
        server.stop(signal.SIGKILL)


@contextmanager
def postgresql() -> Iterator[Server]:
    """At its defaults, so every commit is synced."""
    initdb, port = postgresql_program("initdb"), free_port()
    url = f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{port}/{{name}}"
    with scratch_folder() as folder:
        # It refuses to run as root.
        is_root = os.geteuid() == 0
        if is_root:
            shutil.chown(folder, "nobody")
        process = Daemon(folder, {"user": "nobody", "extra_groups": []} if is_root else {})
        process.write("password", PASSWORD)
        options = ["--auth=md5", "--encoding=UTF8", "--locale=C", "--no-sync"]
        process.run(initdb, "-D", "data", "-U", USER, "--pwfile=password", *options)
        command = [initdb.with_name("postgres"), "-D", "data", "-k", ""]
        server = Server(
            process,
            [*command, "-h", "127.0.0.1", "-p", str(port)],
            url,
            lambda: psycopg.connect(url.format(name="postgres"), autocommit=True),
        )
        try:
            server.start()
            yield server
        finally:
            process.stop(signal.SIGQUIT)


@contextmanager
def database(server: Server) -> Iterator[str]:
    """Dropped afterwards, so that vacuuming it does not slow the next entrant."""
    url = server.create_database()
    try:
        yield url
    finally:
        server.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")
