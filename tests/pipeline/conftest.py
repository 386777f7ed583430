import asyncio
import inspect
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, wait
from importlib import import_module

import psutil
import pytest

from betimes import Pipeline
from tests.support import eventually

KINDS = ["thread", "async", "process", "executor"]


@pytest.fixture(scope="package")
def pool():
    """With every process started: a run that is cut short waits only a second for one."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(4, context, warm_up, (context.Barrier(4),)) as pool:
        wait([pool.submit(int) for _ in range(4)])
        yield pool


def warm_up(barrier):
    import_module("betimes.pipeline.backends.executor.remote")
    barrier.wait(60)


def adapt(kind, function, pool):
    """A plain function and the options that run it as the given kind of stage."""
    if kind != "async":
        return function, {"mode": pool if kind == "executor" else kind}

    async def awaited(*arguments):
        await asyncio.sleep(0)
        return function(*arguments)

    async def generated(*arguments):
        for output in function(*arguments):
            yield output

    return (generated if inspect.isgeneratorfunction(function) else awaited), {}


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def stage(kind, pool):
    """Adds a stage named "work" of each kind in turn."""

    def add(function, verb="map", after=None, **options):
        function, mode = adapt(kind, function, pool)
        return getattr(after or Pipeline(), verb)(function, **{"name": "work"} | mode | options)

    return add


def leftovers():
    threads = [thread.name for thread in threading.enumerate() if "betimes" in thread.name]
    children = [
        child.pid
        for child in psutil.Process().children()
        if child.status() == psutil.STATUS_ZOMBIE or "betimes.pipeline" in str(child.cmdline())
    ]
    return {*threads, *children}


@pytest.fixture(autouse=True)
def nothing_is_left_running():
    before = leftovers()
    yield
    eventually(lambda: leftovers() <= before, timeout=5)
