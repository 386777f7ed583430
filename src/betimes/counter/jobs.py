"""The counter's two tasks. Hits are spooled as jobs of one, which folds them into the reports."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from betimes import App, current_connection
from betimes.counter import cleanup
from betimes.counter.database import Database, Db
from betimes.counter.fold import fold
from betimes.counter.hits import Hit

log = logging.getLogger("betimes")

FOLD, TIDY = "counter.fold", "counter.tidy"
HITS_PER_JOB = 250
FOLD_INTERVAL_SECONDS = 0.75
"""Spooled jobs fall due together, this often. One claim and one fold then serve them all."""

_HITS = msgspec.json.Decoder(list[Hit])
_RECORDS = msgspec.json.Decoder(list[msgspec.Raw])
_HIT = msgspec.json.Decoder(Hit)


class CounterJobs:
    def __init__(self, app: App, retain_days: int | None = None) -> None:
        self.app = app
        self.database = Database(app)
        self._retain_days = retain_days
        # However long folding fails, a spooled hit is never given up.
        self._task = app.task(
            name=FOLD,
            transactional=True,
            batch=400,
            within=0.02,
            workers=2,
            attempts=10**6,
            backoff=lambda attempt: min(attempt, 60),
            retain=0,
            http=False,
        )(self._fold)
        app.task(name=TIDY, cron="*/10 * * * *", attempts=1, retain=0, http=False)(self.tidy)

    def spool(self, hits: Sequence[Hit]) -> None:
        """When this returns, the hits are on disk."""
        # A delay and not a time, since this machine's clock may not be the store's. The margin
        # keeps a later job from being due before an earlier, which would wake the workers.
        left = FOLD_INTERVAL_SECONDS - time.time() % FOLD_INTERVAL_SECONDS
        task = self._task.using(delay=left + (FOLD_INTERVAL_SECONDS - left) / 100)
        self.app.enqueue_many(
            task.prepare(msgspec.Raw(msgspec.json.encode(hits[start : start + HITS_PER_JOB])))
            for start in range(0, len(hits), HITS_PER_JOB)
        )

    def backlog_age(self) -> float:
        """The age in seconds of the oldest hit that is not yet in the reports."""
        job = self.app.jobs.oldest(task=FOLD)
        return 0 if job is None else max((self.app.now() - job.created_at).total_seconds(), 0)

    def tidy_soon(self) -> None:
        self.app.tasks[TIDY].using(key=TIDY, if_exists="keep", lane=f"cron:{TIDY}").enqueue()

    def tidy(self) -> None:
        cleanup.tidy(self.database, self._retain_days, is_spool_behind=self.backlog_age() > 3_600)

    def _fold(self, jobs: list[msgspec.Raw]) -> None:
        hits = [hit for job in jobs for hit in _undamaged(job)]
        self.database.prepare()
        fold(Db(current_connection()), hits)


def _undamaged(job: msgspec.Raw) -> list[Hit]:
    """A job's hits. A damaged one is left out, so that the others are still counted."""
    with suppress(msgspec.ValidationError):
        return _HITS.decode(job)
    hits = []
    for record in _RECORDS.decode(job if bytes(job).startswith(b"[") else b"[%s]" % job):
        try:
            hits.append(_HIT.decode(record))
        except msgspec.ValidationError as error:
            log.error("a spooled hit is damaged, and is not counted: %s", error)
    return hits
