"""A write transaction on PostgreSQL, the engine's own or a caller's."""

import time
from collections.abc import Callable, Sequence
from itertools import starmap

from betimes.model.errors import Contended, StoreBusy
from betimes.model.job import Ref
from betimes.store import holds
from betimes.store.idempotency import StoredResponse
from betimes.store.postgres import claims, idempotency, jobs, lanes, locks, replaced
from betimes.store.postgres.caller_transaction import CallerTransaction
from betimes.store.postgres.connection import Rows
from betimes.store.postgres.database import TIMEOUT_SECONDS, Database, EngineTransaction
from betimes.store.postgres.jobs import Selection
from betimes.store.postgres.sql import Call, Sql, numbers, texts
from betimes.store.records import SHIFTED_AT, WAKE_WITHIN, Outcome, Record
from betimes.store.rules.admission import Admission, Answer, Lookups, Request

PUT_SETTING = Sql("""
INSERT INTO betimes.settings VALUES ($name, $value) ON CONFLICT (name) DO UPDATE SET value = $value
""")
_SETTING = Sql("SELECT value FROM betimes.settings WHERE name = $name")
_REMOVE_SETTING = Sql("DELETE FROM betimes.settings WHERE name = $name")

_SAVEPOINT = Sql("SAVEPOINT betimes")()
_ROLLBACK_TO = Sql("ROLLBACK TO betimes")()
_RELEASE = Sql("RELEASE betimes")()


