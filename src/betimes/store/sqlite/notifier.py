"""A named pipe for each worker, in a folder beside the database.

A byte written to it wakes the worker. A pipe with no reader proves that its worker has exited, so
its jobs need not wait for the lease. Both are only short cuts: with no pipes, all is just slower.
"""

import errno
import logging
import os
import select
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from betimes.store.sqlite.locks import share_like

log = logging.getLogger("betimes")

_WRITE_FLAGS = os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW


class Notifier:
    def __init__(self, database: Path) -> None:
        self._database = database
        self._folder = f"{database}-workers"
        self._listeners: dict[int, _Listener] = {}

    def notify(self, *, is_early: bool = False) -> None:
        """`is_early` says that the change has yet to commit, so workers look again for a while."""
        with suppress(OSError), os.scandir(self._folder) as entries:
            for entry in entries:
                if entry.is_file():
                    continue
                # A dead worker refuses the open, and a full pipe has a wake-up waiting already.
                with suppress(OSError):
                    fd = os.open(entry.path, _WRITE_FLAGS)
                    try:
                        os.write(fd, b"?" if is_early else b".")
                    finally:
                        os.close(fd)

    def has_exited(self, worker: int) -> bool:
        try:
            os.close(os.open(self._path(worker), _WRITE_FLAGS))
        except OSError as error:
            return error.errno == errno.ENXIO
        return False

    def listen(self, worker: int, wake: Callable[[], None]) -> None:
        path = self._path(worker)
        try:
            path.parent.mkdir(mode=0o700, exist_ok=True)
            share_like(self._database, path.parent)
            path.unlink(missing_ok=True)
            os.mkfifo(path, 0o600)
            share_like(self._database, path)
            self._listeners[worker] = _Listener(path, wake)
        except OSError as error:
            self.remove(worker)
            log.warning(
                "cannot make %s (%s), so this worker finds new jobs by polling", path, error
            )

    def remove(self, worker: int) -> None:
        with suppress(OSError):
            self._path(worker).unlink()
        if listener := self._listeners.pop(worker, None):
            listener.stop()

    def _path(self, worker: int) -> Path:
        return Path(self._folder, str(worker))


class _Listener:
    def __init__(self, path: Path, wake: Callable[[], None]) -> None:
        # Open for writing too, so that a read waits instead of meeting the end of the file.
        self._fd = os.open(path, os.O_RDWR)
        _open_pipes.add(self._fd)
        self._wake = wake
        self._stopped = False
        self._thread = threading.Thread(target=self._listen, name="betimes-listener", daemon=True)
        self._thread.start()

    def _listen(self) -> None:
        poll = select.poll()
        poll.register(self._fd, select.POLLIN)
        again_ms: int | None = None
        while not self._stopped:
            if not poll.poll(again_ms):
                again_ms = 2 * again_ms if again_ms and again_ms < 128 else None
            elif b"?" in os.read(self._fd, 65536):
                again_ms = 1
            self._wake()

    def stop(self) -> None:
        self._stopped = True
        os.write(self._fd, b".")
        self._thread.join()
        _open_pipes.remove(self._fd)
        os.close(self._fd)


_open_pipes: set[int] = set()


def _close_in_child() -> None:
    # A handler's forked child would otherwise make its dead worker look alive.
    while _open_pipes:
        os.close(_open_pipes.pop())


os.register_at_fork(after_in_child=_close_in_child)
