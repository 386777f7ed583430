"""Running Debian's servers from a throwaway folder, as root or not."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import eventually


def find(program, package, folders=("/usr/sbin",)):
    """A program that the test cannot do without. In CI its absence is a failure."""
    path = shutil.which(program, path=os.pathsep.join([*os.get_exec_path(), *folders]))
    if path is None:
        reason = f"{program} is not installed; on Debian, run: apt-get install {package}"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return Path(path)


_given = set()


def free_port():
    """Below the range of outgoing connections, so that it stays free while its server is down."""
    for step in range(10_000):
        port = 20_000 + (os.getpid() * 997 + step) % 10_000
        if port not in _given and not is_listening(port):
            _given.add(port)
            return port
    raise AssertionError("no port is free")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Daemon:
    """A server's folder, and its process, which can be stopped and started again."""

    def __init__(self, home, account):
        self.home = home
        self.process = None
        self._account = account

    def run(self, *command):
        done = subprocess.run(
            command, cwd=self.home, capture_output=True, text=True, **self._account
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def write(self, name, text):
        (self.home / name).write_text(text)
        (self.home / name).chmod(0o644)

    @property
    def log(self):
        return (self.home / "log").read_text()

    def start(self, command, is_ready):
        with (self.home / "log").open("a") as log:
            self.process = subprocess.Popen(
                command, cwd=self.home, stdout=log, stderr=log, **self._account
            )
        eventually(lambda: self.process.poll() is not None or is_ready(), timeout=60)
        assert self.process.poll() is None, self.log

    def stop(self, how):
        if self.process is not None:
            self.process.send_signal(how)
            self.process.wait()


@contextmanager
def daemon(stop=signal.SIGTERM):
    # Not under pytest's folder: no other user may enter that, and a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="betimes-", dir="/tmp") as name:
        account = {"env": os.environ | {"TMPDIR": name}}
        if os.geteuid() == 0:
            # These servers refuse to run as root.
            shutil.chown(name, "nobody")
            account |= {"user": "nobody", "extra_groups": []}
        server = Daemon(Path(name), account)
        try:
            yield server
        finally:
            server.stop(stop)
