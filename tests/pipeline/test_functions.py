"""What a function takes with it to another process, and what a decorator may hide."""

import asyncio
import functools
import random
import sys
import threading
from contextlib import asynccontextmanager

import pytest

from betimes import Pipeline, current_worker
from tests.pipeline.support import run_script
from tests.support import eventually


def numpy_random():
    return pytest.importorskip("numpy.random")


def seeded_global(module, name, seed):
    module.seed(seed)
    return getattr(module, name)


DRAWS = {
    "random": lambda seed: seeded_global(random, "random", seed),
    "Random": lambda seed: random.Random(seed).random,
    "rand": lambda seed: seeded_global(numpy_random(), "rand", seed),
    "default_rng": lambda seed: numpy_random().default_rng(seed).random,
    "RandomState": lambda seed: numpy_random().RandomState(seed).rand,
}


@pytest.mark.parametrize("kind", ["process", "executor"])
@pytest.mark.parametrize("source", DRAWS)
def test_no_process_and_no_run_repeats_anothers_random_numbers(stage, source, tmp_path):
    draw = DRAWS[source](None)

    def work(run):
        (tmp_path / f"{run}-{current_worker().number}").touch()
        eventually(lambda: len(list(tmp_path.glob(f"{run}-*"))) == 2)
        return draw()

    numbers = [n for run in "ab" for n in stage(work, workers=2).stream(run * 8)]
    assert len({*numbers, *(draw() for _ in range(8))}) == 24


@pytest.mark.parametrize("source", DRAWS)
def test_a_seeded_generator_gives_a_lone_process_the_numbers_of_a_plain_loop(source):
    draw = DRAWS[source](7)
    expected = [draw() for _ in range(3)]
    draw = DRAWS[source](7)
    assert list(Pipeline().map(lambda _: draw(), mode="process").stream("abc")) == expected
    DRAWS[source](None)


@pytest.mark.parametrize("kind", ["process", "executor"])
def test_a_seed_that_comes_with_the_item_decides_its_numbers(stage):
    from random import random as draw
    from random import seed
    from secrets import choice

    def work(item):
        seed(item[0])
        return draw(), item[1].random(), choice("x")

    results = stage(work, workers=2).stream([(n, random.Random(n)) for n in range(4)], ordered=True)
    assert list(results) == [(x := random.Random(n).random(), x, "x") for n in range(4)]


def test_a_scripts_functions_may_use_the_decorators_of_functools(site):
    script = """
        import functools
        from betimes import Pipeline

        @functools.cache
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)

        @functools.singledispatch
        def double(value):
            return None

        double.register(int, lambda value: 2 * value)

        class Box:
            @functools.cached_property
            def size(self):
                return 1

            @functools.lru_cache(maxsize=2)
            def add(self, n):
                return double(n) + self.size

        double(0)
        pipeline = Pipeline().map(fib, mode="process").map(lambda n: Box().add(n), mode="process")
        print(*pipeline.stream([80]))
    """
    assert run_script(site, script) == ("46833456696935371\n", "")


def test_a_test_modules_function_runs_under_pytests_importlib_mode(site):
    (folder := site.folder / "checks" / "unit").mkdir(parents=True)
    (folder / "test_it.py").write_text(
        "import collections, betimes\n"
        "Box = collections.namedtuple('Box', 'n')\n"
        "def box(n): return Box(n)\n"
        "def test_it():\n"
        "    [result] = betimes.Pipeline().map(box, mode='process').stream([1])\n"
        "    assert type(result) is Box\n"
    )
    code = "import pytest, sys; sys.exit(pytest.main(['--import-mode=importlib']))"
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run = site.start(sys.executable, "-P", "-c", code, env=env)
    assert run.process.wait(60) == 0, run.out


def hidden(function):
    return functools.wraps(function)(lambda *arguments: function(*arguments))


async def double(item):
    await asyncio.sleep(0)
    return 2 * item


@pytest.mark.parametrize("kind", ["thread", "process", "executor"])
class TestAPlainDecoratorAroundAnAsyncDef:
    def test_it_works_in_every_kind_of_stage(self, stage):
        async def is_even(item):
            return item % 2 == 0 and threading.Lock()

        async def twice(item):
            yield item
            yield item

        pipeline = stage(hidden(is_even), "filter", name="a")
        pipeline = stage(hidden(twice), "flat_map", after=pipeline, name="b")
        pipeline = stage(hidden(double), after=pipeline)
        assert list(pipeline.stream(range(4), ordered=True)) == [0, 0, 4, 4]

    def test_it_shares_one_loop_with_an_async_setup(self, stage, tmp_path):
        @asynccontextmanager
        async def setup():
            yield asyncio.get_running_loop()
            await asyncio.sleep(0)
            (tmp_path / "closed").touch()

        async def work(_, loop):
            return loop is asyncio.get_running_loop()

        assert list(stage(hidden(work), setup=setup).stream("ab")) == [True, True]
        assert (tmp_path / "closed").exists()

    def test_it_may_run_the_coroutine_itself(self, stage):
        work = functools.wraps(double)(lambda item: asyncio.run(double(item)))
        assert list(stage(work).stream([1, 2], ordered=True)) == [2, 4]


@pytest.mark.parametrize("mode", ["thread", "process"])
def test_a_hidden_coroutine_is_cancelled_when_the_run_is_cut_short(mode, tmp_path):
    async def work(_):
        try:
            (tmp_path / "began").touch()
            await asyncio.sleep(3600)
        finally:
            (tmp_path / "unwound").touch()

    with pytest.raises(SystemExit), Pipeline().map(hidden(work), mode=mode).open() as feed:
        feed.put(1)
        eventually((tmp_path / "began").exists)
        raise SystemExit
    assert (tmp_path / "unwound").exists()


def test_a_hidden_coroutine_runs_on_the_callers_loop_which_a_put_must_not_block():
    async def where(_):
        return asyncio.get_running_loop()

    async def main():
        pipeline = Pipeline().map(hidden(where))
        assert [loop async for loop in pipeline.astream([1])] == [asyncio.get_running_loop()]
        async with pipeline.open() as feed:
            for number in range(100):
                feed.put(number)

    with pytest.raises(RuntimeError, match="aput"):
        asyncio.run(main())


def test_a_hidden_async_def_may_have_a_timeout():
    async def nap(seconds):
        await asyncio.sleep(seconds)

    with pytest.raises(TimeoutError):
        Pipeline().map(hidden(nap), timeout=0.01).run([3600])


@pytest.mark.parametrize("options", [{}, {"timeout": 60}])
def test_a_coroutine_that_an_async_def_forgot_to_await_is_awaited(options):
    async def forgetful(item):
        return double(item)

    pipeline = Pipeline().filter(forgetful, **options).map(forgetful, **options)
    pipeline = pipeline.map(lambda n: [n]).flat_map(forgetful, **options)
    assert list(pipeline.stream([0, 3])) == [6, 6]
