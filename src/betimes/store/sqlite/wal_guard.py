"""A guard against SQLite's WAL-reset bug, for every connection to the file in any program.

The bug: a checkpoint reads the header of the write-ahead log, and another connection's commit then
restarts the log. The checkpoint marks the new pages as copied, and they are lost.

An open read transaction prevents that. One that reads from the log keeps it from restarting, and
one that does not keeps every checkpoint from copying. So one of the engine's processes always has
a read open, called the pin here, and does the checkpoints that the pin denies to the others. It
lets go only while it holds the write lock, when no commit can restart the log.
"""

import sqlite3
import threading
import time
from contextlib import suppress
from pathlib import Path

from betimes.store.sqlite.locks import FileLock
from betimes.store.transient_errors import sqlite_code

POLL_SECONDS = 0.02
IDLE_POLL_SECONDS = 0.25
"""For the process that has the pin, once the log has stood still for this long."""

CHECKPOINT_PAGES = 1_000
"""The log is checkpointed whenever it has grown by this much, as SQLite itself would do."""

LONG_LOG_PAGES = 8_000
READER_WAIT_SECONDS = 0.05
MAX_READER_WAIT_SECONDS = 1.0
"""Reads that always overlap never let the log restart. So once it is long, writers are paused for
the readers to finish: for `READER_WAIT_SECONDS` at first, and for longer each time that it doubles.
"""

BLOCKED_SAMPLES = 10
"""The pin moves for another program's checkpoint once that is seen waiting for this many ms."""


def has_bug(version: tuple[int, ...]) -> bool:
    first_fixed = {(3, 44): (3, 44, 6), (3, 50): (3, 50, 7)}
    return version < first_fixed.get((version[0], version[1]), (3, 51, 3))


class WalGuard:
    """One process at a time holds the pin. The others stand by, and take over if it goes."""

    def __init__(self, path: Path) -> None:
        self.is_needed = has_bug(sqlite3.sqlite_version_info)
        self._path = path
        self._pin_lock = FileLock(path, "guard")
        self._mutex = threading.Lock()
        self._pin: _Pin | None = None
        self._thread: threading.Thread | None = None
        self._stopped = threading.Event()
        self._checked_at = 0.0

    def ensure(self) -> None:
        """Call before a write, once the file is in WAL mode. Some process then holds the pin."""
        if self.is_needed and self._pin is None:
            with self._mutex:
                self._take_if_free()
                if self._thread is None:
                    self._thread = threading.Thread(
                        target=self._run, name="betimes-wal-guard", daemon=True
                    )
                    self._thread.start()

    def after_write(self, pages: int) -> None:
        """Checkpoint if the log has grown by `pages`. Call while holding the engine's lock.

        Writers do this themselves, because a busy one leaves the thread few chances at the lock.
        """
        is_due = self._pin is not None and time.monotonic() - self._checked_at >= POLL_SECONDS / 4
        if is_due and self._mutex.acquire(blocking=False):
            try:
                self._maintain(pages, has_engine_lock=True)
            finally:
                self._mutex.release()

    def stop(self) -> None:
        """Close its connections, until the next `ensure`."""
        if (thread := self._thread) is not None:
            self._stopped.set()
            # The garbage collector may close a store from any thread, this one too.
            if thread is not threading.current_thread():
                thread.join()

    def disown(self) -> None:
        """Call in a forked child, which must not keep its parent's locks alive."""
        self._pin_lock.close()
        if self._pin is not None:
            self._pin.engine_lock.close()
        self._thread, self.is_needed = None, False

    def _take_if_free(self) -> None:
        if self._pin is None and self._pin_lock.acquire(deadline=0):
            try:
                self._pin = _Pin(self._path)
            except BaseException:
                self._pin_lock.release()
                raise

    def _maintain(self, pages: int, *, has_engine_lock: bool) -> None:
        # Writers meet the same errors, such as a full disk, and report them to their callers.
        with suppress(sqlite3.Error, OSError):
            self._take_if_free()
            if self._pin is not None:
                self._pin.maintain(pages, has_engine_lock)
        self._checked_at = time.monotonic()

    def _run(self) -> None:
        while not self._stopped.wait(pin.poll_seconds() if (pin := self._pin) else POLL_SECONDS):
            if time.monotonic() - self._checked_at >= POLL_SECONDS:
                with self._mutex:
                    self._maintain(CHECKPOINT_PAGES, has_engine_lock=False)
        with self._mutex:
            self._pin_lock.close()
            if self._pin is not None:
                self._pin.close()
            self._pin = self._thread = None
            self._stopped.clear()


