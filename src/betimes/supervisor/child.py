"""A supervisor's child: the HTTP server or the worker. Run as `-m`, with a role and two fds."""

import atexit
import faulthandler
import gc
import io
import logging
import os
import resource
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec

from betimes.app import App
from betimes.logs import start_logging
from betimes.model.errors import BetimesError
from betimes.model.pool_limits import PoolLimits
from betimes.monitor.liveness import Liveness
from betimes.operations.requests import http_router
from betimes.supervisor.config import ServiceConfig, StartError, StartReport
from betimes.supervisor.handle import DUMP_STACKS
from betimes.supervisor.loader import load_app, load_asgi
from betimes.supervisor.subprocesses import kill_descendants
from betimes.tasks.registry import announce
from betimes.webhooks.hosts import Policy

log = logging.getLogger("betimes")

Hook = Callable[[], None]


def main(role: str, lifeline: socket.socket, liveness_fd: int) -> int:
    _ignore_signals()
    lifeline.set_inheritable(False)
    lifeline.setblocking(True)
    faulthandler.register(DUMP_STACKS, lifeline)
    os.register_at_fork(after_in_child=partial(_detach_fork, lifeline))
    with lifeline.makefile("rb") as lines:
        config = msgspec.json.decode(lines.readline(), type=ServiceConfig)
    liveness = Liveness(config.lease, liveness_fd)
    os.close(liveness_fd)
    note_running = liveness.note_running if role == "worker" else lambda: None
    watch = partial(_watch_supervisor, lifeline, config.grace, note_running)
    threading.Thread(target=watch, name="betimes-lifeline", daemon=True).start()
    _prepare_process()

    def send(report: StartReport) -> None:
        with suppress(OSError):
            lifeline.sendall(msgspec.json.encode(report) + b"\n")

    try:
        app = load_app(config.app, config.db)
        start_logging(config.log_level, config.log_format, config.app)
        store = app.client.store
        announce(store, app.tasks.values())

        def ready() -> None:
            # Again, because the app may have installed handlers as it was imported.
            _ignore_signals()
            # Start-up's objects are permanent, and a collection that walks them makes timers late.
            gc.freeze()
            tasks = sorted(config.only or app.tasks)
            send(StartReport(store.location, tasks, store_address=store.address))

        if role == "http":
            _serve_http(app, config, liveness, ready)
        else:
            _work(app, config, liveness, ready, partial(_await_kill, lifeline))
    except (StartError, BetimesError) as error:
        send(StartReport(error=str(error)))
        return 1
    return 0


# Each role imports its own libraries, which keeps the other process small and quick to start.
def _serve_http(app: App, config: ServiceConfig, liveness: Liveness, ready: Hook) -> None:
    from betimes.supervisor.listener import listen

    if config.asgi is not None:
        return listen(load_asgi(config.asgi), config.host, config.port, ready)
    from betimes.server import Server

    has_worker = "worker" in config.roles
    router = http_router(app.client, app.tasks.values(), config.allow_hosts, config.forward)
    policy = Policy.of(app.client.store.settings())
    for rule in router.rules:
        if withdrawal := policy.withdrawal_of(rule):
            log.warning(
                "webhooks to %s have been withdrawn, whatever this server's options say; "
                "to undo that, run `betimes hosts allow %s`",
                rule,
                withdrawal,
            )
    server = Server(app, router, config.token, lambda: liveness if has_worker else None)
    listen(server, config.host, config.port, ready)


def _work(
    app: App, config: ServiceConfig, liveness: Liveness, ready: Hook, on_overrun: Hook
) -> None:
    from betimes.worker import Worker

    # How long a timer waits for the GIL while another thread runs Python code.
    sys.setswitchinterval(0.001)
    worker = Worker(
        app,
        lease=config.lease,
        prints=config.forward == "-",
        only=config.only,
        drains=config.drain,
        liveness=liveness,
        limits=msgspec.convert(config, PoolLimits, from_attributes=True),
    )
    signal.signal(signal.SIGTERM, lambda *_: worker.stop(config.grace))
    worker.run(ready, on_overrun)


def _prepare_process() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (65_536, 10_240, hard):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
            break


def _ignore_signals() -> None:
    # Ctrl-C reaches the whole process group, and the supervisor decides what it means. Handlers'
    # subprocesses inherit this, so they too get the grace period.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)


def _detach_fork(lifeline: socket.socket) -> None:
    """In a process that the app has forked, which `multiprocessing` expects SIGTERM to end."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    faulthandler.unregister(DUMP_STACKS)
    lifeline.close()


def _watch_supervisor(lifeline: socket.socket, grace: float, note_running: Hook) -> None:
    """Show the supervisor that this process is not frozen, and stop when the supervisor is gone."""
    while not select.select([lifeline], [], [], 0.25)[0]:
        note_running()
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(grace + 2)
    kill_descendants()
    os._exit(1)


def _await_kill(lifeline: socket.socket) -> None:
    """Have the supervisor end this process and its subprocesses, and only then free its jobs."""
    _run_exit_hooks()
    with suppress(OSError):
        lifeline.shutdown(socket.SHUT_WR)
        lifeline.recv(1)
    # Reached only if the supervisor is gone.
    kill_descendants()
    os._exit(1)


def _run_exit_hooks() -> None:
    atexit._run_exitfuncs()
    with suppress(OSError, ValueError):
        sys.stdout.flush()


if __name__ == "__main__":
    status = 1
    try:
        status = main(sys.argv[1], socket.socket(fileno=int(sys.argv[2])), int(sys.argv[3]))
    except BaseException:
        log.exception("the %s process failed", sys.argv[1])
    finally:
        # An ordinary exit would wait for any thread that a handler has left running.
        _run_exit_hooks()
        os._exit(status)
