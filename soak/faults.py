"""The faults. Each returns whether it found something to strike, and only then is it counted."""

import fcntl
import signal
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial

import psutil

from betimes import BetimesError
from soak import history
from soak.client import Client
from soak.failover import fail_over
from soak.probes import wait_for
from soak.rig import LEASE, Cluster, Node, Rig
from tests.support.proxies import Wire

Fault = Callable[[Client], bool]
Deck = dict[str, Fault]


JOBS_PER_REST = 5
MAX_BACKOFF = 10
STRAND = "freeze a worker until its job is taken over"
FAILOVER = "promote a standby that lags"


def inflict(client: Client, faults: Deck, gap: float, stop: threading.Event) -> None:
    """Deal from a shuffled deck, so that a short campaign has every kind too."""
    while True:
        for name in client.random.sample(list(faults), len(faults)):
            if _rest(client.rig, gap * client.random.uniform(0.3, 1.7), stop):
                return
            strike(client, name, faults[name])


def _rest(rig: Rig, seconds: float, stop: threading.Event) -> bool:
    """Until jobs have ended, too: a slow machine's nodes would be struck only while starting."""
    start, ended = rig.history.size(), set()

    def has_worked() -> bool:
        nonlocal start
        events, start = history.read(rig.history.path, start), rig.history.size()
        ended.update(event["run"] for event in events if event["kind"] == "end")
        return len(ended) >= JOBS_PER_REST

    stop.wait(seconds)
    wait_for(lambda: stop.is_set() or has_worked(), MAX_BACKOFF)
    return stop.is_set()


def strike(client: Client, name: str, fault: Fault) -> bool:
    began = time.time()
    if has_struck := fault(client):
        client.rig.history.note("fault", fault=name, began=began)
        client.rig.faults.append(name)
    return has_struck


def of_nodes() -> Deck:
    return {
        "kill a worker": partial(_kill_child, "worker"),
        "kill a server": partial(_kill_child, "http"),
        "kill a node": partial(_end_node, signal.SIGKILL),
        "stop a node": partial(_end_node, signal.SIGTERM),
        "freeze a worker": partial(_freeze_child, "worker"),
        "freeze a server": partial(_freeze_child, "http"),
        "freeze a node": _freeze_node,
        STRAND: strand,
    }


def of_store(rig: Rig) -> Deck:
    faults: Deck = {"fill the volume": _fill} if rig.volume.is_mounted else {}
    if rig.cluster is None:
        return faults | {"lock the store": _lock}
    return faults | {
        "restart the database": partial(_restart, signal.SIGINT),
        "stop the database at once": partial(_restart, signal.SIGQUIT),
        "kill a database process": _kill_backend,
        "freeze the database": _freeze_database,
        FAILOVER: fail_over,
    }


def of_surroundings(rig: Rig) -> Deck:
    if rig.cluster is None:
        return {
            "kill the application": _kill_application,
            "freeze the application": _freeze_application,
        }
    return {
        "cut a node's connections": _cut,
        "stall a node's connections": _stall,
        "delay a node's requests": _delay,
        "lose the answer to a request": _lose_answer,
        "restart the pooler": _restart_pooler,
    }


def strand(client: Client) -> bool:
    """Freeze a worker in the middle of a job, until another has finished that job."""
    rig = client.rig
    start = rig.history.size()
    job = client.enqueue("python", "timer", 0, seconds=0.5)
    find_begin = partial(history.find, rig.history.path, start, kind="begin", name=job["name"])
    wait_for(find_begin, 2)
    if job["outcome"] != "ok" or (begin := find_begin()) is None:
        return False

    def result() -> object:
        with suppress(BetimesError):
            return rig.app.jobs.get(job["id"]).result
        return None

    found = [each for node in rig.nodes for each in node.processes() if each.pid == begin["pid"]]
    # Frozen with SQLite's lock, it would keep all others from taking the job.
    with _frozen(rig, found, between_writes=rig.cluster is None) as is_frozen:
        wait_for(result, 4 * LEASE)
        is_taken_over = result() not in (None, begin["run"])
    wait_for(partial(history.find, rig.history.path, start, kind="end", run=begin["run"]), 1)
    return is_frozen and is_taken_over


def _kill_child(role: str, client: Client) -> bool:
    return _signal([_victim(client).child(role)], signal.SIGKILL)


