"""The engine's transactions on a SQLite file."""

import itertools
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path

from betimes.model.errors import StoreBusy, StoreError
from betimes.store.protocol import WhileWaiting
from betimes.store.sqlite import schema
from betimes.store.sqlite.handler_connection import HandlerConnection, raise_if_rolled_back
from betimes.store.sqlite.locks import FileLock
from betimes.store.sqlite.pool import Pool, PooledConnection
from betimes.store.sqlite.wal_guard import CHECKPOINT_PAGES, WalGuard
from betimes.store.transient_errors import is_transient, sqlite_code

BUSY_TIMEOUT_SECONDS = 5.0
POLL_INTERVAL_SECONDS = 0.02
"""How often a writer that is kept waiting calls its `while_waiting`."""

MAX_GAP_SECONDS = 0.1
"""The longest pause between handlers' transactions, and between tries of SQLite's busy handler."""

LARGE_BATCH = 1_000
"""A number of rows that a worker changes at once only when it has a backlog."""

OLDEST_SQLITE = (3, 33)


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._name = os.fsencode(path)
        self._lock = FileLock(path, "lock")
        """The engine's writers take this before SQLite's own lock, which is slower to wait for."""
        self._guard = WalGuard(path)
        self._pool = Pool(self._lock, self._guard, HandlerConnection)
        self._next_write_at = 0.0
        self.is_ready = False

    @contextmanager
    def write(
        self, *, synced: bool, while_waiting: WhileWaiting = None, for_handler: bool = False
    ) -> Iterator[sqlite3.Connection]:
        """A write transaction. With `synced`, it is on disk when the block ends."""
        if self._pool.is_disowned:
            self._check_process()
        mutex = self._pool.writer.mutex
        pooled = self._pool.handler if for_handler else self._pool.writer
        deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
        if not _wait(lambda by: mutex.acquire(timeout=_until(by)), deadline, while_waiting):
            raise self._locked()
        is_own_error = True
        try:
            if not _wait(self._lock.acquire, deadline, while_waiting):
                raise self._locked()
            try:
                db = self._connection(pooled)
                if pooled.synced is None:
                    self._prepare(db, deadline)
                if synced:
                    self._check_file(pooled)
                self._guard.ensure()
                if pooled.synced is not synced:
                    db.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
                    pooled.synced = synced
                _when_free(db, "BEGIN IMMEDIATE", deadline, while_waiting)
                is_own_error = not for_handler
                changes = db.total_changes
                yield db
                is_own_error = True
                is_large = not synced and db.total_changes - changes >= LARGE_BATCH
                self._commit(pooled, db, is_large=is_large)
            except BaseException:
                if for_handler:
                    # Close it: the error may keep a handler's cursor, and so a snapshot, alive.
                    with suppress(sqlite3.Error):
                        if pooled.db is not None:
                            pooled.db.rollback()
                    pooled.close()
                elif pooled.db is not None and pooled.db.in_transaction:
                    pooled.db.rollback()
                raise
            finally:
                self._lock.release()
        except (sqlite3.DatabaseError, OSError) as error:
            if not is_own_error:
                raise
            raise self._translate(error) from error
        finally:
            mutex.release()

    @contextmanager
    def wait_to_write(self, leaves_gap: bool) -> Iterator[None]:
        """Let this process's handlers write one at a time, with gaps between them.

        Without gaps the application's own writers, which only poll for the lock, would starve.
        """
        pool = self._pool
        if not pool.handler.mutex.acquire(timeout=BUSY_TIMEOUT_SECONDS):
            raise self._locked()
        pool.handler_thread = threading.get_ident()
        began = max(self._next_write_at, time.monotonic())
        try:
            time.sleep(_until(began))
            yield
        finally:
            now = time.monotonic()
            self._next_write_at = now + min((now - began) / 2, MAX_GAP_SECONDS) * leaves_gap
            pool.handler_thread = None
            pool.handler.mutex.release()

    @contextmanager
    def lend(self, *, synced: bool) -> Iterator[sqlite3.Connection]:
        """A transaction for users' code. Errors in the block are raised as they are."""
        with (
            self.write(synced=synced, for_handler=True) as db,
            raise_if_rolled_back(db) if synced else nullcontext(),
        ):
            yield db
            db.row_factory, db.text_factory = None, str

    @contextmanager
    def snapshot(self) -> Iterator[sqlite3.Connection]:
        """As `lend`, to read. It has its own connection, so slow readers hold up no others."""
        with self.read():
            uri = f"{self.path.as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as db:
            db.execute("BEGIN")
            yield db

    @contextmanager
    def read(self) -> Iterator[sqlite3.Connection]:
        """A connection for queries, which never wait for a writer."""
        if not self.is_up_to_date():
            with self.write(synced=True):
                pass
        with self.read_as_is() as db:
            yield db

    def is_up_to_date(self) -> bool:
        """Whether the store exists with the latest schema. This never writes."""
        if not self.is_ready and self._has_file():
            with self.read_as_is() as db:
                if schema.is_current(db, self.path) and _is_wal(db):
                    self.is_ready = True
        return self.is_ready

    def guard_log(self) -> None:
        """Call before a write on a connection that is not the engine's."""
        if self.is_ready and self._guard.is_needed:
            # Holding a connection makes a fork wait until this is done.
            with self.read_as_is():
                self._guard.ensure()

    def version(self) -> int:
        """The schema's version, or 0 if there is none. Unlike `read`, this never migrates."""
        if not self._has_file():
            return 0
        with self.read_as_is() as db:
            return schema.version(db, self.path)

    def close(self) -> None:
        self._pool.shut()
        self._pool.reopen()

    @contextmanager
    def read_as_is(self) -> Iterator[sqlite3.Connection]:
        """As `read`, but it neither makes the store nor migrates it."""
        for pooled in self._pool.readers:
            if pooled.mutex.acquire(blocking=False):
                break
        else:
            pooled.mutex.acquire()
        try:
            yield self._connection(pooled)
        except (sqlite3.DatabaseError, OSError) as error:
            raise self._translate(error) from error
        finally:
            pooled.mutex.release()

    def _has_file(self) -> bool:
        try:
            return self.path.exists()
        except OSError as error:
            raise self._translate(error) from error

    def _check_file(self, pooled: PooledConnection) -> None:
        """SQLite goes on committing to a file that has been removed, where nobody can find it."""
        try:
            if os.stat(self._name).st_ino == pooled.inode:
                return
        except FileNotFoundError:
            pass
        raise StoreError(f"the store {self.path} was removed or replaced while in use; restart")

    def _prepare(self, db: sqlite3.Connection, deadline: float) -> None:
        """Set the writer up, and make or migrate the store. Runs under the write lock."""
        db.execute(f"PRAGMA busy_timeout = {int(BUSY_TIMEOUT_SECONDS * 1000)}")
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
            self._guard.ensure()
            _when_free(db, "BEGIN IMMEDIATE", deadline)
            schema.migrate(db, self.path)
            db.commit()
        for setting in ("cache_size = -16000", "temp_store = MEMORY"):
            db.execute(f"PRAGMA {setting}")
        self.is_ready = True

    def _commit(self, pooled: PooledConnection, db: sqlite3.Connection, *, is_large: bool) -> None:
        """Commit, and checkpoint if the log has grown enough.

        The log is kept short, so that no checkpoint lasts long enough to make a timer late. Reusing
        it also halves the cost of a sync. A large batch could fill it alone, so gets a longer one.
        """
        pages = CHECKPOINT_PAGES * (4 if is_large else 1)
        automatic = 0 if self._guard.is_needed else pages
        if pooled.checkpoint_pages != automatic:
            db.execute(f"PRAGMA wal_autocheckpoint = {automatic}")
            pooled.checkpoint_pages = automatic
        db.commit()
        self._guard.after_write(pages)

    def _connection(self, pooled: PooledConnection) -> sqlite3.Connection:
        if pooled.db is None:
            self._check_process()
            if sqlite3.sqlite_version_info < OLDEST_SQLITE:
                raise StoreError(f"SQLite 3.33 or later is needed, not {sqlite3.sqlite_version}")
            if pooled not in self._pool.readers:
                # Create the file here, because SQLite would make it readable by every user.
                with suppress(FileExistsError):
                    os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
            # Set before `db`, because other threads check `pid` whenever `db` is set.
            pooled.pid = os.getpid()
            pooled.db = sqlite3.connect(
                self.path,
                timeout=BUSY_TIMEOUT_SECONDS,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=256,
                factory=pooled.kind,
            )
            pooled.inode = self.path.stat().st_ino
        elif pooled.pid != os.getpid():
            self._check_process()
        return pooled.db

    def _check_process(self) -> None:
        if any(pooled.db is not None and pooled.pid != os.getpid() for pooled in self._pool.all):
            raise StoreError(
                f"{self.path} was open when this process was forked, during a transaction or "
                "without Python's fork hooks; call app.close() before the fork, or load the app "
                "after it"
            )

    def _locked(self) -> StoreBusy:
        return StoreBusy(
            f"the store {self.path} stayed locked by another writer for "
            f"{BUSY_TIMEOUT_SECONDS:g} s; nothing was changed, so try again. If that writer is "
            "your own open transaction, pass its connection as connection="
        )

    def _translate(self, error: sqlite3.DatabaseError | OSError) -> StoreError:
        if sqlite_code(error) == sqlite3.SQLITE_BUSY:
            return self._locked()
        if isinstance(error, sqlite3.Error) and is_transient(error):
            return StoreBusy(f"the store {self.path} is failing: {error}; is its disk full?")
        if isinstance(error, FileNotFoundError):
            return StoreError(f"cannot open the store {self.path}: its folder does not exist")
        return StoreError(f"cannot use the store {self.path}: {error}")


def _is_wal(db: sqlite3.Connection) -> bool:
    return db.execute("PRAGMA journal_mode").fetchall() == [("wal",)]


def _until(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)


def _wait(attempt: Callable[[float], bool], deadline: float, while_waiting: WhileWaiting) -> bool:
    while while_waiting and (soon := time.monotonic() + POLL_INTERVAL_SECONDS) < deadline:
        if attempt(soon):
            return True
        while_waiting()
    return attempt(deadline)


def _when_free(
    db: sqlite3.Connection, statement: str, deadline: float, while_waiting: WhileWaiting = None
) -> None:
    """Run a statement that another program's lock may be holding up."""
    for tries in itertools.count(1):
        try:
            db.execute(statement).fetchall()
            return
        except sqlite3.OperationalError as error:
            if sqlite_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.001)
        if while_waiting and not tries % round(POLL_INTERVAL_SECONDS * 1000):
            while_waiting()
