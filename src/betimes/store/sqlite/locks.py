"""Locks among the engine's processes, on files beside the database."""

import fcntl
import os
import stat
import time
from contextlib import suppress
from pathlib import Path


class FileLock:
    """An `flock` beside the database, for one thread at a time. Its file is never removed."""

    def __init__(self, database: Path, suffix: str) -> None:
        self._database = database
        self.path = Path(f"{database}-{suffix}")
        self._fd: int | None = None

    def acquire(self, deadline: float) -> bool:
        if self._fd is None:
            self._fd = self._open()
        began = time.monotonic()
        while True:
            try:
                fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                now = time.monotonic()
                if now >= deadline:
                    return False
                # `flock` has no time limit, so poll: closely, unless the holder seems stuck.
                time.sleep(0.0001 if now - began < 0.25 else 0.002)
            else:
                return True

    def release(self) -> None:
        assert self._fd is not None
        fcntl.flock(self._fd, fcntl.LOCK_UN)

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None

    def _open(self) -> int:
        fd = os.open(self.path, os.O_RDONLY | os.O_CREAT, 0o600)
        share_like(self._database, self.path)
        return fd


def share_like(database: Path, companion: Path) -> None:
    """Give a companion file the database's owner and mode, as SQLite does for its own.

    Whoever may use the database must be able to use these, even if root made them.
    """
    with suppress(OSError):
        model = database.stat()
        mode = stat.S_IMODE(model.st_mode) & 0o666
        companion.chmod(mode | (mode & 0o444) >> 2 if companion.is_dir() else mode)
        os.chown(companion, model.st_uid if os.geteuid() == 0 else -1, model.st_gid)
