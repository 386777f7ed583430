"""Applications change what belongs to the whole process, and they fork."""

import os
import socket
import sys
from contextlib import nullcontext
from dataclasses import replace

import pytest

from betimes import Pipeline
from betimes.pipeline.backends.process.environment import Environment
from tests.pipeline.support import run_script

pytestmark = pytest.mark.recovery

CHANGING = """
import contextlib, logging.config, os, socket, sys, tempfile, time

def change():
    {change}

def setup():
    return contextlib.nullcontext(os.getcwd())

def work(item, folder):
    change()
    time.sleep(0.02)
    if item == "die" and not os.path.exists(folder + "/died"):
        os.mkdir(folder + "/died")
        os._exit(1)
    return folder
"""


@pytest.mark.parametrize(
    "change",
    [
        "socket.setdefaulttimeout(0.001)",
        "sys.stdout.close()",
        "sys.stdout = None",
        "os.closerange(0, 2)",
        "os.environ.clear(); os.environ['PYTHONHOME'] = '/nowhere'",
        "sys.path.clear()",
        "os.chdir(folder := tempfile.mkdtemp()); os.rmdir(folder)",
        "logging.config.dictConfig({'version': 1}); logging.disable()",
    ],
)
def test_a_change_in_the_parent_or_the_child_breaks_no_process_stage(site, change):
    (site.folder / "lib").mkdir()
    (site.folder / "lib" / "shop.py").write_text(CHANGING.format(change=change))
    script = """
        import os, sys
        sys.path.insert(0, "lib")
        import shop
        from betimes import Pipeline

        home, folders = os.getcwd(), []
        pipeline = Pipeline().map(shop.work, setup=shop.setup, mode="process").map(folders.append)
        with pipeline.open() as feed:
            for item in ("a", "die", "b"):
                feed.put(item)
                feed.join()
                shop.change()
        assert folders == [home] * 3, folders
    """
    assert run_script(site, script, "-W", "error")[1] == ""


def test_a_run_may_begin_in_a_deleted_folder_and_with_a_default_socket_timeout(
    tmp_path, monkeypatch
):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "far_away.py").write_text("def work(_): import its_sibling; return 1")
    (tmp_path / "lib" / "its_sibling.py").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["lib", *sys.path])
    from far_away import work

    (tmp_path / "gone").mkdir()
    os.chdir("gone")
    (tmp_path / "gone").rmdir()
    socket.setdefaulttimeout(0.001)
    try:
        pipeline = Pipeline().map(lambda n: (work(n), os.getcwd()), mode="process")
        [(result, folder)] = pipeline.stream([0])
    finally:
        socket.setdefaulttimeout(None)
        del sys.modules["far_away"], sys.path_importer_cache["lib"]
    assert result == 1 and os.path.isdir(folder)


def test_a_stage_may_be_given_the_folder_in_which_its_owner_began(tmp_path):
    [stage] = Pipeline().map(lambda _: os.getcwd(), mode="process").stages
    pipeline = Pipeline.of([replace(stage, environment=Environment.now(tmp_path))])
    assert list(pipeline.stream([0])) == [str(tmp_path)]


def test_a_process_gets_the_interpreters_options(site):
    script = """
        import betimes, sys
        print(*betimes.Pipeline().map(lambda _: sys.flags.optimize, mode="process").stream([0]))
    """
    assert run_script(site, script, "-O") == ("1\n", "")


FORKING = """
import asyncio, contextlib, os, sys
from concurrent.futures import ThreadPoolExecutor
from betimes import Pipeline

def fork(leave):
    if child := os.fork():
        os.write(1, b"status%d " % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    else:
        leave()

def work(item, *_):
    os.write(1, b"%d " % item)
    if item in (2, 4):
        fork(int if item == 2 else lambda: sys.exit(3))
    return [item]

def generate(item):
    yield from work(item)

async def awork(item):
    return work(item)

def setup():
    fork(int)
    return contextlib.nullcontext()

def check(pipeline):
    assert len(list(pipeline.stream(range(6)))) == 6
    os.write(1, b"\\n")

mode = {mode}
check(Pipeline().map(awork if mode == "async" else work, mode=mode, workers=1))
check(Pipeline().filter(lambda item: awork(item), mode=mode, workers=1))
check(Pipeline().flat_map(awork if mode == "async" else generate, mode=mode, workers=1))
check(Pipeline().map(lambda item, _: awork(item), mode=mode, workers=1, setup=setup))
"""


@pytest.mark.parametrize("mode", ["'thread'", "'async'", "'process'", "ThreadPoolExecutor(1)"])
def test_a_forked_child_that_returns_or_exits_runs_no_other_item(site, mode):
    out, _ = run_script(site, FORKING.format(mode=mode))
    once = "0 1 2 status0 3 4 status3 5 \n"
    assert out == 3 * once + "status0 " + once


def test_a_fork_of_the_caller_that_exits_leaves_the_run_alone(site):
    script = """
        import os, sys
        from betimes import Pipeline

        def fork():
            os.waitpid(child, 0) if (child := os.fork()) else sys.exit()

        def source():
            yield from range(5)
            fork()
            yield 5

        pids = []
        for pid in Pipeline().map(lambda _: os.getpid(), mode="process").stream(source()):
            pids.append(pid)
            fork()
        print(len(pids), len(set(pids)))
    """
    assert run_script(site, script, "-Werror", "-Wignore:This process") == ("6 1\n", "")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("mode", ["thread", "process"])
def test_a_function_may_use_multiprocessings_forks_and_run_a_pipeline_in_one(mode):
    def inner():
        sys.exit(sum(Pipeline().map(abs, mode="process").map(abs).stream([1, 2])))

    def work(*_):
        import multiprocessing

        (child := multiprocessing.get_context("fork").Process(target=inner)).start()
        child.join()
        return child.exitcode

    assert list(Pipeline().map(work, mode=mode, setup=nullcontext).stream([0])) == [3]
