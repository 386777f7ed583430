"""One campaign on one store, from the first start to the audit."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from soak import audit, faults, probes, workload
from soak.client import Client
from soak.faults import Deck
from soak.rig import Rig, rig

CLIENTS = 6
CRASH_EVERY = 45

STORE_ALONE = 0.2
"""The last share of the time. A kill would free any job that a live worker had lost track of."""

Loop = Callable[[threading.Event], None]


def run(store: str, seconds: float, seed: int, folder: Path, mutants: Sequence[str]) -> Path:
    """Returns the history's path."""
    with rig(store, folder, mutants) as made:
        client = partial(Client, made, seed=seed)
        probe = client("probe")
        probes.downtime(probe)
        probes.start(made, made.all_nodes)
        probes.trouble(probe)
        # Once in the calm, where another worker is sure to take the job over.
        probes.wait_for(lambda: faults.strike(probe, faults.STRAND, faults.strand), 30)
        clients = [client(f"c{number}") for number in range(CLIENTS)]
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(workload.rehearse, clients))
        with _running([partial(_revive, made)]):
            with _running([partial(workload.work, each) for each in clients]):
                _inflict(client, faults.of_store(made), seconds)
            audit.drain(probe)
            # A node that starts late may yet act on a request, or find a job to free.
            probes.wait_for(lambda: all(node.is_up() for node in made.all_nodes), 60)
            audit.drain(probe)
            audit.record(made)
            probes.memory(probe)
        return made.history.path


def _inflict(client: Callable[[str], Client], of_store: Deck, seconds: float) -> None:
    on_nodes: list[Loop] = [
        partial(faults.inflict, client("f1"), faults.of_nodes(), 1.4),
        partial(faults.inflict, client("f2"), faults.of_nodes(), 1.4),
        partial(_crash, client("crash")),
    ]
    with _running([partial(faults.inflict, client("f3"), of_store, 2.5)]) as watch_store:
        with _running(on_nodes) as watch:
            watch(seconds * (1 - STORE_ALONE))
        watch_store(seconds * STORE_ALONE)


@contextmanager
def _running(loops: list[Loop]) -> Iterator[Callable[[float], object]]:
    """Gives a function that waits for some seconds, or until a loop fails."""
    stop = threading.Event()
    with ThreadPoolExecutor(len(loops)) as pool:
        futures = [pool.submit(loop, stop) for loop in loops]
        try:
            yield lambda seconds: wait(futures, seconds, FIRST_EXCEPTION)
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
