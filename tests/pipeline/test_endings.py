"""Runs that are cut short, and worker processes that die."""

import asyncio
import itertools
import os
import signal
import sys
import threading
import time
from contextlib import contextmanager

import psutil
import pytest

from betimes import Pipeline, WorkerLost
from tests.pipeline.conftest import leftovers
from tests.pipeline.support import all_closed, noting, printed
from tests.support import eventually
from tests.support.site import is_alive


@pytest.mark.parametrize("how", ["break", "drop", "close"])
def test_leaving_a_stream_cleans_up_everything(stage, tmp_path, how):
    closed, before = [], leftovers()

    def source():
        try:
            yield from itertools.count()
        finally:
            closed.append(True)

    pipeline = stage(lambda item, _: item, setup=noting(tmp_path), workers=2).batch(2).map(sum)
    if how == "break":
        for result in pipeline.stream(source()):
            if result > 100:
                break
    else:
        stream = pipeline.stream(source())
        next(stream)
        stream.close() if how == "close" else (stream := None)
    assert closed and all_closed(tmp_path)
    assert leftovers() <= before


def test_a_process_that_is_stopped_during_its_setup_still_cleans_up(tmp_path):
    opening = noting(tmp_path)

    @contextmanager
    def setup():
        opened = opening()
        opened.__enter__()
        time.sleep(0.05)
        yield
        opened.__exit__(None, None, None)

    with pytest.raises(ZeroDivisionError), Pipeline().map(max, setup=setup, mode="process").open():
        eventually(lambda: list(tmp_path.glob("open-*")))
        raise ZeroDivisionError
    assert all_closed(tmp_path)


def test_cancelling_the_async_forms_cleans_up(stage, tmp_path):
    pipeline = stage(lambda item, _: item, setup=noting(tmp_path), workers=2)

    async def main():
        async with pipeline.astream(itertools.count()) as stream:
            await anext(stream)
        assert all_closed(tmp_path)
        running = asyncio.ensure_future(pipeline.arun(itertools.count()))
        while not list(tmp_path.glob("open-*")):
            await asyncio.sleep(0.01)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        assert all_closed(tmp_path) and asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


SCRIPT = """
import asyncio, itertools, os, re, sys, time
from concurrent.futures import Executor, Future
from betimes import Pipeline

kind, how = sys.argv[1:]

def stuck(item):
    if item:
        os.write(1, b"%d " % os.getpid())
        # A hopeless match keeps the GIL, and does not look for signals from other threads.
        re.match("(a*)*b", "a" * 99) if kind == "process" else time.sleep(3600)

async def astuck(item):
    if item:
        os.write(1, b"%d " % os.getpid())
        await asyncio.sleep(3600)

class Silent(Executor):
    def submit(self, *arguments):
        os.write(1, b"%d " % os.getpid())
        return Future()

mode = Silent() if kind == "executor" else kind
pipeline = Pipeline().map(astuck if kind == "async" else stuck, mode=mode, workers=2)
if how == "run":
    pipeline.run(itertools.count())
elif how == "arun":
    asyncio.run(pipeline.arun(itertools.count()))
elif how == "stream":
    list(pipeline.stream(itertools.count()))
elif how == "fail":
    pipeline.map(lambda _: 1 / 0).run(itertools.count())
else:
    left_open = pipeline.stream(itertools.count())
    next(left_open)
"""


def start(site, kind, how):
    (site.folder / "script.py").write_text(SCRIPT)
    return site.start(sys.executable, "script.py", kind, how)


@pytest.mark.parametrize("how", ["run", "stream", "arun"])
def test_one_ctrl_c_stops_a_stuck_run(site, kind, how):
    script = start(site, kind, how)
    eventually(lambda: len(script.out.split()) == 2)
    children = script.children()
    script.signal(signal.SIGINT)
    assert script.process.wait(2.5) == -signal.SIGINT
    assert not any(map(is_alive, children))


@pytest.mark.parametrize("kind", ["thread", "async", "process"])
@pytest.mark.parametrize(("how", "status"), [("fail", 1), ("leave open", 0)])
def test_the_process_exits_although_an_item_is_stuck(site, kind, how, status):
    script = start(site, kind, how)
    assert script.process.wait(15) == status
    assert ("ZeroDivisionError" in script.log) == (how == "fail")
    assert not any(psutil.pid_exists(int(pid)) for pid in script.out.split())


def test_kill_9_of_the_parent_leaves_no_orphan(site):
    script = start(site, "process", "run")
    eventually(lambda: len(script.out.split()) == 2)
    children = script.children()
    assert len(children) == 2
    script.process.kill()
    eventually(lambda: not any(map(is_alive, children)), timeout=5)


