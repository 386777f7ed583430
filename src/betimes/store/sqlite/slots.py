"""One process's connections to a file: who is using each, and closing them safely."""

import os
import sqlite3
import threading
import weakref
from contextlib import suppress

from betimes.store.sqlite.lock import WriteLock

READERS = 4


class Slot:
    """A connection that is opened on demand, and the mutex of whoever is using it."""

    def __init__(self, kind: type[sqlite3.Connection] = sqlite3.Connection) -> None:
        self.kind = kind
        self.mutex = threading.Lock()
        self.db: sqlite3.Connection | None = None
        self.pid = self.inode = 0
        self.synced: bool | None = None
        """How a writer's commits are set to end; None until it is prepared."""
        self.has_long_log: bool | None = None

    def close(self) -> None:
        if self.db is not None and self.pid == os.getpid():
            self.db.close()
            self.db = self.synced = self.has_long_log = None


class Slots:
    def __init__(self, lock: WriteLock, guest: type[sqlite3.Connection]) -> None:
        self.writer = Slot()
        self.guest = Slot(guest)
        """For transactional handlers. They take its mutex, and then the writer's."""
        self.guest_thread: int | None = None
        self.readers = [Slot() for _ in range(READERS)]
        self.all = [self.guest, self.writer, *self.readers]
        self._lock = lock
        weakref.finalize(self, _close_idle, self.all, lock)
        with _forking:
            _living.add(self)

    def shut(self) -> None:
        """Wait for this process's transactions, close everything, and keep it closed."""
        for slot in self.all:
            slot.mutex.acquire()
        _close(self.all, self._lock)

    def allow(self) -> None:
        for slot in self.all:
            slot.mutex.release()


def _close(slots: list[Slot], lock: WriteLock) -> None:
    # Closing checkpoints only on the file's last connection. If the lock is taken this is not the
    # last, so there is no need to wait for it.
    if any(slot.db is not None and slot.pid == os.getpid() for slot in slots):
        with suppress(OSError):
            lock.acquire(deadline=0)
    for slot in slots:
        slot.close()
    lock.close()


def _close_idle(slots: list[Slot], lock: WriteLock) -> None:
    # At exit a daemon thread may still be inside a transaction; SQLite recovers from that.
    idle = [slot for slot in slots if slot.mutex.acquire(blocking=False)]
    if len(idle) == len(slots):
        _close(slots, lock)
    for slot in idle:
        slot.mutex.release()


# SQLite tracks its file locks per process, and a child inherits that record but not the locks.
# Even a new connection in the child would trust it, and could lose commits. So connections close
# before a fork, and each side opens its own afterwards.
_living: weakref.WeakSet[Slots] = weakref.WeakSet()
_forking = threading.Lock()
_shut_for_fork: list[Slots] = []


def _before_fork() -> None:
    _forking.acquire()
    for slots in list(_living):
        # A handler that forks inside its transaction would wait for itself. Its child cannot
        # use the store.
        if slots.guest_thread != threading.get_ident():
            slots.shut()
            _shut_for_fork.append(slots)


def _after_fork() -> None:
    while _shut_for_fork:
        _shut_for_fork.pop().allow()
    _forking.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
