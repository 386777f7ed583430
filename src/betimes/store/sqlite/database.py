"""One process's connections to a SQLite file, and the transactions on them."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from betimes.errors import StoreBusy, StoreError
from betimes.store.sqlite import schema
from betimes.store.sqlite.lock import WriteLock

BUSY_TIMEOUT = 5.0
READERS = 4
OLDEST_SQLITE = (3, 33)

_PASSING_TROUBLE = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PROTOCOL,
}


class _Slot:
    """A connection that is opened on demand, and the mutex of whoever is using it."""

    def __init__(self) -> None:
        self.mutex = threading.Lock()
        self.db: sqlite3.Connection | None = None
        self.pid = self.inode = 0
        self.synced: bool | None = None
        """How the writer's commits are set to end; None until it is prepared."""

    def close(self) -> None:
        if self.db is not None and self.pid == os.getpid():
            self.db.close()
            self.db = self.synced = None


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = WriteLock(path)
        self._writer = _Slot()
        self._readers = [_Slot() for _ in range(READERS)]
        self._slots = [self._writer, *self._readers]
        self.is_ready = False
        weakref.finalize(self, _close_idle, self._slots, self._lock)
        with _forking:
            _databases.add(self)

    @contextmanager
    def write(self, *, synced: bool) -> Iterator[sqlite3.Connection]:
        """A write transaction. With `synced`, it is on disk when the block ends."""
        slot = self._writer
        deadline = time.monotonic() + BUSY_TIMEOUT
        if not slot.mutex.acquire(timeout=BUSY_TIMEOUT):
            raise self._locked()
        try:
            if not self._lock.acquire(deadline):
                raise self._locked()
            try:
                db = self._connection(slot)
                if slot.synced is None:
                    self._prepare(db, deadline)
                if synced:
                    self._check_file(slot)
                if slot.synced is not synced:
                    db.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
                    slot.synced = synced
                _when_free(db, "BEGIN IMMEDIATE", deadline)
                yield db
                db.execute("COMMIT")
            finally:
                try:
                    if slot.db is not None and slot.db.in_transaction:
                        slot.db.rollback()
                finally:
                    self._lock.release()
        except (sqlite3.DatabaseError, OSError) as error:
            raise self._translate(error) from error
        finally:
            slot.mutex.release()

    @contextmanager
    def read(self) -> Iterator[sqlite3.Connection]:
        """A connection for queries, which never wait for a writer."""
        if not self.is_ready and not self._is_up_to_date():
            with self.write(synced=True):
                pass
        self.is_ready = True
        with self._reader() as db:
            yield db

    def version(self) -> int:
        """The schema's version, or 0 if there is none. Unlike `read`, this never migrates."""
        if not self._has_file():
            return 0
        with self._reader() as db:
            return schema.version(db, self.path)

    def close(self) -> None:
        self._shut()
        self._allow()

    @contextmanager
    def _reader(self) -> Iterator[sqlite3.Connection]:
        for slot in self._readers:
            if slot.mutex.acquire(blocking=False):
                break
        else:
            slot.mutex.acquire()
        try:
            yield self._connection(slot)
        except (sqlite3.DatabaseError, OSError) as error:
            raise self._translate(error) from error
        finally:
            slot.mutex.release()

    def _has_file(self) -> bool:
        try:
            return self.path.exists()
        except OSError as error:
            raise self._translate(error) from error

    def _check_file(self, slot: _Slot) -> None:
        """SQLite goes on committing to a file that has been removed, where nobody can find it."""
        if not self._has_file() or self.path.stat().st_ino != slot.inode:
            raise StoreError(f"the store {self.path} was removed or replaced while in use; restart")

    def _is_up_to_date(self) -> bool:
        if not self._has_file():
            return False
        with self._reader() as db:
            return schema.is_current(db, self.path) and _is_wal(db)

    def _prepare(self, db: sqlite3.Connection, deadline: float) -> None:
        """Set the writer up, and make or migrate the store. Runs under the write lock."""
        db.execute(f"PRAGMA busy_timeout = {int(BUSY_TIMEOUT * 1000)}")
        is_current = schema.is_current(db, self.path)
        db.execute("PRAGMA journal_size_limit = 67108864")
        db.execute("PRAGMA fullfsync = ON")
        # From here `_when_free` does the waiting, under the one deadline.
        db.execute("PRAGMA busy_timeout = 0")
        if not _is_wal(db):
            _when_free(db, "PRAGMA journal_mode = WAL", deadline)
            if not _is_wal(db):
                raise StoreError(f"{self.path} cannot use WAL; put the store on a local disk")
        if not is_current:
            _when_free(db, "BEGIN IMMEDIATE", deadline)
            schema.migrate(db, self.path)
            db.execute("COMMIT")
        self.is_ready = True

    def _connection(self, slot: _Slot) -> sqlite3.Connection:
        if slot.db is None:
            self._check_process()
            if sqlite3.sqlite_version_info < OLDEST_SQLITE:
                raise StoreError(f"SQLite 3.33 or later is needed, not {sqlite3.sqlite_version}")
            if slot is self._writer:
                # Made here, because SQLite would let every user read its payloads and secret.
                with suppress(FileExistsError):
                    os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
            # Before `db`, because other threads compare it whenever `db` is set.
            slot.pid = os.getpid()
            slot.db = sqlite3.connect(
                self.path,
                timeout=BUSY_TIMEOUT,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=256,
            )
            slot.inode = self.path.stat().st_ino
        elif slot.pid != os.getpid():
            self._check_process()
        return slot.db

    def _check_process(self) -> None:
        if any(slot.db is not None and slot.pid != os.getpid() for slot in self._slots):
            raise StoreError(
                f"{self.path} was open when this process was forked without Python's fork hooks; "
                "call app.close() before the fork, or load the app after it"
            )

    def _shut(self) -> None:
        """Wait for this process's transactions, close everything, and keep it closed."""
        for slot in self._slots:
            slot.mutex.acquire()
        _close(self._slots, self._lock)

    def _allow(self) -> None:
        for slot in self._slots:
            slot.mutex.release()

    def _locked(self) -> StoreBusy:
        return StoreBusy(
            f"the store {self.path} stayed locked by another writer for {BUSY_TIMEOUT:g} s; "
            "nothing was changed, so try again"
        )

    def _translate(self, error: sqlite3.DatabaseError | OSError) -> StoreError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            return self._locked()
        if code in _PASSING_TROUBLE:
            return StoreBusy(f"the store {self.path} is failing: {error}; is its disk full?")
        if isinstance(error, FileNotFoundError):
            return StoreError(f"cannot open the store {self.path}: its folder does not exist")
        return StoreError(f"cannot use the store {self.path}: {error}")


