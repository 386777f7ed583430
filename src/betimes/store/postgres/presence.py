"""A locked file for each worker, by which others on its machine can tell that it has exited.

Then its jobs need not wait for the lease. A lost connection would prove nothing: the worker may
still be running them. Where the file cannot be made or seen, recovery is just slower.
"""

import fcntl
import os
import tempfile
from contextlib import suppress

_held: dict[str, int] = {}


def announce(name: str) -> None:
    with suppress(OSError):
        _held[name] = os.open(_path(name), os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
        try:
            fcntl.flock(_held[name], fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            remove(name)


def has_exited(name: str) -> bool:
    with suppress(OSError):
        fd = os.open(_path(name), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
            # Another user's file proves nothing: anyone who knows the name can make one.
            return os.fstat(fd).st_uid == os.geteuid() and os.fstat(fd).st_nlink > 0
        finally:
            os.close(fd)
    return False


def remove(name: str) -> None:
    with suppress(OSError):
        os.unlink(_path(name))
    if name in _held:
        os.close(_held.pop(name))


def _path(name: str) -> str:
    return os.path.join(tempfile.gettempdir(), f"betimes-worker-{name}")


def _close_in_child() -> None:
    # A handler's forked child would otherwise make its dead worker look alive.
    while _held:
        os.close(_held.popitem()[1])


os.register_at_fork(after_in_child=_close_in_child)
