"""The counter's tasks, on an app."""

import logging
from typing import Any

import msgspec

from betimes import App, current_connection
from betimes.counter import tidying
from betimes.counter.database import Database, Db
from betimes.counter.fold import fold
from betimes.counter.hits import Hit

log = logging.getLogger("betimes")

FOLD, TIDY = "counter.fold", "counter.tidy"
HITS_PER_JOB = 250


class Engine:
    def __init__(self, app: App, retain: int | None = None) -> None:
        self.app = app
        self.database = Database(app)
        self._retain = retain
        # However long folding fails, a spooled hit is never given up.
        self.spool = app.task(
            name=FOLD,
            transactional=True,
            batch=200,
            within=0.4,
            workers=2,
            attempts=10**6,
            backoff=lambda attempt: min(attempt, 60),
            retain=0,
            http=False,
        )(self._fold)
        app.task(name=TIDY, cron="*/10 * * * *", attempts=1, retain=0, http=False)(self.tidy)

    def backlog_age(self) -> float:
        """Seconds since the oldest hit that is not yet in the reports."""
        job = self.app.jobs.oldest(task=FOLD)
        return 0 if job is None else max((self.app.now() - job.created_at).total_seconds(), 0)

    def tidy(self) -> None:
        tidying.tidy(self.database, self._retain, is_spool_behind=self.backlog_age() > 3_600)

    def _fold(self, jobs: list[list[Any]]) -> None:
        hits = [hit for records in jobs for hit in _sound(records)]
        self.database.prepare()
        fold(Db(current_connection()), hits)


def _sound(records: list[Any]) -> list[Hit]:
    """A damaged record must not take its job's other hits with it."""
    try:
        return msgspec.convert(records, list[Hit])
    except msgspec.ValidationError as error:
        if len(records) == 1:
            log.error("a spooled hit is damaged, and is not counted: %s", error)
            return []
        return [hit for record in records for hit in _sound([record])]
