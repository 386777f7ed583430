"""Save a store of each kind in today's format beside this file, with one job in each state."""

from pathlib import Path

from betimes.store import ClaimRequest, IdempotentAdd, IdempotentCall, Outcome
from betimes.worker.maintenance.cron import CronScheduler
from tests.support.formats import save


def fill(app):
    build = app.task(name="build", retain=3e9)(lambda house: house)
    for state in ("done", "failed", "running", "scheduled", "paused", "cancelled"):
        is_due = app.jobs.count() < 3
        build.using(key=state, delay=0 if is_due else 3e9, lane=None if is_due else "a").enqueue(
            "färm"
        )
    app.jobs.pause("paused")
    with app.transaction() as db:
        table = "betimes.jobs" if "://" in app.db else "betimes_jobs"
        db.execute(f"UPDATE {table} SET allowed_hosts = '10.0.0.0/8' WHERE key = 'paused'")
    app.jobs.cancel("cancelled")
    store, now = app.client.store, app.client.store.now()
    store.add([IdempotentAdd([], IdempotentCall("named", b"digest", lambda *_: (200, b"{}")))])
    worker = store.join(1, [], lambda: None)
    [[done, failed, _]] = store.claim(worker, [ClaimRequest("task:build", 3, 0)], now)
    store.complete(
        [Outcome(done, "done", now, now, '"färm"'), Outcome(failed, "failed", now, now, error="no")]
    )
    app.task(name="tick", cron="@yearly", tz="Europe/Helsinki")(lambda: None)
    CronScheduler(app.client, app.tasks.values()).deploy()
    app.hold("tick")
    return store.version()


save(Path(__file__).parent, fill)
