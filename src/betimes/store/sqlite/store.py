"""The store protocol on SQLite: one transaction for each operation."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from sqlite3 import Connection

import msgspec

from betimes.clock import Clock
from betimes.errors import StoreError
from betimes.job import Ref
from betimes.store import queues
from betimes.store.admission import Answer, Request
from betimes.store.figures import Figures
from betimes.store.filters import Filter, Search
from betimes.store.links import Executor, Link
from betimes.store.protocol import Edit, Use
from betimes.store.rates import Rate
from betimes.store.receipts import Receipt
from betimes.store.records import (
    MAX_QUEUES,
    WAKE_WITHIN,
    Claim,
    Outcome,
    Peer,
    Pruned,
    Record,
    Want,
)
from betimes.store.sqlite import (
    backup,
    borrowed,
    claims,
    heads,
    jobs,
    lanes,
    receipts,
    replaced,
    schema,
    searches,
)
from betimes.store.sqlite.bells import Bells
from betimes.store.sqlite.database import Database
from betimes.store.sqlite.edit import SqliteEdit
from betimes.store.sqlite.figures import SqliteFigures


class SqliteStore:
    has_one_writer = True

    def __init__(self, path: Path, clock: Clock) -> None:
        # The lock file is named from the real path, so every route to the store shares it.
        path = Path(os.path.realpath(path))
        self.clock = self._own_clock = clock
        self.address = self.location = str(path)
        self.database = Database(path)
        self.figures: Figures = SqliteFigures(self.database)
        self._bells = Bells(path)

    @property
    def has_connected(self) -> bool:
        return self.database.is_ready

    def now(self, link: Link | None = None) -> int:
        return self.clock.now()

    def add(self, requests: Sequence[Request]) -> list[Answer]:
        with self.edit() as edit:
            return edit.add(requests)

    @contextmanager
    def edit(
        self, link: Link | None = None, meanwhile: Callable[[], None] | None = None
    ) -> Iterator[Edit]:
        if meanwhile is not None and not self.database.is_up_to_date():
            meanwhile = None
        writing: AbstractContextManager[Executor]
        if link is None:
            writing = self.database.write(synced=True, meanwhile=meanwhile)
        else:
            if meanwhile is not None:
                with self._reading(link):
                    meanwhile()
            writing = borrowed.write(self.database, link)
        with writing as db:
            yield (edit := SqliteEdit(db, self.clock.now()))
        self._wake_for(edit.soonest, is_early=link is not None)

    def get(self, ref: Ref, link: Link | None = None) -> Record | None:
        with self._reading(link) as db:
            return jobs.get(db, ref)

    def page(
        self, where: Filter, before: int, limit: int, link: Link | None = None
    ) -> tuple[list[Record], bool]:
        with self._reading(link) as db:
            return searches.page(db, where, before, limit)

    def count(self, where: Filter, link: Link | None = None) -> int:
        with self._reading(link) as db:
            return searches.count(db, where)

    def find(self, search: Search, link: Link | None = None) -> list[tuple[str, int]]:
        with self._reading(link) as db:
            return searches.find(db, search)

    def lane_jobs(self, after: str, limit: int) -> list[Record]:
        with self.database.read() as db:
            return jobs.outlines(db, lanes.scheduled_after(db, after, limit))

    def await_lane_additions(self) -> None:
        """Nothing to wait for: a transaction that adds jobs has the write lock until it ends."""

    def receipt(self, key: str) -> Receipt | None:
        with self.database.read() as db:
            return receipts.by_keys(db, [key]).get(key)

    def turn(self, *, leaves_gap: bool = True) -> AbstractContextManager[None]:
        return self.database.turn(leaves_gap)

    def connect(self, use: Use) -> AbstractContextManager[Connection]:
        return (
            self.database.snapshot()
            if use == "read"
            else self.database.lend(synced=use == "synced")
        )

    def guard(self, link: Link, worker: int) -> AbstractContextManager[None]:
        return borrowed.guard(self.database, link)

    def heads(self, until: int) -> dict[str, int]:
        return self.heads_page(until, queues.URL, MAX_QUEUES)

    def heads_page(self, until: int, after: str, limit: int) -> dict[str, int]:
        with self.database.read() as db:
            return heads.due_by(db, until, after, limit)

    def is_held(self, queue: str, until: int) -> bool:
        with self.database.read() as db:
            return heads.is_held(db, queue, until)

    def claim(self, worker: int, wants: Sequence[Want], until: int) -> list[list[Claim]]:
        with self.database.write(synced=False) as db:
            now = self.clock.now()
            return [claims.take(db, worker, want, now, until) for want in wants]

    def claim_at_rate(
        self, worker: int, want: Want, until: int, rate: Rate
    ) -> tuple[list[Claim], int]:
        with self.database.write(synced=False) as db:
            now = self.clock.now()
            return claims.take_at_rate(db, worker, want, now, max(until, now), rate)

    def overtaken(self, claims: Sequence[Claim]) -> set[int]:
        with self.database.read() as db:
            return lanes.overtaken(db, claims)

    def settle(self, outcomes: Sequence[Outcome]) -> int:
        with self.database.write(synced=False) as db:
            stood = (edit := SqliteEdit(db, self.clock.now())).settle(outcomes)
        self._wake_for(edit.soonest)
        return stood

    def claimed_by(self, worker: int) -> set[int]:
        with self.database.read() as db:
            return claims.claimed_by(db, worker)

    def put_back(self, worker: int, ids: Collection[int]) -> int:
        with self.database.write(synced=False) as db:
            freed, soonest = claims.put_back(db, worker, self.clock.now(), ids)
        self._wake_for(soonest)
        return freed

    def join(self, lease: int, serves: Sequence[str], wake: Callable[[], None]) -> int:
        with self.database.write(synced=False) as db:
            worker = db.execute(
                "INSERT INTO betimes_workers (lease, serves, format) VALUES (?, ?, ?)",
                (lease, msgspec.json.encode(serves).decode(), len(schema.MIGRATIONS)),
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
            claims.count_interruption(db, peer.id)
            freed, soonest = claims.put_back(db, peer.id, self.clock.now())
        self._bells.remove(peer.id)
        self._wake_for(soonest)
        return freed

    def leave(self, worker: int) -> int:
        with self.database.write(synced=False) as db:
            db.execute("DELETE FROM betimes_workers WHERE id = ?", (worker,))
            freed, soonest = claims.put_back(db, worker, self.clock.now())
        self._bells.remove(worker)
        self._wake_for(soonest)
        return freed

    def prune(self, limit: int) -> Pruned:
        with self.database.write(synced=False) as db:
            now = self.clock.now()
            replaced.forget_finished(db)
            return Pruned.of_all(jobs.prune(db, now, limit), receipts.prune(db, now, limit))

    def version(self) -> int:
        return self.database.version()

    def settings(self) -> dict[str, str]:
        with self.database.read() as db:
            [(values,)] = db.execute("SELECT json_group_object(name, value) FROM betimes_settings")
        return msgspec.json.decode(values, type=dict[str, str])

    def pin(self, clock: Clock | None) -> None:
        self.clock = clock or self._own_clock

    def backup(self, destination: Path) -> None:
        """Write a consistent copy to a new file, while others go on using the store.

        An older store is not migrated first, so that its copy still opens in its own release.
        """
        if not self.version():
            raise StoreError(f"there is no store at {self.location}")
        with self.database.read_as_is() as db:
            backup.copy_to(db, destination)

    def close(self) -> None:
        self.database.close()

    def _reading(self, link: Link | None) -> AbstractContextManager[Executor]:
        return self.database.read() if link is None else borrowed.read(self.database, link)

    def _peers(self, db: Connection) -> list[Peer]:
        rows = db.execute("SELECT id, beats, lease, serves FROM betimes_workers").fetchall()
        return [
            Peer(id, beats, lease, msgspec.json.decode(serves), self._bells.has_exited(id))
            for id, beats, lease, serves in rows
        ]

    def _wake_for(self, run_at: int | None, *, is_early: bool = False) -> None:
        if run_at is not None and run_at < self.clock.now() + WAKE_WITHIN:
            self._bells.ring(is_early=is_early)
