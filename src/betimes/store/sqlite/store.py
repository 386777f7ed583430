"""The store protocol on SQLite: one transaction for each operation."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from sqlite3 import Connection

import msgspec

from betimes.clock import Clock
from betimes.job import Ref
from betimes.store.admission import Admission, Answer, Request, jobs_of, names_of
from betimes.store.controls import Control
from betimes.store.receipts import Once, Receipt
from betimes.store.records import WAKE_WITHIN, Claim, Filter, Outcome, Peer, Record, Want
from betimes.store.sqlite import backup, claims, heads, jobs, receipts
from betimes.store.sqlite.bells import Bells
from betimes.store.sqlite.database import Database


class SqliteStore:
    def __init__(self, path: Path, clock: Clock) -> None:
        # The lock file is named from the real path, so every route to the store shares it.
        path = Path(os.path.realpath(path))
        self.clock = clock
        self.address = self.location = str(path)
        self.database = Database(path)
        self._bells = Bells(path)

    @property
    def has_connected(self) -> bool:
        return self.database.is_ready

    def now(self) -> int:
        return self.clock.now()

    def add(self, requests: Sequence[Request]) -> list[Answer]:
        new, names = jobs_of(requests), names_of(requests)
        keys = list({job.key for job in new if job.key is not None})
        with self.database.write(synced=True) as db:
            first = jobs.next_id(db)
            admission = Admission(
                jobs.by_keys(db, keys),
                receipts.by_keys(db, names),
                range(first, first + len(new)),
                self.clock.now(),
            )
            answers = [admission.admit(request) for request in requests]
            jobs.insert(db, admission.added)
            jobs.update(db, admission.replaced)
            receipts.insert(db, admission.issued)
            soonest = heads.lower(db, [(job.queue, job.run_at) for job in admission.added])
        self._wake_for(soonest)
        return answers

    def get(self, ref: Ref) -> Record | None:
        with self.database.read() as db:
            return jobs.get(db, ref)

    def page(self, where: Filter, before: int, limit: int) -> tuple[list[Record], bool]:
        with self.database.read() as db:
            return jobs.page(db, where, before, limit)

    def count(self, where: Filter) -> int:
        with self.database.read() as db:
            return jobs.count(db, where)

    def change(self, ref: Ref, control: Control) -> Record | None:
        with self._changing(ref, control) as (_, apply):
            return apply()

    def change_once(self, ref: Ref, control: Control, once: Once[Record | None]) -> Receipt:
        with self._changing(ref, control) as (db, apply):
            if (receipt := receipts.by_keys(db, [once.key]).get(once.key)) is None:
                receipt = once.attempt(apply, self.clock.now())
                receipts.insert(db, [receipt])
            return receipt

    def receipt(self, key: str) -> Receipt | None:
        with self.database.read() as db:
            return receipts.by_keys(db, [key]).get(key)

    def heads(self, until: int) -> dict[str, int]:
        with self.database.read() as db:
            return heads.due_by(db, until)

    def claim(self, worker: int, wants: Sequence[Want], until: int) -> list[list[Claim]]:
        with self.database.write(synced=False) as db:
            if not db.execute("SELECT 1 FROM betimes_workers WHERE id = ?", (worker,)).fetchall():
                return [[] for _ in wants]
            now = self.clock.now()
            return [claims.take(db, worker, want, now, until) for want in wants]

    def settle(self, outcomes: Sequence[Outcome]) -> int:
        with self.database.write(synced=False) as db:
            stood, soonest = claims.settle(db, outcomes)
        self._wake_for(soonest)
        return stood

    def join(self, lease: int, serves: Sequence[str], wake: Callable[[], None]) -> int:
        with self.database.write(synced=False) as db:
            worker = db.execute(
                "INSERT INTO betimes_workers (lease, serves) VALUES (?, ?)",
                (lease, msgspec.json.encode(serves).decode()),
            ).lastrowid
            assert worker is not None
            # Before the commit, so that nobody sees this worker while its pipe has no reader.
            self._bells.remove(worker)
            self._bells.listen(worker, wake)
        return worker

    def beat(self, worker: int) -> list[Peer]:
        with self.database.write(synced=False) as db:
            db.execute("UPDATE betimes_workers SET beats = beats + 1 WHERE id = ?", (worker,))
            return self._peers(db)

    def peers(self) -> list[Peer]:
        with self.database.read() as db:
            return self._peers(db)

    def evict(self, peer: Peer) -> int | None:
        with self.database.write(synced=False) as db:
            removed = db.execute(
                "DELETE FROM betimes_workers WHERE id = ? AND beats = ?", (peer.id, peer.beats)
            )
            if not removed.rowcount:
                return None
            freed, soonest = claims.put_back(db, peer.id, interrupted=True)
        self._bells.remove(peer.id)
        self._wake_for(soonest)
        return freed

    def leave(self, worker: int) -> int:
        with self.database.write(synced=False) as db:
            db.execute("DELETE FROM betimes_workers WHERE id = ?", (worker,))
            freed, soonest = claims.put_back(db, worker, interrupted=False)
        self._bells.remove(worker)
        self._wake_for(soonest)
        return freed

    def prune(self, limit: int) -> int:
        with self.database.write(synced=False) as db:
            now = self.clock.now()
            return max(jobs.prune(db, now, limit), receipts.prune(db, now, limit))

    def version(self) -> int:
        return self.database.version()

    def settings(self) -> dict[str, str]:
        with self.database.read() as db:
            [(values,)] = db.execute("SELECT json_group_object(name, value) FROM betimes_settings")
        return msgspec.json.decode(values, type=dict[str, str])

    def update_setting(self, name: str, update: Callable[[str | None], str]) -> str:
        with self.database.write(synced=True) as db:
            [(old,)] = db.execute("SELECT max(value) FROM betimes_settings WHERE name = ?", (name,))
            value = update(old)
            db.execute("REPLACE INTO betimes_settings VALUES (?, ?)", (name, value))
        return value

    def backup(self, destination: Path) -> None:
        """Write a consistent copy to a new file, while others go on using the store."""
        with self.database.read() as db:
            backup.copy_to(db, destination)

    def close(self) -> None:
        self.database.close()

    @contextmanager
    def _changing(
        self, ref: Ref, control: Control
    ) -> Iterator[tuple[Connection, Callable[[], Record | None]]]:
        """A transaction, and a function that applies the control in it."""
        soonest = None

        def apply() -> Record | None:
            nonlocal soonest
            if (record := jobs.get(db, ref)) is None:
                return None
            if (changed := control(record, self.clock.now())) is None:
                jobs.delete(db, record.id)
            else:
                jobs.update(db, [changed])
                if changed.state == "scheduled":
                    soonest = heads.lower(db, [(changed.queue, changed.run_at)])
            heads.refresh(db, record.queue)
            return changed or record

        with self.database.write(synced=True) as db:
            yield db, apply
        self._wake_for(soonest)

    def _peers(self, db: Connection) -> list[Peer]:
        rows = db.execute("SELECT id, beats, lease, serves FROM betimes_workers").fetchall()
        return [
            Peer(id, beats, lease, msgspec.json.decode(serves), self._bells.has_exited(id))
            for id, beats, lease, serves in rows
        ]

    def _wake_for(self, run_at: int | None) -> None:
        if run_at is not None and run_at < self.clock.now() + WAKE_WITHIN:
            self._bells.ring()
