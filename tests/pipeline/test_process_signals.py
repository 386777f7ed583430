"""What ends a worker process, and what ends with it."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from betimes import Pipeline
from betimes.pipeline.backends import serialization
from betimes.pipeline.backends.process.environment import Environment
from betimes.pipeline.backends.process.handle import Died, Process
from betimes.pipeline.signals import CurrentWorker
from tests.support import eventually
from tests.support.site import is_alive

pytestmark = pytest.mark.recovery


def load(process, function):
    process.load(serialization.pack((function, None), "the function"), CurrentWorker("work", 0))


@pytest.fixture
def process():
    process = Process(lambda: 5, Environment.now())
    yield process
    process.end(at_once=True)


def test_sigterm_is_ignored_from_the_first_instant(process):
    os.kill(process.pid, signal.SIGTERM)
    load(process, lambda number: os.kill(os.getpid(), number) or "alive")
    assert process.call(signal.SIGTERM) == "alive"
    process.close()


def test_a_functions_subprocesses_and_forks_still_die_of_sigterm():
    def work(_):
        import multiprocessing

        (command := subprocess.Popen(["sleep", "60"])).terminate()
        statuses = {command.wait()}
        for _ in range(20):
            fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=[10])
            fork.start()
            fork.terminate()
            fork.join()
            statuses.add(fork.exitcode)
        return statuses

    assert list(Pipeline().map(work, mode="process").stream([0])) == [{-signal.SIGTERM}]


STUBBORN = ["sh", "-c", "trap '' TERM INT IO; echo; exec sleep 60"]


@pytest.mark.parametrize("how", ["interrupt", "timeout", "kill", "exit"])
def test_subprocesses_end_with_a_process_that_does_not_close(process, how):
    def work(item):
        if item == "start":
            command = subprocess.Popen(STUBBORN, stdout=subprocess.PIPE)
            return command.stdout.readline() and command.pid
        os._exit(0) if item == "exit" else threading.Event().wait()

    load(process, work)
    command = psutil.Process(process.call("start"))
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(process.call, how, 0.05 if how == "timeout" else None)
        if how == "interrupt":
            process.interrupt()
        elif how == "kill":
            os.kill(process.pid, signal.SIGKILL)
        assert isinstance(call.exception(), Died | TimeoutError)
    eventually(lambda: not is_alive(command), timeout=5)


ORPHANING = f"""
import os, subprocess, sys, time
from betimes import Pipeline

def work(_):
    command = subprocess.Popen({STUBBORN}, stdout=subprocess.PIPE)
    command.stdout.readline()
    return os.getpid(), command.pid

def note(pids):
    if not os.fork():
        time.sleep(60)
    print(*pids, flush=True)

with Pipeline().map(work, mode="process").map(note).open() as feed:
    feed.put(0)
    time.sleep(60)
"""


@pytest.mark.parametrize("child_dies_first", [False, True])
def test_subprocesses_end_with_a_killed_parent_although_its_fork_lives_on(site, child_dies_first):
    script = site.start(sys.executable, "-c", ORPHANING)
    child, command = map(psutil.Process, map(int, eventually(lambda: script.out.split())))
    try:
        if child_dies_first:
            child.kill()
            eventually(lambda: not is_alive(child))
        script.process.kill()
        eventually(lambda: not is_alive(child) and not is_alive(command), timeout=5)
    finally:
        with suppress(psutil.Error):
            command.kill()