class PostgresTransaction:
    def __init__(
        self,
        database: Database,
        transaction: EngineTransaction | CallerTransaction,
        *,
        waits_for_locks: bool = True,
    ) -> None:
        self.pending: list[Call] = [] if waits_for_locks else [locks.SHORT_TIMEOUT]
        """Statements whose rows nobody needs. They go with the next read, or with the commit."""
        self.wakes = False
        """Whether workers may soon find something new to claim."""
        self._database = database
        self._transaction = transaction
        self._caller = transaction if isinstance(transaction, CallerTransaction) else None
        self._max_wait = TIMEOUT_SECONDS if waits_for_locks else 0.025

    @property
    def now(self) -> int:
        if not self._transaction.now:
            self._send()
        return self._transaction.now

    def add(self, requests: Sequence[Request]) -> list[Answer]:
        wanted = Lookups(requests)
        new, keys, names = wanted.jobs, wanted.keys, wanted.idempotency_keys
        if names:
            self.pending.append(locks.each(locks.RESPONSES, names))
        self.pending += locks.keys(keys)
        # Lock the jobs that `keep` finds, so that none runs before the caller's own writes commit.
        if kept := {job.key for job in new if self._caller and job.if_exists == "keep" and job.key}:
            self._lock(jobs.holders(kept))
        replacing = wanted.keys_to_replace
        unfinished = self._lock(jobs.unfinished(replacing)) if replacing else []
        known, seen, [(ids,)], shifted = self._send(
            jobs.by_keys(keys).read() if keys else None,
            idempotency.by_keys(names) if names else None,
            jobs.NEW_IDS(count=len(new)),
            _SETTING(name=SHIFTED_AT) if wanted.has_lanes else None,
        )
        by_key = {record.key or "": record for record in starmap(Record, known)}
        if keys and self._caller and self._caller.has_snapshot:
            self._refuse_keys_used_since_snapshot(keys)
        by_name = {response.key: response for response in starmap(StoredResponse, seen)}
        shifted_at, skew = int(shifted[0][0]) if shifted else 0, self._database.time.skew()
        admission = Admission(by_key, unfinished, by_name, ids, self.now, shifted_at, skew)
        answers = [admission.admit(request) for request in requests]
        for number, call in enumerate(jobs.insert(admission.added)):
            if number:
                self._send()
            self.pending.append(call)
        self.pending += jobs.update(admission.replaced) + idempotency.put(admission.issued)
        self.pending += replaced.note(admission.replaced_running)
        self._note_changes(admission.added + admission.replaced)
        return answers

    def get(self, ref: Ref) -> Record | None:
        return next(iter(self._lock(jobs.by_ref(ref))), None)

    def get_many(self, ids: Sequence[int]) -> list[Record]:
        return self._lock(jobs.outlines(ids))

    def count_that_fit(self, ids: Sequence[int]) -> int:
        [[(count,)]] = self._send(jobs.COUNT_THAT_FIT(ids=numbers(ids)))
        return int(count)

    def update(self, records: Sequence[Record]) -> None:
        self.pending += jobs.update(records)
        self._note_changes(records)

    def delete(self, records: Sequence[Record]) -> None:
        self.pending += jobs.delete(records)
        self._note_changes(records)

    def complete(
        self,
        outcomes: Sequence[Outcome],
        *,
        commit: Callable[..., list[Rows]] | None = None,
        returns_keys: bool = True,
    ) -> int:
        """Given `commit`, this is the whole transaction, and takes one round trip.

        With `returns_keys`, unstarted jobs get their keys back, which needs those keys' locks.
        """
        stood = 0
        if self._caller and self._caller.is_serializable:
            [[(stood,)]] = self._send(claims.ended(outcomes, in_place=True))
        preparations, updates = claims.complete(outcomes, returns_keys=returns_keys)
        if stood == len(outcomes):
            preparations, updates = [], []
        cancels = replaced.CANCEL_WAITING * any(end.kind != "done" for end in outcomes)
        names = {end.claim.lane for end in outcomes if end.claim.lane is not None}
        # Passing turns takes a lock that all workers need, so it must go with the commit.
        turns = lanes.pass_turns(names) if commit and names else []
        hints = [] if commit else lanes.hint((name, 0) for name in names)
        results = (commit or self._send)(*preparations, *updates, *cancels, *hints, *turns)
        times = [end.retry_at for end in outcomes if end.kind in ("retry", "unstarted")]
        if turns and (soonest := results[-1][0][0]) is not None:
            times.append(soonest)
        self.wakes |= bool(times) and min(times) < self.now + WAKE_WITHIN
        return int(stood + sum(rows[0][0] for rows in results[len(preparations) :][: len(updates)]))

    def stored_response(self, key: str) -> StoredResponse | None:
        _, rows = self._send(locks.each(locks.RESPONSES, [key]), idempotency.by_keys([key]))
        return StoredResponse(*rows[0]) if rows else None

    def put_stored_response(self, response: StoredResponse) -> None:
        self.pending += idempotency.put([response])

    def setting(self, name: str) -> str | None:
        _, rows = self._send(locks.whole(locks.SETTINGS), _SETTING(name=name))
        return str(rows[0][0]) if rows else None

    def put_setting(self, name: str, value: str | None) -> None:
        call = _REMOVE_SETTING(name=name) if value is None else PUT_SETTING(name=name, value=value)
        self.pending.append(call)
        self.wakes |= name.startswith(holds.PREFIX)

    def _send(self, *calls: Call | None) -> list[Rows]:
        pending, self.pending = self.pending, []
        answers = iter(self._transaction.send(*pending, *filter(None, calls))[len(pending) :])
        return [next(answers) if call else [] for call in calls]

    def _lock(self, selection: Selection) -> list[Record]:
        """Read jobs, and lock those that are not running.

        It polls instead of waiting for a lock, because a wait that began behind a job's claim could
        go on for as long as that job's handler runs.
        """
        deadline, pause = time.monotonic() + self._max_wait, 0.0005
        while True:
            mark = _SAVEPOINT if self._caller else None
            _, taken, rows = self._send(mark, selection.lock(), selection.read())
            locked = {id for id, _ in taken}
            if self._caller:
                # Unlock a job that has just been claimed, or its worker would wait for the caller.
                if any(is_running for _, is_running in taken):
                    self.pending.append(_ROLLBACK_TO)
                    locked.clear()
                self._send(_RELEASE)
            records = list(starmap(Record, rows))
            busy = [job.id for job in records if job.state != "running" and job.id not in locked]
            if not busy:
                return records
            if time.monotonic() > deadline:
                raise Contended(
                    f"job {busy[0]} is locked by a transaction that is still open; try again. "
                    "If that is your own, pass its connection as connection="
                )
            time.sleep(pause := min(2 * pause, 0.02))

    def _refuse_keys_used_since_snapshot(self, keys: set[str]) -> None:
        [[(key,)]] = self._send(locks.UNSEEN_KEY(keys=texts(keys)))
        if key is not None:
            raise StoreBusy(
                f"key {key!r} was used after this transaction took its snapshot; "
                "roll back and try again"
            )

    def _note_changes(self, records: Sequence[Record]) -> None:
        soon = self.now + WAKE_WITHIN
        self.pending += lanes.hint((record.lane, record.run_at) for record in records)
        self.wakes = self.wakes or any(
            min(record.run_at, record.due_at) < soon
            and (record.state == "scheduled" or record.lane is not None)
            for record in records
        )
