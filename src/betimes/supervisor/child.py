"""A supervisor's child: the HTTP server or the worker. Run as `-m`, with a role and two files."""

import atexit
import gc
import io
import logging
import os
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from betimes.app import App
from betimes.logs import start_logging
from betimes.model.errors import BetimesError
from betimes.model.pool_limits import PoolLimits
from betimes.monitor.pulse import Pulse
from betimes.operations.requests import http_router
from betimes.supervisor.config import Ready, ServiceConfig, StartError
from betimes.supervisor.loader import load_app, load_asgi
from betimes.tasks.registry import announce
from betimes.webhooks.hosts import Policy

log = logging.getLogger("betimes")


def main(role: str, lifeline: socket.socket, pulse_file: int) -> int:
    # Ctrl-C reaches the whole process group, and the supervisor decides what it means. Handlers'
    # subprocesses inherit this, so they too get the grace period.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A process that a handler forks must end when it is told to, as `multiprocessing` expects.
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    lifeline.set_inheritable(False)
    with lifeline.makefile("rb") as lines:
        settings = msgspec.json.decode(lines.readline(), type=ServiceConfig)
    threading.Thread(target=_follow_parent, args=(lifeline, settings.grace), daemon=True).start()
    _prepare_process()
    pulse = Pulse(settings.lease, pulse_file)
    os.close(pulse_file)

    def tell(report: Ready) -> None:
        with suppress(OSError):
            lifeline.sendall(msgspec.json.encode(report) + b"\n")

    try:
        app = load_app(settings.app, settings.db)
        start_logging(settings.log_level, settings.log_format, settings.app)
        store = app.client.store
        announce(store, app.tasks.values())

        def ready() -> None:
            # What start-up made is here to stay, and a collection that walks it makes timers late.
            gc.freeze()
            tell(Ready(store.location, sorted(settings.only or app.tasks)))

        (_serve_http if role == "http" else _work)(app, settings, pulse, ready)
    except (StartError, BetimesError) as error:
        tell(Ready(error=str(error)))
        return 1
    return 0


# Each role imports its own libraries, which keeps the other process small and quick to start.
def _serve_http(app: App, settings: ServiceConfig, pulse: Pulse, ready: Callable[[], None]) -> None:
    from betimes.supervisor.listener import listen

    if settings.asgi is not None:
        return listen(load_asgi(settings.asgi), settings.host, settings.port, ready)
    from betimes.server import Server

    has_worker = "worker" in settings.roles
    router = http_router(app.client, app.tasks.values(), settings.allow_hosts, settings.forward)
    policy = Policy.of(app.client.store.settings())
    for rule in router.rules:
        if withdrawal := policy.withdrawal_of(rule):
            log.warning(
                "webhooks to %s have been withdrawn, whatever this server's options say; "
                "to undo that, run `betimes hosts allow %s`",
                rule,
                withdrawal,
            )
    server = Server(app, router, settings.token, lambda: pulse if has_worker else None)
    listen(server, settings.host, settings.port, ready)


def _work(app: App, settings: ServiceConfig, pulse: Pulse, ready: Callable[[], None]) -> None:
    from betimes.worker import Worker

    # A thread that computes keeps the GIL for this long each time that a timer needs it.
    sys.setswitchinterval(0.001)
    worker = Worker(
        app,
        lease=settings.lease,
        prints=settings.forward == "-",
        only=settings.only,
        drains=settings.drain,
        pulse=pulse,
        limits=msgspec.convert(settings, PoolLimits, from_attributes=True),
    )
    signal.signal(signal.SIGTERM, lambda *_: worker.stop(settings.grace))
    worker.run(ready)


def _prepare_process() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (65_536, 10_240, hard):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
            break


def _follow_parent(lifeline: socket.socket, grace: float) -> None:
    """Stop when the supervisor is gone, however it went."""
    with suppress(OSError):
        lifeline.recv(1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(grace + 2)
    os._exit(1)


if __name__ == "__main__":
    status = 1
    try:
        status = main(sys.argv[1], socket.socket(fileno=int(sys.argv[2])), int(sys.argv[3]))
    except BaseException:
        log.exception("the %s process failed", sys.argv[1])
    finally:
        # An ordinary exit would wait for any thread that a handler has left running, while its
        # job already belongs to another worker. The app's exit hooks still get their turn.
        atexit._run_exitfuncs()
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(status)