class _Pin:
    """Two connections: one holds the read open, and the other takes locks and asks questions."""

    def __init__(self, path: Path) -> None:
        self.engine_lock = FileLock(path, "lock")
        self._reader, self._spare = _connect(path), _connect(path)
        _begin_read(self._reader)
        self._tried_at = self._copied = 0
        """The log's length at the last checkpoint, and how many of its pages were then copied."""
        self._wait_at = LONG_LOG_PAGES
        self._length, self._changed_at = 0, time.monotonic()

    def poll_seconds(self) -> float:
        is_idle = time.monotonic() - self._changed_at > IDLE_POLL_SECONDS
        return IDLE_POLL_SECONDS if is_idle else POLL_SECONDS

    def maintain(self, pages: int, has_engine_lock: bool) -> None:
        # An error may have left either connection in the wrong state.
        _begin_read(self._reader)
        self._spare.rollback()
        # If this is not busy, no checkpoint is still under way from before the log's last restart.
        is_busy, length, copied = _checkpoint(self._spare)
        if is_busy or length != self._length:
            self._length, self._changed_at = length, time.monotonic()
        if is_busy:
            return self._give_way()
        if copied < self._copied or length < self._tried_at:
            self._tried_at, self._copied, self._wait_at = 0, 0, LONG_LOG_PAGES
        if length - self._tried_at >= pages and copied < length:
            deadline = time.monotonic() + POLL_SECONDS
            if has_engine_lock:
                self._checkpoint_unpinned(length, deadline)
            elif self.engine_lock.acquire(deadline):
                try:
                    self._checkpoint_unpinned(length, deadline)
                finally:
                    self.engine_lock.release()

    def close(self) -> None:
        self.engine_lock.close()
        self._spare.close()
        self._reader.close()

    def _checkpoint_unpinned(self, length: int, deadline: float) -> None:
        while not self._try_write_lock():
            if time.monotonic() > deadline:
                return
            time.sleep(0.0001)
        try:
            self._reader.rollback()
            self._copy_log(length)
        finally:
            try:
                _begin_read(self._reader)
            finally:
                self._spare.rollback()

    def _copy_log(self, length: int) -> None:
        """Under the write lock. If all is copied, the next commit restarts the log."""
        is_busy, _, copied = _checkpoint(self._reader)
        if is_busy:
            return
        # With no progress since last time, one long read is in the way, and is not waited for.
        if length >= self._wait_at and copied > self._copied:
            self._wait_at = 2 * length
            wait = min(READER_WAIT_SECONDS * length / LONG_LOG_PAGES, MAX_READER_WAIT_SECONDS)
            deadline = time.monotonic() + wait
            while time.monotonic() < deadline:
                is_busy, pages, done = _checkpoint(self._reader)
                if not is_busy and done == pages:
                    # Reads that began before the copy ended still hold the log.
                    time.sleep(wait)
                    break
                time.sleep(0.001)
        self._tried_at, self._copied = length, copied

    def _give_way(self) -> None:
        """A FULL, RESTART or TRUNCATE checkpoint holds the write lock while it waits for the pin.

        Moving the pin to the newest snapshot lets it finish. The old read ends after the new opens.
        """
        for sample in range(1, 10 * BLOCKED_SAMPLES):
            if not _checkpoint(self._spare)[0] or self._try_write_lock():
                return self._spare.rollback()
            if sample >= BLOCKED_SAMPLES:
                _begin_read(self._spare)
                self._reader.rollback()
                self._reader, self._spare = self._spare, self._reader
            time.sleep(0.001)

    def _try_write_lock(self) -> bool:
        try:
            self._spare.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if sqlite_code(error) != sqlite3.SQLITE_BUSY:
                raise
        return self._spare.in_transaction


def _connect(path: Path) -> sqlite3.Connection:
    uri = f"{path.as_uri()}?mode=rw"
    db = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
    db.execute("PRAGMA fullfsync = ON")
    # The first read may have to wait for another connection to recover the log. No later one waits.
    db.execute("PRAGMA schema_version").fetchall()
    db.execute("PRAGMA busy_timeout = 0")
    return db


def _begin_read(db: sqlite3.Connection) -> None:
    if not db.in_transaction:
        db.execute("BEGIN")
    db.execute("PRAGMA schema_version").fetchall()


def _checkpoint(db: sqlite3.Connection) -> tuple[int, int, int]:
    """Whether another checkpoint is under way, the pages in the log, and how many are copied."""
    [(is_busy, length, copied)] = db.execute("PRAGMA wal_checkpoint(PASSIVE)")
    return is_busy, length, copied
