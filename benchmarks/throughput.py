"""How fast jobs go into a store and come out of it, beside the peers."""

from benchmarks.entrants import POSTGRES, SQLITE, Entrant, entered
from benchmarks.harness import scaled
from benchmarks.race import Race, Rivals
from benchmarks.table import Table
from benchmarks.trial import Trial
from tests.support.databases import query

RATE = "Jobs a second"


def drain() -> Table:
    """Jobs a second out of a backlog, from the first start to the last"""
    bullmq, huey = _family("BullMQ"), _family("Huey", "sqlite")
    race = Race([each for each in entered("drain") if each.store != "postgres"])
    race.run(_drain, bullmq, huey)
    table = race.table()
    race.judge(table, SQLITE, RATE, bullmq, 3, "3 times BullMQ")
    race.judge(table, SQLITE, RATE, huey, 10, "10 times Huey on SQLite")
    return table


def drain_postgres() -> Table:
    """Jobs a second out of a backlog in PostgreSQL, from the first start to the last"""
    race = Race([each for each in entered("drain") if each.store == "postgres"])
    race.run(_drain, pgqueuer := _family("PgQueuer"))
    table = race.table()
    race.judge(table, POSTGRES, RATE, pgqueuer, 2, "Twice PgQueuer at its best")
    return table


def singly() -> Table:
    """Jobs a second from one caller, which waits for each acknowledgement"""

    def huey(entrant: Entrant) -> bool:
        return entrant.is_synced and _family("Huey", "sqlite")(entrant)

    race = Race(entered("enqueue"))
    race.run(lambda trial: _enqueue(trial, min(trial.entrant.backlog, 3_000), singly=True), huey)
    table = race.table()
    race.judge(table, SQLITE, RATE, huey, 1, "At least Huey on SQLite, synced too")
    return table


def bulk() -> Table:
    """Jobs a second from one caller, by each entrant's quickest means"""

    def is_synced(entrant: Entrant) -> bool:
        return entrant.is_synced

    race = Race(entered("bulk"))
    race.run(lambda trial: _enqueue(trial, trial.entrant.backlog, singly=False), is_synced)
    table = race.table()
    race.judge(table, SQLITE, RATE, is_synced, 3, "3 times the best peer that syncs")
    return table


def _family(name: str, store: str | None = None) -> Rivals:
    return lambda entrant: entrant.family == name and store in (None, entrant.store)


def _drain(trial: Trial) -> dict[str, float]:
    trial.add([None] * scaled(trial.entrant.backlog))
    if trial.entrant.store == "postgres":
        query(trial.store, "VACUUM ANALYZE")
        query(trial.store, "CHECKPOINT")
    trial.start()
    starts = trial.collect().starts
    return {RATE: len(starts) / (max(starts) - min(starts))}


def _enqueue(trial: Trial, count: int, *, singly: bool) -> dict[str, float]:
    """No worker runs until all are stored. The first few, which open connections, are not timed."""
    trial.add([None] * 50, singly=singly)
    rate = scaled(count) / trial.add([None] * scaled(count), singly=singly)
    trial.start()
    trial.collect()
    return {RATE: rate}