def once(path):
    """True for the first caller, in whichever process."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def test_a_worker_that_dies_while_idle_is_replaced(tmp_path):
    pids = []
    pipeline = Pipeline().map(lambda *_: os.getpid(), mode="process", setup=noting(tmp_path))
    with pipeline.map(pids.append).open() as feed:
        for count in range(1, 6):
            feed.put(count)
            eventually(lambda count=count: len(pids) == count)
            victim = psutil.Process(pids[-1])
            victim.kill()
            eventually(lambda victim=victim: not is_alive(victim))
    assert len(set(pids)) == 5


@pytest.mark.parametrize("verb", ["map", "flat_map"])
def test_a_worker_that_dies_while_busy_loses_and_doubles_no_result(tmp_path, verb):
    def parts(item):
        yield item
        if item % 100 == 50 and once(tmp_path / str(item)):
            os.kill(os.getpid(), signal.SIGKILL)

    function = parts if verb == "flat_map" else lambda item: sum(parts(item))
    pipeline = getattr(Pipeline(), verb)(function, mode="process", workers=2)
    assert list(pipeline.stream(range(400), ordered=True)) == list(range(400))
    assert len(list(tmp_path.iterdir())) == 4


def test_an_item_that_always_kills_its_worker_is_named_and_its_neighbours_are_not():
    def work(item):
        return os.kill(os.getpid(), signal.SIGSEGV) if item == 700 else item

    with pytest.raises(WorkerLost, match="signal 11") as raised:
        Pipeline().map(work, mode="process", workers=2).run(range(1000))
    assert "in stage 'work', on item 700" in raised.value.__notes__
    results = Pipeline().map(work, mode="process", on_error="skip").stream(range(1000))
    assert list(results) == [n for n in range(1000) if n != 700]


@pytest.mark.parametrize("direction", ["receive", "send"])
def test_a_worker_that_dies_in_the_middle_of_50_mb_is_replaced(tmp_path, direction):
    def sabotage():
        """Make this worker process die halfway through its next large message."""
        from contextlib import nullcontext

        from betimes.pipeline.backends import serialization

        send, read = serialization.send, serialization._read

        def half_send(connection, data):
            if len(data) > 10**7:
                connection.sendall(serialization._LENGTH.pack(len(data)) + data[: len(data) // 2])
                os._exit(9)
            send(connection, data)

        def half_read(connection, size):
            return (
                read(connection, size)
                if size < 10**7
                else (read(connection, size // 2), os._exit(9))
            )

        if once(tmp_path / "died"):
            serialization.send, serialization._read = (
                (half_send, read) if direction == "send" else (send, half_read)
            )
        return nullcontext()

    blob = os.urandom(50_000_000)
    pipeline = Pipeline().map(lambda data, _: (os.getpid(), data), mode="process", setup=sabotage)
    stream = pipeline.stream([b"a", blob, b"z"])
    pids, results = zip(*stream, strict=True)
    assert results == (b"a", blob, b"z") and pids[0] != pids[1]


def test_a_workers_death_is_noticed_although_its_own_child_lives_on(tmp_path):
    def work(item):
        if once(tmp_path / "forked"):
            os._exit(1) if os.fork() else time.sleep(60)
        return item

    assert list(Pipeline().map(work, mode="process").stream([1])) == [1]


def test_a_worker_that_cannot_start_fails_the_run():
    pipeline = Pipeline().map(max, mode="process", setup=lambda: os._exit(4), on_error="skip")
    with pytest.raises(WorkerLost, match="status 4") as raised:
        pipeline.run([1])
    assert "in the setup of stage 'max'" in raised.value.__notes__


def test_a_broken_executor_fails_the_run_naming_the_item():
    import multiprocessing
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with pool, pytest.raises(BrokenExecutor) as raised:
        Pipeline().map(os._exit, mode=pool, workers=1, on_error="skip").run([7])
    assert "on item 7" in printed(raised.value)


def test_a_run_on_another_thread_works_too():
    reports = []
    thread = threading.Thread(
        target=lambda: reports.append(Pipeline().map(abs, mode="process").run(range(9)))
    )
    thread.start()
    thread.join()
    assert reports[0]["abs"].items == 9


def test_a_setup_gets_its_moment_to_finish_opening_however_often_it_is_interrupted():
    @contextmanager
    def setup():
        for _ in range(2):
            signal.raise_signal(signal.SIGINT)
        signal.setitimer(signal.ITIMER_REAL, 0)
        yield 5

    assert list(Pipeline().map(max, mode="process", setup=setup).stream([1])) == [5]


@pytest.mark.parametrize("deaf_for", [0, 0.2])
def test_a_halt_interrupts_a_setup_that_is_still_opening(tmp_path, deaf_for):
    """Python misses a signal that comes just before a sleep, so one may not be enough."""

    def setup():
        try:
            handler = signal.signal(signal.SIGINT, lambda *_: None)
            (tmp_path / "began").touch()
            time.sleep(deaf_for)
            signal.signal(signal.SIGINT, handler)
            time.sleep(3600)
        finally:
            (tmp_path / "unwound").touch()

    def fail(_):
        eventually((tmp_path / "began").exists)
        raise KeyError

    with pytest.raises(KeyError):
        Pipeline().map(fail).map(max, mode="process", setup=setup).run([1])
    assert (tmp_path / "unwound").exists()
