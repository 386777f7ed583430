"""`python -m examples.game [PORT]`: the web server, and a worker beside it."""

import subprocess
import sys

import uvicorn

from examples.game.models import create_tables
from examples.game.web import api

port = int(sys.argv[1]) if sys.argv[1:] else 8000
create_tables()
command = [sys.executable, "-m", "betimes", "worker", "examples.game.timers:app"]
with subprocess.Popen(command) as worker:
    api.router.on_shutdown.append(worker.terminate)
    try:
        uvicorn.run(api, port=port, access_log=False)
    finally:
        worker.terminate()
