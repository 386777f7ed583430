"""Save a store of today's format beside this file, with one job in each state."""

import tempfile
from pathlib import Path

from betimes import App
from betimes.store import Outcome, Want
from betimes.store.sqlite.schema import MIGRATIONS

with tempfile.TemporaryDirectory() as folder:
    app = App(Path(folder, "betimes.db"))
    build = app.task(name="build", retain=3e9)(lambda house: house)
    for state in ("done", "failed", "running", "scheduled", "paused", "cancelled"):
        build.using(key=state, delay=0 if app.jobs.count() < 3 else 3e9).enqueue("färm")
    app.jobs.pause("paused")
    app.jobs.cancel("cancelled")
    store, now = app.client.store, app.client.now()
    worker = store.join(1, [], lambda: None)
    [[done, failed, _]] = store.claim(worker, [Want("task:build", 3, 0)], now)
    store.settle(
        [Outcome(done, "done", now, now, '"färm"'), Outcome(failed, "failed", now, now, error="no")]
    )
    store.backup(Path(__file__).with_name(f"{len(MIGRATIONS):04}.sqlite"))
