"""One child process, as its supervisor sees it."""

import logging
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from betimes.monitor.liveness import Liveness
from betimes.supervisor.config import Role, ServiceConfig, StartReport

log = logging.getLogger("betimes")

DUMP_STACKS = signal.SIGUSR2
"""Makes a child write its threads' stacks to its lifeline, even while C code holds the GIL."""

CHECK_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 5.0
"""A process that has lived for this long is restarted at once."""

STOP_SPREAD_SECONDS = 1.0
"""SIGTERMs that arrive within this time, by any route, are one request to stop."""


class Child:
    """Its lifeline is a socket: the config goes down it, and a `StartReport` comes up.

    Each side learns from the socket's closing that the other has ended. A worker also closes its
    side to ask to be killed.
    """

    def __init__(
        self,
        role: Role,
        config: ServiceConfig,
        liveness_fd: int,
        kill_leftovers: Callable[[], None],
    ) -> None:
        self.role = role
        self._config = config
        self._liveness_fd = liveness_fd
        self._liveness = Liveness(config.lease, liveness_fd)
        self._kill_leftovers = kill_leftovers
        self._backoff = 0.0
        self.store_address = ""
        self._start()

    def _start(self) -> None:
        self.lifeline, theirs = socket.socketpair()
        self.lifeline.setblocking(True)
        with theirs:
            fds = [theirs.fileno(), self._liveness_fd]
            command = [sys.executable, "-Pm", "betimes.supervisor.child", self.role, *map(str, fds)]
            self.process = subprocess.Popen(command, pass_fds=fds)
            # Not on the command line, where the token would show in the process list.
            self.lifeline.sendall(msgspec.json.encode(self._config) + b"\n")
        self.report: StartReport | None = None
        self.restart_at: float | None = None
        self._received = b""
        self._started_at = self._checked_at = time.monotonic()
        self._last_ran_at = self._frozen_seconds = 0.0

    @property
    def is_running(self) -> bool:
        return self.lifeline.fileno() != -1

    @property
    def has_drained(self) -> bool:
        return self._config.drain and self.process.returncode == 0

    def read(self) -> None:
        """Call when the lifeline is readable."""
        with suppress(OSError):
            if data := self.lifeline.recv(65_536):
                self._received += data
                if self.report is None and self._received.endswith(b"}\n"):
                    self.report = msgspec.json.decode(
                        self._received.splitlines()[-1], type=StartReport
                    )
                    self.store_address = self.report.store_address or self.store_address
                return
        self.kill()

    def kill(self) -> None:
        """End whatever is left of it. A process that has already exited keeps its status."""
        if self.is_running:
            if self.role == "worker":
                self._kill_leftovers()
            self.process.kill()
            self.process.wait()
            self.lifeline.close()
            self._ended_at = time.monotonic()
            error = f"the {self.role} process ended while it was starting"
            self.report = self.report or StartReport(error=error)

    def keep_alive(self) -> None:
        """Replace the process if it has frozen or ended: at once, unless it keeps ending."""
        if self.is_running and self._has_frozen():
            stacks, seconds = self._stacks(), self._liveness.timeout
            log.error("the worker has been frozen for %g s; killing it%s", seconds, stacks)
            self.kill()
        if self.is_running or self.has_drained:
            return
        now = time.monotonic()
        # A platform that stops every process may reach this one just before the supervisor.
        if self.process.returncode == 0 and now < self._ended_at + STOP_SPREAD_SECONDS:
            return
        if self.restart_at is None:
            if now - self._started_at > MAX_BACKOFF_SECONDS:
                self._backoff = 0
            self.restart_at = now + self._backoff
            self._backoff = min(max(2 * self._backoff, 0.1), MAX_BACKOFF_SECONDS)
            status = self.process.returncode
            how = f"by signal {-status}" if status < 0 else f"with status {status}"
            why = f" ({self.report.error})" if self.report and self.report.error else ""
            log.error("the %s process ended %s%s; restarting it", self.role, how, why)
        if now >= self.restart_at:
            self._start()

    def _has_frozen(self) -> bool:
        now, last_ran_at = time.monotonic(), self._liveness.last_ran_at
        # After a long gap the supervisor was itself suspended, and the worker with it.
        self._frozen_seconds += min(now - self._checked_at, 2 * CHECK_SECONDS)
        # Until it has reported it has no jobs, and an import may hold the GIL for any time.
        if self.role != "worker" or self.report is None or last_ran_at != self._last_ran_at:
            self._frozen_seconds = 0
        self._checked_at, self._last_ran_at = now, last_ran_at
        return self._frozen_seconds >= self._liveness.timeout

    def _stacks(self) -> str:
        """Where its handlers are, or else all its threads. A stopped process cannot say."""
        self.process.send_signal(DUMP_STACKS)
        self.lifeline.settimeout(0.2)
        dump = b""
        with suppress(OSError):
            while data := self.lifeline.recv(65_536):
                dump += data
        stacks = dump.decode(errors="replace").strip().split("\n\n")
        handlers = [stack for stack in stacks if "/betimes/execution/" in stack]
        return "".join(f"\n{stack}" for stack in handlers or stacks if stack)
