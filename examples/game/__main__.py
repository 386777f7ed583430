"""`python -m examples.game [PORT]`: the web server, and a worker beside it."""

import subprocess
import sys
import threading
from contextlib import suppress

import uvicorn

from examples.game.models import create_tables
from examples.game.web import api

port = int(sys.argv[1]) if sys.argv[1:] else 8000
create_tables()
server = uvicorn.Server(uvicorn.Config(api, port=port, access_log=False))
command = [sys.executable, "-m", "betimes", "worker", "examples.game.timers:app"]


def stop_with(worker: subprocess.Popen[bytes]) -> None:
    """Without a worker, the game would take payments and build nothing."""
    worker.wait()
    server.should_exit = True


with subprocess.Popen(command) as worker, suppress(KeyboardInterrupt):
    api.router.on_shutdown.append(worker.terminate)
    threading.Thread(target=stop_with, args=(worker,), daemon=True).start()
    try:
        server.run()
    finally:
        worker.terminate()
    # After a signal, uvicorn raises it again, so only the worker's end leads here.
    sys.exit(f"The worker has stopped, with status {worker.wait()}, so the game has stopped too.")