def _is_wal(db: sqlite3.Connection) -> bool:
    return db.execute("PRAGMA journal_mode").fetchall() == [("wal",)]


def _when_free(db: sqlite3.Connection, statement: str, deadline: float) -> None:
    """Run a statement that another program's lock may be holding up."""
    while True:
        try:
            db.execute(statement).fetchall()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.001)
        else:
            return


def _close(slots: list[_Slot], lock: WriteLock) -> None:
    # Closing checkpoints only on the file's last connection. If the lock is taken this is not the
    # last, so there is no need to wait for it.
    if any(slot.db is not None and slot.pid == os.getpid() for slot in slots):
        with suppress(OSError):
            lock.acquire(deadline=0)
    for slot in slots:
        slot.close()
    lock.close()


def _close_idle(slots: list[_Slot], lock: WriteLock) -> None:
    # At exit a daemon thread may still be inside a transaction; SQLite recovers from that.
    idle = [slot for slot in slots if slot.mutex.acquire(blocking=False)]
    if len(idle) == len(slots):
        _close(slots, lock)
    for slot in idle:
        slot.mutex.release()


# SQLite tracks its file locks per process, and a child inherits that record but not the locks.
# Even a new connection in the child would trust it, and could lose commits. So connections close
# before a fork, and each side opens its own afterwards.
_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_forking = threading.Lock()
_shut_for_fork: list[Database] = []


def _before_fork() -> None:
    _forking.acquire()
    for database in list(_databases):
        database._shut()
        _shut_for_fork.append(database)


def _after_fork() -> None:
    while _shut_for_fork:
        _shut_for_fork.pop()._allow()
    _forking.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
