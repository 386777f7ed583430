"""The store protocol on PostgreSQL: one transaction for each operation, and every one synced."""

import itertools
import uuid
from collections.abc import Callable, Sequence

from betimes.clock import Clock
from betimes.job import Ref
from betimes.store.admission import Admission, Answer, Request, jobs_of, names_of
from betimes.store.controls import Control
from betimes.store.postgres import claims, jobs, locks, presence, receipts, workers
from betimes.store.postgres.address import Address
from betimes.store.postgres.bells import Listener, Ringer
from betimes.store.postgres.connection import Rows
from betimes.store.postgres.database import END_STUCK_SESSIONS, TIMEOUT, Database
from betimes.store.postgres.sql import Call, Sql, texts
from betimes.store.receipts import Once, Receipt
from betimes.store.records import WAKE_WITHIN, Claim, Filter, Outcome, Peer, Record, Want

SEARCH_TIMEOUT = 12.0

_NO_ROWS = Sql("SELECT WHERE false")()
_SETTINGS = Sql("SELECT name, value FROM betimes.settings")()
SET_SETTING = Sql("""
INSERT INTO betimes.settings VALUES ($name, $value) ON CONFLICT (name) DO UPDATE SET value = $value
""")

_claim_numbers = itertools.count(1)


class PostgresStore:
    def __init__(self, url: str, clock: Clock) -> None:
        self.database = Database(Address(url), clock)
        self.clock = self.database.time.clock
        self.address = url
        self.location = self.database.address.shown
        self._ringer = Ringer(self.database)
        self._joined: dict[int, tuple[Listener, str]] = {}
        self._doubts: list[tuple[int, int]] = []
        """The worker and the number of each claim whose answer was lost."""

    @property
    def has_connected(self) -> bool:
        return self.database.is_ready

    def now(self) -> int:
        with self.database.transaction() as transaction:
            transaction.commit()
        return transaction.now

    def add(self, requests: Sequence[Request]) -> list[Answer]:
        new, names = jobs_of(requests), names_of(requests)
        keys = {job.key for job in new if job.key is not None}
        guards = [locks.each(locks.RECEIPTS, names)] if names else []
        if keys:
            guards.append(locks.each(locks.KEYS, keys))
        if replacing := {job.key for job in new if job.key and job.if_exists == "replace"}:
            guards.append(jobs.lock_holders(replacing))
        with self.database.transaction(timeout=TIMEOUT + len(new) / 10_000) as transaction:
            *_, known, seen, [(ids,)] = transaction.ask(
                *guards,
                jobs.by_keys(keys) if keys else _NO_ROWS,
                receipts.by_keys(names) if names else _NO_ROWS,
                jobs.NEW_IDS(count=len(new)),
            )
            admission = Admission(
                {record.key or "": record for record in itertools.starmap(Record, known)},
                {receipt.key: receipt for receipt in itertools.starmap(Receipt, seen)},
                ids,
                transaction.now,
                self.database.time.skew(),
            )
            answers = [admission.admit(request) for request in requests]
            last: list[Call] = []
            for call in jobs.insert(admission.added):
                if last:
                    transaction.ask(*last)
                last = [call]
            transaction.commit(
                *last, *jobs.update(admission.replaced), *receipts.insert(admission.issued)
            )
        self._wake_for(admission.added)
        return answers

    def get(self, ref: Ref) -> Record | None:
        rows = self.database.read(jobs.get(ref))
        return Record(*rows[0]) if rows else None

    def page(self, where: Filter, before: int, limit: int) -> tuple[list[Record], bool]:
        call = jobs.page(where, before, limit)
        rows = self.database.read(call, timeout=SEARCH_TIMEOUT, scans=True)
        return [Record(*row[:-1]) for row in rows], bool(rows and rows[-1][-1])

    def count(self, where: Filter) -> int:
        [(total,)] = self.database.read(jobs.count(where), timeout=SEARCH_TIMEOUT, scans=True)
        return int(total)

    def change(self, ref: Ref, control: Control) -> Record | None:
        with self.database.transaction() as transaction:
            change = _Change(transaction.ask(*_lock(ref))[-1])
            result = change.apply(control, transaction.now)
            transaction.commit(*change.calls)
        self._wake_for(change.changed)
        return result

    def change_once(self, ref: Ref, control: Control, once: Once[Record | None]) -> Receipt:
        with self.database.transaction() as transaction:
            _, seen, *_, rows = transaction.ask(
                locks.each(locks.RECEIPTS, [once.key]), receipts.by_keys([once.key]), *_lock(ref)
            )
            if seen:
                return Receipt(*seen[0])
            change, now = _Change(rows), transaction.now
            receipt = once.attempt(lambda: change.apply(control, now), now)
            transaction.commit(*change.calls, *receipts.insert([receipt]))
        self._wake_for(change.changed)
        return receipt

    def receipt(self, key: str) -> Receipt | None:
        rows = self.database.read(receipts.by_keys([key]))
        return Receipt(*rows[0]) if rows else None

    def heads(self, until: int) -> dict[str, int]:
        return dict(self.database.read(claims.HEADS(until=until), chore=True))

    def claim(self, worker: int, wants: Sequence[Want], until: int) -> list[list[Claim]]:
        number, now = next(_claim_numbers), self.clock.now()
        calls = [claims.take(worker, number, want, now, until) for want in wants]
        try:
            return [claims.taken(rows, now) for rows in self.database.run(*calls, chore=True)]
        except BaseException:
            # It may have been committed, or may yet be, and nobody else frees a live worker's jobs.
            self._doubts.append((worker, number))
            raise

    def settle(self, outcomes: Sequence[Outcome]) -> int:
        # Large results go in several transactions, or one might never finish within its time-out.
        parts = jobs.in_parts(outcomes, lambda each: len(each.result or each.error or ""))
        return sum(map(self._settle, parts))

    def _settle(self, outcomes: Sequence[Outcome]) -> int:
        preparations, updates = claims.settle(outcomes)
        results = self.database.run(*preparations, *updates, chore=True)
        soon = self.clock.now() + WAKE_WITHIN
        if any(
            e.kind == "unstarted" or (e.kind == "retry" and e.retry_at < soon) for e in outcomes
        ):
            self._ringer.ring()
        return sum(rows[0][0] for rows in results[len(preparations) :])

    def join(self, lease: int, serves: Sequence[str], wake: Callable[[], None]) -> int:
        name = str(uuid.uuid4())
        presence.announce(name)
        try:
            call = workers.JOIN(lease=lease, presence=name, serves=texts(serves))
            [[(worker,)]] = self.database.run(call, chore=True)
        except BaseException:
            presence.remove(name)
            raise
        self._joined[worker] = (Listener(self.database.address, wake), name)
        return int(worker)

    def beat(self, worker: int) -> list[Peer]:
        doubts = self._doubts[:]
        undoing = [
            statement(worker=claimant, number=number)
            for claimant, number in doubts
            for statement in (workers.VOID, workers.PUT_BACK_VOID)
        ]
        results = self.database.run(
            *undoing, workers.BEAT(worker=worker), workers.PEERS, chore=True
        )
        del self._doubts[: len(doubts)]
        return _peers(results[-1])

    def peers(self) -> list[Peer]:
        return _peers(self.database.read(workers.PEERS))

    def evict(self, peer: Peer) -> int | None:
        removed, freed = self.database.run(
            workers.EVICT(worker=peer.id, beats=peer.beats),
            workers.INTERRUPT(worker=peer.id),
            chore=True,
        )
        if not removed:
            return None
        presence.remove(removed[0][0])
        self._ringer.ring()
        return len(freed)

    def leave(self, worker: int) -> int:
        _, freed = self.database.run(
            workers.LEAVE(worker=worker), workers.PUT_BACK(worker=worker), chore=True
        )
        if worker in self._joined:
            listener, name = self._joined.pop(worker)
            listener.stop()
            presence.remove(name)
        if freed:
            self._ringer.ring()
        return len(freed)

    def prune(self, limit: int) -> int:
        calls = (END_STUCK_SESSIONS, jobs.PRUNE(limit=limit), receipts.PRUNE(limit=limit))
        return max(map(len, self.database.run(*calls, chore=True)[1:]))

    def version(self) -> int:
        return self.database.version()

    def settings(self) -> dict[str, str]:
        return dict(self.database.read(_SETTINGS))

    def update_setting(self, name: str, update: Callable[[str | None], str]) -> str:
        with self.database.transaction() as transaction:
            _, rows = transaction.ask(locks.whole(locks.SETTINGS), _SETTINGS)
            value = update(next((old for each, old in rows if each == name), None))
            transaction.commit(SET_SETTING(name=name, value=value))
        return value

    def close(self) -> None:
        self.database.close()

    def _wake_for(self, records: Sequence[Record]) -> None:
        soon = self.clock.now() + WAKE_WITHIN
        if any(record.run_at < soon and record.state == "scheduled" for record in records):
            self._ringer.ring()


class _Change:
    """A control's effect on a locked row, before it is written."""

    def __init__(self, rows: Rows) -> None:
        self.calls: list[Call] = []
        self.changed: list[Record] = []
        self._record = Record(*rows[0]) if rows else None

    def apply(self, control: Control, now: int) -> Record | None:
        if self._record is None:
            return None
        if (changed := control(self._record, now)) is None:
            self.calls = [jobs.DELETE(id=self._record.id)]
            return self._record
        self.calls, self.changed = jobs.update([changed]), [changed]
        return changed


def _lock(ref: Ref) -> list[Call]:
    # Without the key's lock, a control could meet the job that a replacement has just cancelled.
    guards = [locks.each(locks.KEYS, [ref])] if isinstance(ref, str) else []
    return [*guards, jobs.get(ref, lock=True)]


def _peers(rows: Rows) -> list[Peer]:
    return [
        Peer(id, beats, lease, serves, presence.has_exited(name))
        for id, beats, lease, serves, name in rows
    ]
