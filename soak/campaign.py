"""One campaign on one store, from the first start to the audit."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from soak import audit, failover, faults, holds, probes, workload
from soak.client import Client
from soak.rig import Rig, rig

CLIENTS = 6
CRASH_EVERY = 45

STORE_ALONE = 0.25
"""After the other faults, the store's go on alone for this share of their time.

A kill would free any job that a live worker had lost track of.
"""
MAX_ALONE = 30

Loop = Callable[[threading.Event], None]


class Length(NamedTuple):
    """The faults go on until either limit is reached."""

    seconds: float
    faults: float


def run(store: str, length: Length, seed: int, folder: Path, mutants: Sequence[str]) -> Path:
    """Returns the history's path."""
    # How long work may stand still before it is taken to be stuck. A mutant is expected to fail.
    patience = 8 if mutants else 60
    with rig(store, folder, mutants) as made:
        client = partial(Client, made, seed=seed)
        probe = client("probe")
        _open(probe)
        clients = [client(f"c{number}") for number in range(CLIENTS)]
        holding = [partial(holds.feed, client("feed")), partial(holds.toggle, client("hold"))]
        with _running(holding), ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(workload.rehearse, clients))
        with _running([partial(_revive, made)]):
            watching = [] if made.cluster else [partial(probes.watch_log, made)]
            with _running([*holding, *watching, *(partial(workload.work, c) for c in clients)]):
                _inflict(client, made, length)
            _close(probe, patience)
        return made.history.path


def _open(probe: Client) -> None:
    made = probe.rig
    if made.cluster:
        probes.crowd(probe)
    probes.downtime(probe)
    probes.start(made, made.all_nodes)
    made.revive()
    # As the first to open a SQLite file, this process would guard its log, and is never struck.
    made.app.close()
    probes.trouble(probe)
    # Once in the calm, where another worker is sure to take the job over.
    probes.wait_for(lambda: faults.strike(probe, faults.STRAND, faults.strand), 30)


def _inflict(client: Callable[[str], Client], made: Rig, length: Length) -> None:
    began = time.monotonic()
    end = began + max(length.seconds / (1 + STORE_ALONE), length.seconds - MAX_ALONE)
    others: list[Loop] = [
        partial(faults.inflict, client("f1"), faults.of_nodes(), 1.4),
        partial(faults.inflict, client("f2"), faults.of_nodes(), 1.4),
        partial(faults.inflict, client("f4"), faults.of_surroundings(made), 2),
        partial(_crash, client("crash")),
    ]
    with _running([partial(faults.inflict, client("f3"), faults.of_store(made), 2.5)]) as watch:
        with _running(others) as watch_others:
            while time.monotonic() < end and len(made.faults) < length.faults:
                if watch(0.05) or watch_others(0.05):
                    return
        watch(min((time.monotonic() - began) * STORE_ALONE, MAX_ALONE))


def _close(probe: Client, patience: float) -> None:
    made = probe.rig
    if not audit.is_whole(made):
        return
    # A node that starts late may yet act on a request, or find a job to free.
    probes.wait_for(lambda: all(node.is_up() for node in made.all_nodes), 60)
    audit.drain(probe, patience)
    if made.cluster:
        # Last, so that no kill frees what the failover left with a live worker.
        probes.wait_for(lambda: faults.strike(probe, faults.FAILOVER, failover.rehearse), 60)
    audit.await_ticks(made, patience)
    audit.drain(probe, patience)
    if audit.is_whole(made):
        audit.record(made)
        if made.cluster is None:
            probes.log(made)
        probes.memory(probe)


@contextmanager
def _running(loops: list[Loop]) -> Iterator[Callable[[float], bool]]:
    """Gives a function that waits for some seconds, and returns early with True if a loop fails."""
    stop = threading.Event()
    with ThreadPoolExecutor(len(loops)) as pool:
        futures = [pool.submit(loop, stop) for loop in loops]
        try:
            yield lambda seconds: bool(wait(futures, seconds, FIRST_EXCEPTION).done)
        finally:
            stop.set()
    for future in futures:
        future.result()


def _revive(made: Rig, stop: threading.Event) -> None:
    while not stop.wait(0.1):
        made.revive()


def _crash(client: Client, stop: threading.Event) -> None:
    while not stop.is_set():
        client.enqueue("python", "crash", 2)
        stop.wait(CRASH_EVERY)
