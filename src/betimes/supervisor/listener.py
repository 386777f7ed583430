"""The HTTP server that runs an ASGI application."""

import asyncio
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import uvloop
from granian.constants import HTTPModes, Interfaces
from granian.log import LogLevels
from granian.server.embed import Server
from starlette.types import ASGIApp

from betimes.supervisor import ports
from betimes.supervisor.config import StartError

# Granian counts idle connections against this, and accepts no more once it is reached.
MAX_CONNECTIONS = 16_384

# Longer than a write waits for the store, so only a caller that has stalled is cut off.
STOP_TIMEOUT_SECONDS = 6.0


def listen(application: ASGIApp, host: str, port: int, ready: Callable[[], None]) -> None:
    """Serve until SIGTERM, then answer the requests that are under way and return."""
    uvloop.run(_serve(application, host, port, ready))


async def _serve(application: ASGIApp, host: str, port: int, ready: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()
    # While the store is locked each control holds a thread, and reads must still find one.
    loop.set_default_executor(ThreadPoolExecutor(256, "betimes-http"))
    server = Server(
        application,
        address=host,
        port=port,
        interface=Interfaces.ASGINL,
        http=HTTPModes.http1,
        websockets=False,
        backlog=4096,
        backpressure=MAX_CONNECTIONS,
        log_level=LogLevels.error,
        # Granian's own handlers would write to standard output, which `--forward -` needs.
        log_dictconfig={"loggers": {}},
    )
    serving = asyncio.ensure_future(server.serve())

    def stop() -> None:
        server.stop()  # type: ignore[no-untyped-call]
        loop.call_later(STOP_TIMEOUT_SECONDS, serving.cancel)

    loop.add_signal_handler(signal.SIGTERM, stop)
    while not serving.done() and not await asyncio.to_thread(_is_listening, host, port):
        await asyncio.sleep(0.005)
    if serving.done() and (error := serving.exception()):
        # With RUST_BACKTRACE set, a hundred more lines follow.
        reason = str(error).partition("\n")[0]
        raise StartError(f"cannot listen on port {port} of {host}: {reason}")
    ready()
    with suppress(asyncio.CancelledError):
        await serving
    # Granian does not wait for a request whose caller has hung up.
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(others, timeout=1)


def _is_listening(host: str, port: int) -> bool:
    with suppress(OSError), ports.connect(host, port):
        return True
    return False
