"""Tasks of every kind, in a module that a worker's child processes can import."""

import asyncio
import atexit
import contextvars
import functools
import os
import sys
import time
from pathlib import Path

from betimes import App, Fail, Pipeline, Stop, current_connection, current_job

app = App()
task = functools.partial(app.task, attempts=2, backoff=0)
player = contextvars.ContextVar("player", default="nobody")


def act(what):
    match what:
        case "attempt":
            return current_job().attempt
        case "context":
            return [player.get(), player.set("someone")][0]
        case "object":
            return object()
        case "raise":
            raise ValueError("no")
        case "fail":
            raise Fail("never")
        case "exit":
            sys.exit(3)
        case "stop":
            raise Stop("enough")
        case "fork and exit" | "fork and return" | "fork and raise":
            if child := os.fork():
                return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if what != "fork and return":
                raise SystemExit(7) if what == "fork and exit" else ValueError
    return what


def plain(what: str):
    return act(what)


async def awaited(what: str):
    await asyncio.sleep(0)
    return act(what)


def generator(what: str):
    yield act(what)


async def async_generator(what: str):
    yield act(what)


def passing_on(function):
    return functools.wraps(function)(lambda *args, **named: function(*args, **named))


def forgetting_await(function):
    @functools.wraps(function)
    async def wrapper(**named):
        return function(**named)

    return wrapper


def dropping(function):
    @functools.wraps(function)
    def wrapper(**named):
        function(**named)

    return wrapper


def running_to_the_end(function):
    return functools.wraps(function)(lambda **named: asyncio.run(function(**named)))


HANDLERS = {
    "thread": task(name="thread")(plain),
    "async": task(name="async")(awaited),
    "process": task(name="process", mode="process")(plain),
    "def around async": task(name="around")(passing_on(awaited)),
    "def around async, timed": task(name="timed", timeout=60)(passing_on(awaited)),
    "def around async, in a process": task(name="apart", mode="process")(passing_on(awaited)),
    "async around async": task(name="forgets")(forgetting_await(awaited)),
    "def that runs a loop": task(name="runs")(running_to_the_end(awaited)),
}

NEVER_RUN = [
    task(name="generator")(passing_on(generator)),
    task(name="async generator")(passing_on(async_generator)),
    task(name="generator in a coroutine")(forgetting_await(generator)),
    task(name="generator in a process", mode="process")(passing_on(generator)),
    task(name="generator of a batch", batch=2, within=0)(lambda items: generator(items)),
    task(name="dropped")(dropping(awaited)),
    task(name="dropped in a coroutine")(forgetting_await(dropping(awaited))),
    task(name="coroutine in a transaction", transactional=True)(passing_on(awaited)),
    app.pipeline("generator stage", Pipeline().map(passing_on(generator)), attempts=2, backoff=0),
]

staged = app.pipeline("staged", Pipeline().map(str).map(awaited), attempts=2, backoff=0)


@task(batch=10, within=0.05)
def batch(items: list[str]):
    for item in items:
        act(item)


@task(transactional=True)
def write(what: str):
    current_connection().execute(f"CREATE TABLE job_{current_job().id} (n integer)")
    return act(what)


@task(timeout=0.05)
@passing_on
async def hang():
    await asyncio.Event().wait()


@task(retain=0)
def fleeting():
    pass


@task(timeout=0.5, attempts=1)
def nap(seconds: float):
    time.sleep(seconds)
    return os.getpid()


@task(mode="process", workers=1)
def grow(megabytes: int, kept=[]):  # noqa: B006
    kept.append(b"x" * (megabytes << 20))
    return os.getpid()


@task(mode="process", workers=1)
def wander(folder: str):
    return [os.getcwd(), os.chdir(folder)][0]


@task(mode="process")
def where():
    return os.getpid()


@task(mode="process")
def where_else():
    return os.getpid()


@task(mode="process")
def flush_at_exit(path: str):
    atexit.register(lambda: time.sleep(1.2) or Path(path).touch())


@task(mode="process", rate=1 / 3600)
def hourly():
    return "ran"


@task(mode="process", workers=2)
def hold_process(seconds: float):
    time.sleep(seconds)
