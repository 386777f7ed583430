"""beanstalkd, with commands pipelined on a plain socket. Run with `-m`, it is the worker.

Its delays are whole seconds, and rounding to them is not held against it: see `add_many`.
"""

import bisect
import socket
import time
from collections.abc import Sequence

from benchmarks.peers import OPTIONS, STORE, Job, chunks, spawn
from benchmarks.peers.record import record

if STORE.endswith(".sock"):
    wire = socket.socket(socket.AF_UNIX)
    wire.connect(STORE)
else:
    wire = socket.create_connection(("127.0.0.1", int(STORE.split(":")[1])))
    wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
answers = wire.makefile("rb")


def start() -> None:
    spawn(__name__)


def add_one(number: int, due: float | None) -> None:
    add_many([(number, due)])


def add_many(jobs: Sequence[Job]) -> list[float] | None:
    if jobs[0][1] is None:
        _put(jobs, delay=0)
        return None
    if len(jobs) > 1 and len({due for _, due in jobs}) == 1:
        return _put_for_one_instant(jobs)
    return _put_a_second_ahead(jobs)


def _put_for_one_instant(jobs: Sequence[Job]) -> list[float]:
    """Fill a paused tube, and have the pause end at the instant."""
    _pause(3_600)
    _put(jobs, delay=0)
    due = time.time() + 1
    _pause(1)
    return [due] * len(jobs)


def _put_a_second_ahead(jobs: Sequence[Job]) -> list[float]:
    """Each timer is then due a second after it was really sent."""
    timers, dues = sorted(jobs, key=lambda job: job[1] or 0), {}
    # Counting from now, the time that sorting took does not bunch the first ones.
    shift = time.time() - (timers[0][1] or 0)
    sends = [(due or 0) + shift for _, due in timers]
    while (sent := len(dues)) < len(timers):
        time.sleep(max(sends[sent] - time.time(), 0))
        some = timers[sent : max(bisect.bisect(sends, time.time()), sent + 1)][:64]
        due = time.time() + 1
        _put(some, delay=1)
        dues.update((number, due) for number, _ in some)
    # Reporting so many times would take the processor from the timers that are falling due.
    time.sleep(1.05)
    return [dues[number] for number, _ in jobs]


def _put(jobs: Sequence[Job], delay: int) -> None:
    for some in chunks(jobs, 200):
        wire.sendall(b"".join([b"put 0 %d 60 9\r\n%09d\r\n" % (delay, n) for n, _ in some]))
        for _ in some:
            _expect(b"INSERTED")


def _pause(seconds: int) -> None:
    wire.sendall(b"pause-tube default %d\r\n" % seconds)
    _expect(b"PAUSED")


def _expect(word: bytes) -> None:
    if not (answer := answers.readline()).startswith(word):
        raise RuntimeError(f"beanstalkd answered {answer!r}")


def _work(ahead: int) -> None:
    wire.sendall(b"reserve\r\n" * ahead)
    rest, job = b"", b""
    while data := wire.recv(65_536):
        *lines, rest = (rest + data).split(b"\r\n")
        orders = []
        for line in lines:
            if line.startswith(b"RESERVED"):
                job = line.split()[1]
            elif line != b"DELETED":
                record(int(line))
                orders.append(b"delete %b\r\nreserve\r\n" % job)
        if orders:
            wire.sendall(b"".join(orders))


if __name__ == "__main__":
    _work(OPTIONS.get("ahead", 1))
