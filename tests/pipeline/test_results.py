import asyncio
import contextvars
import itertools
import random
import re
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from betimes import Pipeline, Stop, current_worker
from tests.pipeline.conftest import KINDS, adapt
from tests.pipeline.support import all_closed, noting


def weigh(item):
    return sum(map(weigh, item)) + len(item) if isinstance(item, list) else item


def mix(item):
    if weigh(item) % 29 == 0:
        time.sleep(0.001)
    return weigh(item) * 7 % 1009


def keep(item):
    return re.match("[^3]", str(weigh(item)))


def spread(item):
    yield from range(weigh(item), weigh(item) + weigh(item) % 4)


def fussy(item):
    return 1 // (weigh(item) % 5) + weigh(item)


@pytest.mark.parametrize("seed", range(24))
def test_random_pipelines_give_what_the_plain_loop_gives(seed, pool):
    chance = random.Random(seed)
    ordered = seed % 2 == 0
    inputs = expected = [chance.randrange(1000) for _ in range(chance.choice([0, 1, 60, 250]))]
    pipeline = Pipeline()
    for _ in range(chance.randint(1, 5)):
        verb, function = chance.choice(
            [("map", mix), ("map", fussy), ("filter", keep), ("flat_map", spread), ("batch", None)]
        )
        buffer = chance.choice([{}, {"buffer": 1}, {"buffer": 7}])
        if verb == "batch":
            size = chance.randint(1, 9)
            pipeline = pipeline.batch(size, **buffer)
            if ordered:
                expected = [expected[n : n + size] for n in range(0, len(expected), size)]
            else:
                pipeline = pipeline.flat_map(iter)
            continue
        adapted, mode = adapt(chance.choices(KINDS, [4, 3, 2, 1])[0], function, pool)
        options = mode | buffer | {"workers": chance.choice([1, 2, 3, "auto"])}
        if function is fussy:
            options["on_error"] = "skip"
            expected = [item for item in expected if weigh(item) % 5]
        pipeline = getattr(pipeline, verb)(adapted, **options)
        if verb == "flat_map":
            expected = [output for item in expected for output in spread(item)]
        else:
            expected = list({"map": map, "filter": filter}[verb](function, expected))
    results = list(pipeline.stream(inputs, ordered=ordered))
    assert results == expected if ordered else sorted(results) == sorted(expected)


@pytest.mark.parametrize("mode", ["thread", "process"])
def test_order_holds_over_many_cheap_items_with_slow_ones_among_them(mode):
    def work(item):
        time.sleep(0.05) if item % 5003 == 0 else None
        return item

    pipeline = Pipeline().map(work, workers=3, mode=mode).flat_map(lambda n: [n, n], workers=3)
    assert list(pipeline.stream(range(30_000), ordered=True)) == sorted([*range(30_000)] * 2)


def test_a_pipeline_is_immutable_and_reusable():
    base = Pipeline[int]().map(abs)
    longer = base.map(str).map(str).map(lambda text: text + "!")
    assert [list(base.stream([-1])) for _ in range(2)] == [[1], [1]]
    assert list(longer.stream([-1])) == ["1!"]
    assert repr(longer) == "<Pipeline abs | str | str-2 | map>"


def test_each_worker_has_its_own_setup_and_knows_who_it_is(stage, kind, tmp_path):
    pipeline = stage(lambda _, name: (current_worker(), name), setup=noting(tmp_path), workers=3)
    seen = set(pipeline.stream(range(60)))
    assert {worker for worker, _ in seen} <= {("work", number) for number in range(3)}
    assert all_closed(tmp_path)
    if kind != "executor":
        assert len(list(tmp_path.iterdir())) == 3
        assert all(name.split("-")[2] == str(worker.number) for worker, name in seen)
    with pytest.raises(RuntimeError, match="only in a stage"):
        current_worker()


def test_stop_ends_the_input_and_the_rest_is_finished(stage):
    def until(item):
        if item == 20:
            raise Stop
        return item

    stream = stage(until, workers=2).stream(itertools.count(), ordered=True)
    results = list(stream)
    assert results == [n for n in range(len(results) + 1) if n != 20]
    assert len(results) >= 20 and stream.report["work"].errors == 0


def test_a_flat_map_is_consumed_lazily(stage, kind):
    if kind == "executor":
        assert list(stage(range, "flat_map").stream([3])) == [0, 1, 2]
        return

    def endless(start):
        yield from itertools.count(start)

    with stage(endless, "flat_map", workers=2).stream([5, 10**9], ordered=True) as stream:
        assert list(itertools.islice(stream, 1000)) == list(range(5, 1005))


def test_a_batch_goes_when_it_is_full_when_it_has_waited_and_at_the_end():
    batches, sent = [], threading.Event()
    pipeline = Pipeline().batch(3, within=0.05).map(lambda b: (batches.append(b), sent.set()))
    with pipeline.open() as feed:
        began = time.monotonic()
        feed.put(1)
        assert sent.wait(10) and time.monotonic() - began >= 0.05
    assert batches == [[1]]
    assert list(Pipeline().batch(3).stream(range(7))) == [[0, 1, 2], [3, 4, 5], [6]]


def test_a_rate_is_shared_by_the_stages_workers(stage):
    began = time.monotonic()
    stage(abs, workers=3, rate=100).run(range(31))
    assert time.monotonic() - began >= 0.29


