"""Ways to break the engine, to show that the checker notices. Only the nodes apply them."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from betimes import Pipeline, StoreError
from betimes.client.handler_transaction import HandlerTransaction
from betimes.execution import outcome
from betimes.store import NewJob, Rate, apply, holds, shifting
from betimes.store.bulk_update import BulkUpdate
from betimes.store.rules import controls
from betimes.store.rules.admission import Admission
from betimes.store.sqlite import claims, next_due, workers
from betimes.store.sqlite.store import SqliteStore
from betimes.tasks.cron import Schedule
from betimes.webhooks import signing
from betimes.worker.maintenance.lost_outcomes import LostOutcomes

ALL: dict[str, Callable[[], None]] = {}

_ON_CLUSTER = {"keeps-lost-claims", "reuses-webhook-ids", "conflicts-spend-attempts"}


class _RollBack(Exception):
    pass


def store_for(names: Iterable[str]) -> str:
    return "sqlite" if _ON_CLUSTER.isdisjoint(names) else "cluster"


def mutant(apply: Callable[[], None]) -> None:
    ALL[apply.__name__.replace("_", "-")] = apply


def _around(owner: object, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace a function by one that is given the original first."""
    original = getattr(owner, name)
    return lambda new: setattr(owner, name, lambda *args, **named: new(original, *args, **named))


def _rewrite(module: object, statement: str, old: str, new: str) -> None:
    text = getattr(module, statement)
    assert old in text, f"{statement} has changed, and this mutant must follow it"
    setattr(module, statement, text.replace(old, new))


@mutant
def acknowledges_first() -> None:
    @_around(SqliteStore, "add")
    def _(add: Any, store: SqliteStore, requests: Any) -> Any:
        with suppress(_RollBack), store.transaction() as tx:
            answers = tx.add(requests)
            raise _RollBack
        threading.Timer(0.5, add, (store, requests)).start()
        return answers


@mutant
def fires_early() -> None:
    @_around(SqliteStore, "claim")
    def _(claim: Any, *args: Any) -> Any:
        return [[replace(each, run_at=each.run_at - 50_000) for each in of] for of in claim(*args)]


@mutant
def newest_first() -> None:
    _rewrite(claims, "_SELECT", "priority DESC, run_at, id", "priority DESC, run_at DESC, id")


@mutant
def ignores_lanes() -> None:
    @_around(NewJob, "record")
    def _(record: Any, *args: Any) -> Any:
        return replace(record(*args), lane=None)


@mutant
def writes_outside() -> None:
    @_around(HandlerTransaction, "connection")
    def _(_: Any, transaction: HandlerTransaction) -> Any:
        return sqlite3.connect(transaction.store.address, isolation_level=None)


@mutant
def cancel_lies() -> None:
    @_around(apply, "_apply")
    def _(apply: Any, tx: Any, ref: Any, control: Any) -> Any:
        before, after = tx.get(ref), apply(tx, ref, control)
        if after is not None and after.state == "cancelled":
            tx.update([before])
        return after


@mutant
def no_fence() -> None:
    _rewrite(claims, "_DONE", "AND claims = column2 AND +worker = column3", "")


@mutant
def hoards_jobs() -> None:
    rows: list[Any] = []

    @_around(SqliteStore, "next_due_page")
    def _(page: Any, store: SqliteStore, *args: Any) -> Any:
        with store.database.read() as db:
            newer = "SELECT id, payload FROM betimes_jobs WHERE id > ? ORDER BY id"
            rows.extend(db.execute(newer, (rows[-1][0] if rows else 0,)).fetchall())
        return page(store, *args)


@mutant
def hoards_input() -> None:
    @_around(Pipeline, "run")
    def _(run: Any, pipeline: Any, items: Any) -> Any:
        return run(pipeline, list(items))


@mutant
def one_queue() -> None:
    @_around(SqliteStore, "next_due_page")
    def _(page: Any, store: SqliteStore, *args: Any) -> Any:
        found = page(store, *args)
        return {"task:slow": found["task:slow"]} if "task:slow" in found else found


@mutant
def crash_fails_neighbours() -> None:
    _rewrite(workers, "_PUT_BACK", "state = 'scheduled'", "state = 'failed'")


@mutant
def consumes_unserved() -> None:
    @_around(SqliteStore, "heartbeat")
    def _(heartbeat: Any, store: SqliteStore, worker: int) -> Any:
        with suppress(StoreError), store.database.write(synced=False) as db:
            db.execute("UPDATE betimes_jobs SET state = 'failed' WHERE task = 'orphan'")
        return heartbeat(store, worker)


@mutant
def open_door() -> None:
    from betimes.server import access

    for check in ("check_token", "check_local"):
        _around(access, check)(lambda *_: None)


@mutant
def forgets_keys() -> None:
    @_around(Admission, "__init__")
    def _(init: Any, admission: Admission, _known: Any, *args: Any) -> None:
        init(admission, {}, *args)


@mutant
def replace_spares_retries() -> None:
    @_around(Admission, "__init__")
    def _(init: Any, admission: Admission, known: Any, _unfinished: Any, *args: Any) -> None:
        init(admission, known, [], *args)


@mutant
def ticks_retry_for_ever() -> None:
    _around(Schedule, "retries_end_at")(lambda *_: None)


@mutant
def skips_ticks() -> None:
    @_around(Schedule, "next_run")
    def _(next_run: Any, schedule: Schedule, after: int, now: int) -> Any:
        return next_run(schedule, schedule.following(after), now)


@mutant
def ignores_rates() -> None:
    @_around(SqliteStore, "claim_at_rate")
    def _(claim: Any, store: SqliteStore, worker: int, request: Any, until: int, rate: Rate) -> Any:
        return claim(store, worker, request, until, replace(rate, gap=1))


@mutant
def ignores_holds() -> None:
    _around(next_due, "held")(lambda *_: [])
    _around(holds, "unheld")(lambda _, found, _held: found)


@mutant
def shift_reorders() -> None:
    _around(shifting.Release, "_behind")(lambda _, _release, _ahead, record: record)


@mutant
def resume_forgets_arrears() -> None:
    @_around(controls, "pause")
    def _(pause: Any, record: Any, now: int) -> Any:
        return replace(pause(record, now), frozen=record.remaining(now))


@mutant
def bulk_misses_one() -> None:
    _around(BulkUpdate, "_find")(lambda find, *args: find(*args)[:-1])


@mutant
def pins_the_log() -> None:
    db = sqlite3.connect(os.environ["BETIMES_DB"], check_same_thread=False)
    db.execute("BEGIN")
    db.execute("SELECT count(*) FROM sqlite_master").fetchall()
    SqliteStore.forgotten_read = db


@mutant
def keeps_lost_claims() -> None:
    _around(LostOutcomes, "put_back")(lambda *_: None)


@mutant
def reuses_webhook_ids() -> None:
    @_around(signing, "signed_headers")
    def _(sign: Any, secrets: Any, message_id: str, *args: Any) -> Any:
        return sign(secrets, message_id.rpartition("_")[0], *args)


@mutant
def conflicts_spend_attempts() -> None:
    assert outcome.FREE_RETRIES
    outcome.FREE_RETRIES = 0
