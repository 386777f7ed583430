"""The cost of moving items: three stages that do nothing, with two workers each."""

import multiprocessing
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pypeln
from spdl.pipeline import PipelineBuilder
from streamable import stream

from benchmarks.harness import ROUNDS
from benchmarks.install import version
from benchmarks.table import Table
from benchmarks.work import same
from betimes import Pipeline

RATE = "Items a second"

Contender = Callable[[Iterable[int]], Iterable[Any]]


def threads() -> Table:
    """Items a second through three no-op stages of two threads each"""
    table = _race(
        {
            "Betimes": (_betimes("thread"), 1_000_000),
            "threads and queue.Queue": (_by_hand, 60_000),
            "pypeln": (_pypeln("thread"), 20_000),
            "streamable": (_streamable, 10_000),
            "SPDL": (_spdl, 2_000),
        }
    )
    table.notes.append(", ".join(map(version, ("pypeln", "streamable", "SPDL"))) + ".")
    return _judged(table, "threads and queue.Queue", 5)


def processes() -> Table:
    """Items a second through three no-op stages of two processes each, with their start"""
    table = _race(
        {
            "Betimes": (_betimes("process"), 1_000_000),
            "chained Pool.imap": (_imap, 20_000),
            "pypeln": (_pypeln("process"), 2_000),
        }
    )
    table.notes.append(f"`Pool.imap` has its default chunk size. {version('pypeln')}.")
    return _judged(table, "chained Pool.imap", 10)


def _judged(table: Table, baseline: str, factor: int) -> Table:
    ratio = table.median("Betimes", RATE) / table.median(baseline, RATE)
    table.target(f"{factor} times {baseline}", f"{ratio:.1f} times", ratio >= factor)
    return table


def _race(contenders: dict[str, tuple[Contender, int]]) -> Table:
    """Each gets a count that keeps it busy for a few seconds."""
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, (contender, count) in contenders.items():
            began = time.perf_counter()
            assert sum(contender(range(count))) == count * (count - 1) // 2
            rates[name].append(count / (time.perf_counter() - began))
    return Table(rows={name: {RATE: values} for name, values in rates.items()})


def _betimes(mode: Any) -> Contender:
    pipeline = Pipeline[int]()
    for _ in range(3):
        pipeline = pipeline.map(same, workers=2, mode=mode)
    return pipeline.stream


def _by_hand(inputs: Iterable[int]) -> Iterator[int]:
    queues: list[queue.Queue[int | None]] = [queue.Queue(64) for _ in range(4)]

    def feed() -> None:
        for item in [*inputs, None, None]:
            queues[0].put(item)

    def work(inbox: queue.Queue[int | None], outbox: queue.Queue[int | None]) -> None:
        while (item := inbox.get()) is not None:
            outbox.put(same(item))
        outbox.put(None)

    threading.Thread(target=feed).start()
    for stage in (0, 0, 1, 1, 2, 2):
        threading.Thread(target=work, args=queues[stage : stage + 2]).start()
    for _ in range(2):
        yield from iter(queues[3].get, None)


def _imap(inputs: Iterable[int]) -> Iterator[int]:
    with multiprocessing.Pool(2) as a, multiprocessing.Pool(2) as b, multiprocessing.Pool(2) as c:
        yield from c.imap(same, b.imap(same, a.imap(same, inputs)))


def _pypeln(kind: str) -> Contender:
    def run(inputs: Iterable[int]) -> Iterable[int]:
        for _ in range(3):
            inputs = getattr(pypeln, kind).map(same, inputs, workers=2, maxsize=64)
        return inputs

    return run


def _streamable(inputs: Iterable[int]) -> Iterable[int]:
    results = stream(inputs)
    for _ in range(3):
        results = results.map(same, concurrency=2, as_completed=True)
    return results


def _spdl(inputs: Iterable[int]) -> Iterator[int]:
    builder = PipelineBuilder().add_source(inputs)
    for _ in range(3):
        builder = builder.pipe(same, concurrency=2)
    pipeline = builder.add_sink(64).build(num_threads=6)
    with pipeline.auto_stop():
        yield from pipeline