def _end_node(how: signal.Signals, client: Client) -> bool:
    processes = _victim(client).processes()
    return _signal(processes if how == signal.SIGKILL else processes[:1], how)


def _freeze_child(role: str, client: Client) -> bool:
    return _freeze(client, [_victim(client).child(role)])


def _freeze_node(client: Client) -> bool:
    return _freeze(client, _victim(client).processes())


def _fill(client: Client) -> bool:
    rig = client.rig
    if rig.cluster is None:
        # A log that has grown is written over from its start, and needs no new space.
        with closing(sqlite3.connect(rig.db, timeout=0.2)) as db, suppress(sqlite3.DatabaseError):
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with rig.volume.full():
        time.sleep(0.5 + _span(client))
    return True


def _lock(client: Client) -> bool:
    with _write_lock(client.rig):
        time.sleep(_span(client))
    return True


def _restart(how: signal.Signals, client: Client) -> bool:
    database = _cluster(client).database
    with database.lock:
        if is_up := bool(database.processes()):
            database.stop(how)
    return is_up


def _kill_backend(client: Client) -> bool:
    database = _cluster(client).database
    children = database.processes()[1:]
    return bool(children) and _signal([client.random.choice(children)], signal.SIGKILL)


def _freeze_database(client: Client) -> bool:
    database = _cluster(client).database
    return _freeze(client, database.processes())


def _kill_application(client: Client) -> bool:
    """The clients let go of the file too, so a node takes over any guarding of its log."""
    assert client.rig.application is not None
    client.rig.app.close()
    return _signal(client.rig.application.processes(), signal.SIGKILL)


def _freeze_application(client: Client) -> bool:
    assert client.rig.application is not None
    return _freeze(client, client.rig.application.processes())


def _cut(client: Client) -> bool:
    wire = _wire(client)
    wire.cut()
    time.sleep(_span(client) / 2)
    wire.mend()
    return True


def _stall(client: Client) -> bool:
    """Silence, and then the reset with which TCP would end it."""
    wire = _wire(client)
    wire.stall()
    time.sleep(_span(client))
    wire.cut()
    wire.mend()
    return True


def _delay(client: Client) -> bool:
    """Nothing is lost, so a request may take effect after its sender has given it up."""
    wire = _wire(client)
    wire.delay = seconds = client.random.choice([0.05, _span(client), _span(client), 5.5])
    time.sleep(min(max(seconds, 0.5), 1))
    wire.delay = 0
    return True


def _lose_answer(client: Client) -> bool:
    """The server runs the next request, and the connection is cut before its answer."""
    wire = _wire(client)
    wire.loses_answer_to = b"\0"
    return wait_for(lambda: wire.loses_answer_to is None, 1)


def _restart_pooler(client: Client) -> bool:
    _cluster(client).pooler.restart()
    return True


def _freeze(client: Client, processes: Sequence[psutil.Process | None]) -> bool:
    seconds = _span(client)
    with _frozen(client.rig, processes) as is_frozen:
        time.sleep(seconds * is_frozen)
    return is_frozen


@contextmanager
def _frozen(
    rig: Rig, processes: Sequence[psutil.Process | None], *, between_writes: bool = False
) -> Iterator[bool]:
    began = time.time()
    try:
        with _write_lock(rig) if between_writes else nullcontext():
            is_frozen = _signal(processes, signal.SIGSTOP)
            time.sleep(0.02)
        yield is_frozen
    finally:
        _signal(processes, signal.SIGCONT)
        rig.history.note("thaw", began=began, pids=[each.pid for each in processes if each])


@contextmanager
def _write_lock(rig: Rig) -> Iterator[None]:
    with open(f"{rig.db}-lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _signal(processes: Sequence[psutil.Process | None], number: signal.Signals) -> bool:
    has_struck = False
    for process in filter(None, processes):
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
            has_struck = True
    return has_struck


def _victim(client: Client) -> Node:
    """The counter less often: it is alone, and slow to start."""
    return client.random.choice([*client.rig.nodes, *client.rig.all_nodes])


def _cluster(client: Client) -> Cluster:
    assert client.rig.cluster is not None
    return client.rig.cluster


def _wire(client: Client) -> Wire:
    return client.random.choice(_cluster(client).wires)


def _span(client: Client) -> float:
    """Within a lease, about its end, or well past it."""
    return LEASE * client.random.choice([0.15, 0.15, 1, 1.7]) * client.random.uniform(0.7, 1.3)
