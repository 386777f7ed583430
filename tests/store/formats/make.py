"""Save a store of each kind in today's format beside this file, with one job in each state."""

import re
import subprocess
import tempfile
from pathlib import Path

from betimes import App
from betimes.store import Named, Once, Outcome, Want
from betimes.worker.ticker import Ticker
from tests.support import databases

HERE = Path(__file__).parent


def fill(app):
    build = app.task(name="build", retain=3e9)(lambda house: house)
    for state in ("done", "failed", "running", "scheduled", "paused", "cancelled"):
        is_due = app.jobs.count() < 3
        build.using(key=state, delay=0 if is_due else 3e9, lane=None if is_due else "a").enqueue(
            "färm"
        )
    app.jobs.pause("paused")
    app.jobs.cancel("cancelled")
    store, now = app.client.store, app.client.store.now()
    store.add([Named([], Once("named", b"digest", lambda *_: (200, b"{}")))])
    worker = store.join(1, [], lambda: None)
    [[done, failed, _]] = store.claim(worker, [Want("task:build", 3, 0)], now)
    store.settle(
        [Outcome(done, "done", now, now, '"färm"'), Outcome(failed, "failed", now, now, error="no")]
    )
    app.task(name="tick", cron="@yearly", tz="Europe/Helsinki")(lambda: None)
    Ticker(app.client, app.tasks.values()).deploy()
    app.hold("tick")
    return store


with tempfile.TemporaryDirectory() as folder:
    store = fill(App(Path(folder, "betimes.db")))
    if not (path := HERE / f"{store.version():04}.sqlite").exists():
        store.backup(path)

with databases.postgresql() as server:
    store = fill(App(server.create_database()))
    if not (path := HERE / f"{store.version():04}.sql").exists():
        command = [databases.postgresql_program("pg_dump"), "--no-owner", store.address]
        dump = subprocess.check_output(command, text=True)
        path.write_text(re.sub(r"^(--.*|\\(un)?restrict .*|)\n", "", dump, flags=re.M))