def test_the_async_forms_use_the_callers_loop():
    async def source():
        for number in range(50):
            yield number

    async def where(number):
        return number, asyncio.get_running_loop()

    async def pairs(number):
        return [number, number]

    async def main():
        loop, pipeline = asyncio.get_running_loop(), Pipeline().map(abs).map(where, workers=4)
        results = [each async for each in pipeline.astream(source(), ordered=True)]
        assert results == [(number, loop) for number in range(50)]
        assert (await Pipeline().flat_map(pairs).map(abs).arun(range(9)))["abs"].items == 18
        async with pipeline.open() as feed:
            for number in range(100):
                await feed.aput(number)
        assert feed.report["where"].items == 100

    asyncio.run(main())
    assert Pipeline().map(abs).run(source())["abs"].items == 50


def test_run_reads_its_source_on_the_callers_thread():
    db = sqlite3.connect(":memory:")
    rows = db.execute("SELECT value FROM json_each('[1, 2, 3]')")
    assert Pipeline().map(sum).run(row for row in rows)["sum"].items == 3
    db.close()


def test_workers_see_the_callers_context_variables():
    user = contextvars.ContextVar("user")
    user.set("ann")
    assert list(Pipeline().map(lambda _: user.get()).stream([1])) == ["ann"]


def test_a_thread_executor_needs_nothing_pickled():
    lock = threading.Lock()
    with ThreadPoolExecutor(2) as pool:
        assert list(Pipeline().map(lambda _: lock, mode=pool).stream([lock])) == [lock]


def test_a_feed_takes_inputs_from_any_thread_until_it_is_stopped():
    seen, accepted = [], []

    def push(feed, start):
        with pytest.raises(Stop):
            for number in itertools.count(start, 4):
                feed.put(number)
                accepted.append(number)
                if number > 4000:
                    feed.stop()

    with Pipeline().map(seen.append, workers=2).open() as feed, ThreadPoolExecutor(4) as pool:
        list(pool.map(push, [feed] * 4, range(4)))
    assert sorted(seen) == sorted(accepted) and len(seen) > 1000


@pytest.mark.parametrize("joins", [True, False])
def test_a_stage_can_feed_its_own_pipeline_until_the_block_is_left(joins):
    seen = []

    def crawl(pages):
        seen.extend(pages)
        for link in range(pages[0] * 10 + 1, pages[0] * 10 + 11) if pages[0] < 11 else ():
            feed.put(link)

    pipeline = Pipeline().batch(1 if joins else 2, buffer=1).map(crawl, buffer=1)
    with nullcontext() if joins else pytest.raises(RuntimeError, match=r"feed\.join"):  # noqa: SIM117
        with pipeline.open() as feed:
            feed.put(0)
            if joins:
                feed.join()
    assert sorted(seen) == list(range(111 if joins else 1))


def test_another_pipelines_stage_waits_for_room_like_anyone():
    with Pipeline().map(lambda _: time.sleep(0.001), buffer=2).open() as feed:
        Pipeline().map(lambda item: feed.put(item)).run(range(100))
        assert feed.report["map"].items >= 97


def test_a_put_that_would_block_the_stages_loop_is_refused():
    async def main():
        async with Pipeline().map(coroutine).open() as feed:
            feed.put(1)

    with pytest.raises(RuntimeError, match="aput"):
        asyncio.run(main())


@pytest.mark.parametrize("seed", range(8))
def test_no_wake_up_is_lost_when_threads_switch_constantly(seed):
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        pipeline = Pipeline().flat_map(range, workers=2 + seed).map(abs, buffer=1, workers=2)
        assert list(pipeline.stream([300] * 5, ordered=True)) == [*range(300)] * 5
    finally:
        sys.setswitchinterval(before)


async def coroutine(item):
    return item


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda p: p.map(abs, workers=0), "workers must"),
        (lambda p: p.map(abs, wrokers=2), "no option 'wrokers'"),
        (lambda p: p.map(abs, mode="fork"), "mode must"),
        (lambda p: p.map(abs, timeout=1), "cannot be stopped"),
        (lambda p: p.map(coroutine, mode="process"), "is async"),
        (lambda p: p.map(abs, rate=float("nan")), "rate must"),
        (lambda p: p.map(abs, on_error="ignore"), "on_error must"),
        (lambda p: p.map(abs, name="a").map(abs, name="a"), "not yet taken"),
        (lambda p: p.map(7), "takes a function"),
        (lambda p: p.batch(0), "size must"),
        (lambda p: p.run([1]), "no stages"),
        (lambda p: p.map(abs).run(7), "must be iterable"),
        (lambda p: p.map(abs).run([], ordered=True), "no option 'ordered'"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build(Pipeline())


def test_a_script_needs_no_main_guard_and_loads_little(tmp_path):
    script = """
import sys
from dataclasses import dataclass
from betimes import Pipeline

@dataclass
class Page:
    size: int

list(Pipeline().map(abs).stream([1]))
print({"asyncio", "sqlite3", "msgspec", "cloudpickle", "rich"} & set(sys.modules))
scale = 3
results = Pipeline().map(lambda n: Page(n * scale), mode="process").stream([1, 2])
print(list(results) == [Page(3), Page(6)])
"""
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("set()\nTrue\n", "")
