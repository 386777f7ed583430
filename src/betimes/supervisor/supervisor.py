"""The parent process: starts the children, replaces one that dies or freezes, and stops them."""

import logging
import os
import select
import signal
import socket
import time
from collections.abc import Callable
from contextlib import closing, suppress

import psutil

from betimes.app import App
from betimes.model.errors import StoreError
from betimes.monitor.liveness import Liveness
from betimes.supervisor import subprocesses
from betimes.supervisor.config import ServiceConfig, StartError, StartReport
from betimes.supervisor.handle import CHECK_SECONDS, STOP_SPREAD_SECONDS, Child

log = logging.getLogger("betimes")

EXIT_SECONDS = 2.0
"""After the grace period, for cancelled handlers to clean up and for the app's exit hooks."""


def supervise(config: ServiceConfig, on_ready: Callable[[StartReport], None]) -> None:
    """Run until SIGINT or SIGTERM. A second signal cuts the grace period short."""
    stop_requests: list[float] = []

    def request_stop(number: int, _: object) -> None:
        now = time.monotonic()
        if (
            number == signal.SIGINT
            or not stop_requests
            or now > stop_requests[0] + STOP_SPREAD_SECONDS
        ):
            stop_requests.append(now)

    signalled, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGINT, request_stop)
    signal.signal(signal.SIGTERM, request_stop)
    # A script may have started these, and then replaced itself by this program.
    inherited = [process.pid for process in psutil.Process().children()]
    subprocesses.adopt_orphans()

    def kill_leftovers() -> None:
        servers = [child.process.pid for child in children if child.role != "worker"]
        subprocesses.kill_descendants(spared=inherited + servers)

    liveness_fd = Liveness.new_file()
    children = [Child(role, config, liveness_fd, kill_leftovers) for role in config.roles]

    def wait(*times: float | None) -> None:
        """Until something happens, or the first of these monotonic times."""
        running = {child.lifeline: child for child in children if child.is_running}
        timeout = min([CHECK_SECONDS, *(max(at - time.monotonic(), 0) for at in times if at)])
        for readable in select.select([signalled, *running], [], [], timeout)[0]:
            signalled.recv(1024) if readable is signalled else running[readable].read()
        _reap(children)

    try:
        while not stop_requests and not all(child.report for child in children):
            wait()
            for child in children:
                if child.report and child.report.error and not stop_requests:
                    raise StartError(child.report.error)
        if children[0].report and not stop_requests:
            on_ready(children[0].report)
        while not stop_requests:
            for child in children:
                child.keep_alive()
            if all(child.has_drained for child in children):
                return log.info("nothing more is due")
            wait(*(child.restart_at for child in children))
        log.info("stopping; running jobs have %g s to finish", config.grace)
    finally:
        deadline = time.monotonic() + config.grace + EXIT_SECONDS
        told: set[tuple[Child, bool]] = set()
        while len(stop_requests) < 2 and time.monotonic() < deadline:
            # One that is starting is told again when it reports: its app may have taken the signal.
            running = {(child, child.report is None) for child in children if child.is_running}
            if not running:
                break
            for child, _ in running - told:
                child.process.terminate()
            told = running
            wait(deadline)
        for child in children:
            child.kill()
            if child.role == "worker" and child.process.returncode and child.store_address:
                _hand_back(child.store_address)


def _reap(children: list[Child]) -> None:
    """Collect the statuses of the children, and of the orphans that this process has adopted."""
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            for child in children:
                if child.process.pid == ended[0] and child.is_running:
                    child.process.returncode = os.waitstatus_to_exitcode(ended[1])
                    if select.select([child.lifeline], [], [], 0)[0]:
                        child.read()
                    child.kill()


def _hand_back(store_address: str) -> None:
    """Free the jobs of a worker that has been killed, for which other machines would wait."""
    from betimes.worker.maintenance.cron import CronScheduler

    try:
        with closing(App(store_address)) as app:
            store = app.client.store
            # The worker may have been unable to, if one of its jobs held SQLite's write lock.
            for exited in [each.id for each in store.workers() if each.exited]:
                store.mark_stopping(exited)
            if freed := sum(store.evict(each) or 0 for each in store.workers() if each.exited):
                log.warning("%d jobs did not finish in time; they will run again", freed)
            CronScheduler(app.client, []).withdraw_unserved()
    except StoreError as error:
        log.error("could not hand back this worker's jobs; another worker will: %s", error)
