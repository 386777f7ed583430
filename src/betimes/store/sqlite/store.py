"""The store protocol on SQLite: one transaction for each operation."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from sqlite3 import Connection

import msgspec

from betimes.clock import SECOND, Clock
from betimes.errors import BetimesError
from betimes.job import Ref
from betimes.store.controls import Control
from betimes.store.keys import Admission
from betimes.store.records import Accepted, Claim, Filter, NewJob, Outcome, Peer, Record, Want
from betimes.store.sqlite import backup, claims, heads, jobs
from betimes.store.sqlite.bells import Bells
from betimes.store.sqlite.database import Database

# Workers poll several times in this span, so a job that is further off needs no wake-up.
WAKE_WITHIN = SECOND


class SqliteStore:
    def __init__(self, path: Path, clock: Clock) -> None:
        # The lock file is named from the real path, so every route to the store shares it.
        path = Path(os.path.realpath(path))
        self.clock = clock
        self.location = str(path)
        self._database = Database(path)
        self._bells = Bells(path)

    @property
    def has_connected(self) -> bool:
        return self._database.is_ready

    def add(self, requests: Sequence[Sequence[NewJob]]) -> list[list[Accepted] | BetimesError]:
        keys = list({job.key for request in requests for job in request if job.key is not None})
        with self._database.write(synced=True) as db:
            admission = Admission(jobs.by_keys(db, keys), jobs.next_id(db), self.clock.now())
            answers = [admission.admit(request) for request in requests]
            jobs.insert(db, admission.added)
            jobs.update(db, admission.replaced)
            soonest = heads.lower(db, [(job.queue, job.run_at) for job in admission.added])
        self._wake_for(soonest)
        return answers

    def get(self, ref: Ref) -> Record | None:
        with self._database.read() as db:
            return jobs.get(db, ref)

    def page(self, where: Filter, before: int, limit: int) -> tuple[list[Record], bool]:
        with self._database.read() as db:
            return jobs.page(db, where, before, limit)

    def count(self, where: Filter) -> int:
        with self._database.read() as db:
            return jobs.count(db, where)

    def change(self, ref: Ref, control: Control) -> Record | None:
        soonest = None
        with self._database.write(synced=True) as db:
            record = jobs.get(db, ref)
            if record is None:
                return None
            changed = control(record, self.clock.now())
            if changed is None:
                jobs.delete(db, record.id)
            else:
                jobs.update(db, [changed])
                if changed.state == "scheduled":
                    soonest = heads.lower(db, [(changed.queue, changed.run_at)])
            heads.refresh(db, record.queue)
        self._wake_for(soonest)
        return changed or record

    def heads(self, until: int) -> dict[str, int]:
        with self._database.read() as db:
            return heads.due_by(db, until)

    def claim(self, worker: int, wants: Sequence[Want], until: int) -> list[list[Claim]]:
        with self._database.write(synced=False) as db:
            if not db.execute("SELECT 1 FROM betimes_workers WHERE id = ?", (worker,)).fetchall():
                return [[] for _ in wants]
            now = self.clock.now()
            return [claims.take(db, worker, want, now, until) for want in wants]

    def settle(self, outcomes: Sequence[Outcome]) -> int:
        with self._database.write(synced=False) as db:
            stood, soonest = claims.settle(db, outcomes)
        self._wake_for(soonest)
        return stood

    def join(self, lease: int, serves: Sequence[str], wake: Callable[[], None]) -> int:
        with self._database.write(synced=False) as db:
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
        with self._database.write(synced=False) as db:
            db.execute("UPDATE betimes_workers SET beats = beats + 1 WHERE id = ?", (worker,))
            return self._peers(db)

    def peers(self) -> list[Peer]:
        with self._database.read() as db:
            return self._peers(db)

    def evict(self, peer: Peer) -> int | None:
        with self._database.write(synced=False) as db:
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
        with self._database.write(synced=False) as db:
            db.execute("DELETE FROM betimes_workers WHERE id = ?", (worker,))
            freed, soonest = claims.put_back(db, worker, interrupted=False)
        self._bells.remove(worker)
        self._wake_for(soonest)
        return freed

    def prune(self, limit: int) -> int:
        with self._database.write(synced=False) as db:
            return jobs.prune(db, self.clock.now(), limit)

    def exists(self) -> bool:
        return self._database.holds_store()

    def settings(self) -> dict[str, str]:
        with self._database.read() as db:
            [(values,)] = db.execute("SELECT json_group_object(name, value) FROM betimes_settings")
        return msgspec.json.decode(values, type=dict[str, str])

    def update_setting(self, name: str, update: Callable[[str | None], str]) -> str:
        with self._database.write(synced=True) as db:
            [(old,)] = db.execute("SELECT max(value) FROM betimes_settings WHERE name = ?", (name,))
            value = update(old)
            db.execute("REPLACE INTO betimes_settings VALUES (?, ?)", (name, value))
        return value

    def backup(self, destination: Path) -> None:
        with self._database.read() as db:
            backup.copy_to(db, destination)

    def close(self) -> None:
        self._database.close()

    def _peers(self, db: Connection) -> list[Peer]:
        rows = db.execute("SELECT id, beats, lease, serves FROM betimes_workers").fetchall()
        return [
            Peer(id, beats, lease, msgspec.json.decode(serves), self._bells.has_exited(id))
            for id, beats, lease, serves in rows
        ]

    def _wake_for(self, run_at: int | None) -> None:
        if run_at is not None and run_at < self.clock.now() + WAKE_WITHIN:
            self._bells.ring()
