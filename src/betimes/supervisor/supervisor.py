"""The parent process: starts the children, restarts one that dies, and stops them."""

import logging
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable

import msgspec

from betimes.monitor.pulse import Pulse
from betimes.supervisor.config import Ready, Role, ServiceConfig, StartError

log = logging.getLogger("betimes")

# After the grace period a worker still has to hand its jobs back.
_LAST_WORDS = 2.0
_STEADY_AFTER = 5.0


class _Child:
    def __init__(self, role: Role, settings: ServiceConfig, pulse: int) -> None:
        self.role = role
        self._pulse = pulse
        self.report: Ready | None = None
        self._settings = settings
        self._backoff = 0.0
        self._start()

    def _start(self) -> None:
        # The settings travel over the socket, which keeps the token out of the process list.
        self.lifeline, theirs = socket.socketpair()
        with theirs:
            files = [theirs.fileno(), self._pulse]
            command = [
                sys.executable,
                "-Pm",
                "betimes.supervisor.child",
                self.role,
                *map(str, files),
            ]
            self.process = subprocess.Popen(command, pass_fds=files)
            self.lifeline.sendall(msgspec.json.encode(self._settings) + b"\n")
        self.is_awaited = True
        self.restart_at: float | None = None
        self._started_at = time.monotonic()

    def hear(self) -> None:
        self.is_awaited = False
        try:
            with self.lifeline.makefile("rb") as lines:
                self.report = msgspec.json.decode(lines.readline(), type=Ready)
        except (OSError, msgspec.DecodeError):
            self.report = Ready(error=f"the {self.role} process ended while it was starting")

    @property
    def has_drained(self) -> bool:
        return self._settings.drain and self.process.poll() == 0

    def revive(self) -> None:
        """Restart the process if it has ended: at once, unless it keeps ending."""
        now = time.monotonic()
        if self.restart_at is None and (status := self.process.poll()) is not None:
            if self.has_drained:
                return
            if self.is_awaited:
                self.hear()
            self.lifeline.close()
            if now - self._started_at > _STEADY_AFTER:
                self._backoff = 0
            self.restart_at = now + self._backoff
            self._backoff = min(max(2 * self._backoff, 0.1), _STEADY_AFTER)
            how = f"by signal {-status}" if status < 0 else f"with status {status}"
            why = f" ({self.report.error})" if self.report and self.report.error else ""
            log.error("the %s process ended %s%s; restarting it", self.role, how, why)
        if self.restart_at is not None and now >= self.restart_at:
            self._start()


def supervise(settings: ServiceConfig, on_ready: Callable[[Ready], None]) -> None:
    """Run until SIGINT or SIGTERM. A second signal cuts the grace period short."""
    signals: list[int] = []
    alarm, ring = socket.socketpair()
    ring.setblocking(False)
    signal.set_wakeup_fd(ring.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    pulse = Pulse.new_file()
    children = [_Child(role, settings, pulse) for role in settings.roles]

    def wait(until: float | None) -> None:
        awaited = {child.lifeline: child for child in children if child.is_awaited}
        timeout = None if until is None else max(until - time.monotonic(), 0)
        for readable in select.select([alarm, *awaited], [], [], timeout)[0]:
            if readable is alarm:
                alarm.recv(1024)
            else:
                awaited[readable].hear()

    try:
        while not signals and any(child.is_awaited for child in children):
            wait(None)
            for child in children:
                if child.report and child.report.error:
                    raise StartError(child.report.error)
        if children[0].report and not signals:
            on_ready(children[0].report)
        while not signals:
            for child in children:
                child.revive()
            if all(child.has_drained for child in children):
                return log.info("nothing more is due")
            wait(min(filter(None, (child.restart_at for child in children)), default=None))
        log.info("stopping; running jobs have %g s to finish", settings.grace)
    finally:
        for child in children:
            child.process.terminate()
        deadline = time.monotonic() + settings.grace + _LAST_WORDS
        while len(signals) < 2 and time.monotonic() < deadline:
            if all(child.process.poll() is not None for child in children):
                break
            wait(deadline)
        for child in children:
            child.process.kill()
            child.process.wait()
