"""How much is in flight, and how promptly it moves."""

import asyncio
import itertools
import queue
import threading
import time
import weakref
from collections import deque

import pytest

from betimes import Pipeline
from betimes.pipeline.runtime.channel import MAX_BUFFER, Channel
from tests.support import eventually


def held_at(folder, is_held):
    """A function that holds some items until the file `go` exists, for plain and async stages."""

    def plain(item):
        if is_held(item):
            (folder / f"held-{item}").touch()
            while not (folder / "go").exists():
                time.sleep(0.005)
        return item

    async def awaited(item):
        return await asyncio.to_thread(plain, item) if is_held(item) else item

    return plain, awaited


@pytest.fixture
def holding(kind, pool, tmp_path):
    def build(is_held, **options):
        plain, awaited = held_at(tmp_path, is_held)
        if kind == "async":
            return Pipeline().map(awaited, **options)
        return Pipeline().map(plain, mode=pool if kind == "executor" else kind, **options)

    yield build
    (tmp_path / "go").touch()


def read_ahead(stream):
    """How far the source has got, once it has been blocked for a while."""
    last = None
    while True:
        source = stream.report.source
        if last and source.items == last.items and source.blocked > last.blocked + 0.15:
            return source.items
        last = source
        time.sleep(0.2)


@pytest.mark.parametrize("buffer", [{}, {"buffer": 5}], ids=["default", "buffer"])
def test_a_stalled_consumer_bounds_the_read_ahead(stage, buffer):
    with stage(abs, workers=2, **buffer).stream(itertools.count()) as stream:
        taken = len(list(itertools.islice(stream, 300)))
        inbox = buffer.get("buffer", MAX_BUFFER)
        assert read_ahead(stream) - taken <= 4 * inbox


@pytest.mark.parametrize("buffer", [{}, {"buffer": 5}], ids=["default", "buffer"])
def test_a_stuck_first_item_bounds_an_ordered_run(holding, tmp_path, buffer):
    stream = holding(lambda n: n == 0, workers=3, **buffer).stream(itertools.count(), ordered=True)
    results = []
    reader = threading.Thread(target=lambda: results.extend(itertools.islice(stream, 50)))
    reader.start()
    eventually(lambda: list(tmp_path.glob("held-0")))
    assert read_ahead(stream) <= buffer.get("buffer", MAX_BUFFER) + 3 and not results
    (tmp_path / "go").touch()
    reader.join()
    stream.close()
    assert results == list(range(50))


def test_slow_stages_keep_few_items_in_memory():
    with Pipeline().map(lambda _: time.sleep(0.02)).stream(itertools.count()) as stream:
        taken = len(list(itertools.islice(stream, 20)))
        assert stream.report.source.items - taken < 12


class Blob:
    pass


@pytest.mark.parametrize("ordered", [False, True])
def test_consumed_items_are_freed_during_the_run(stage, ordered):
    alive, more = weakref.WeakSet(), queue.Queue()

    def watched(_):
        alive.add(blob := Blob())
        return blob

    def source():
        yield from map(watched, range(200))
        more.get()

    pipeline = stage(lambda blob: blob, workers=2).map(watched).batch(10).map(len)
    with pipeline.stream(source(), ordered=ordered) as stream:
        assert sum(itertools.islice(stream, 20)) == 200
        eventually(lambda: len(alive) <= 2, timeout=5)
        more.put(None)


def test_after_a_burst_of_cheap_items_slow_ones_spread_over_all_workers(holding, kind, tmp_path):
    burst = 300 if kind == "executor" else 20_000
    pipeline = holding(lambda n: n >= burst, workers=4)
    running = threading.Thread(target=pipeline.run, args=(range(burst + 4),))
    running.start()
    eventually(lambda: len(list(tmp_path.glob("held-*"))) == 4)
    (tmp_path / "go").touch()
    running.join()


def test_a_lone_item_passes_without_company(stage):
    out = queue.Queue()
    with stage(abs, workers=2).map(out.put).open() as feed:
        for number in range(300):
            feed.put(number)
        assert len({out.get(timeout=10) for _ in range(300)}) == 300
        for number in range(20):
            feed.put(-number)
            assert out.get(timeout=10) == number


def test_quick_results_do_not_wait_for_a_slow_item_in_their_chunk(tmp_path):
    plain, _ = held_at(tmp_path, lambda n: n == 5000)
    with Pipeline().map(plain, mode="process").stream(range(6000)) as stream:
        assert list(itertools.islice(stream, 5000)) == list(range(5000))


def test_a_worker_that_races_a_withdrawal_overtakes_nothing():
    started = []

    class Raced(deque):
        def _then_the_worker(self, entry):
            if self:
                started.append(deque.popleft(self))
            return entry

        def pop(self):
            return self._then_the_worker(super().pop())

        def popleft(self):
            return self._then_the_worker(super().popleft())

    channel = Channel(None)
    channel.entries = Raced(range(10))
    assert channel.withdraw() == [5, 6, 7, 8, 9] and started == [0, 1, 2, 3, 4]
