import asyncio
import itertools
import pickle
import subprocess
import threading
import time

import pytest

from betimes import Instead, Pipeline
from tests.pipeline.support import all_closed, noting, printed


def failing(culprit, error):
    def work(item, *_):
        if item == culprit:
            raise error
        return item

    return work


@pytest.mark.parametrize(
    ("culprit", "inputs"),
    [(0, range(300)), (150, range(300)), (299, range(300)), (150, None)],
    ids=["first", "middle", "last", "feeder blocked"],
)
def test_an_error_reaches_the_caller_with_its_stage_item_and_traceback(
    stage, tmp_path, culprit, inputs
):
    work = failing(culprit, KeyError("boom"))
    pipeline = stage(work, after=Pipeline().map(abs), workers=2, setup=noting(tmp_path)).map(abs)
    with pytest.raises(KeyError, match="boom") as raised:
        pipeline.run(inputs or itertools.count())
    assert f"in stage 'work', on item {culprit}" in raised.value.__notes__
    assert "in work\n    raise error" in printed(raised.value)
    assert list(tmp_path.glob("closed-*"))


@pytest.mark.parametrize("verb", ["map", "filter", "flat_map"])
@pytest.mark.parametrize(
    ("error", "seen"),
    [
        (SystemExit(3), SystemExit),
        (StopIteration(), RuntimeError),
        (asyncio.CancelledError(), RuntimeError),
    ],
    ids=repr,
)
def test_no_exception_ends_a_run_quietly(stage, verb, error, seen):
    with pytest.raises(seen) as raised:
        list(stage(failing("b", error), verb).stream("abc"))
    assert "on item 'b'" in printed(raised.value) and type(error).__name__ in printed(raised.value)


def test_a_base_exception_is_neither_retried_nor_skipped(stage):
    with pytest.raises(KeyboardInterrupt):
        stage(failing(1, KeyboardInterrupt()), attempts=99, on_error="skip").run([1])


def test_an_error_in_the_source_comes_after_the_inputs_before_it(stage):
    def source():
        yield from range(5)
        raise OSError("disk")

    results = []
    with pytest.raises(OSError, match="disk") as raised:
        results.extend(stage(abs, workers=1).stream(source()))
    assert results == [0, 1, 2, 3, 4]
    assert "in the source, after 5 inputs" in raised.value.__notes__


@pytest.mark.parametrize(("fails", "place"), [("open", "setup"), ("close", "clean-up")])
def test_an_error_in_setup_or_clean_up_is_never_skipped(stage, tmp_path, fails, place):
    pipeline = stage(max, setup=noting(tmp_path, fails), on_error="skip", workers=2)
    with pytest.raises(OSError, match="cannot") as raised:
        pipeline.run("abc")
    assert f"in the {place} of stage 'work'" in raised.value.__notes__
    assert "in setup\n" in printed(raised.value)


def test_an_error_in_clean_up_does_not_hide_the_first(tmp_path):
    with pytest.raises(KeyError) as raised:
        Pipeline().map(failing(1, KeyError()), setup=noting(tmp_path, "close")).run([1])
    assert "cannot flush" in printed(raised.value)


@pytest.mark.parametrize("how", ["run", "stream", "arun"])
def test_an_error_gets_through_while_the_source_is_blocked(how):
    release = threading.Event()

    def source():
        yield 1
        release.wait()

    pipeline = Pipeline().map(failing(1, KeyError()))
    with pytest.raises(KeyError):
        result = getattr(pipeline, how)(source())
        asyncio.run(result) if how == "arun" else list(result)
    release.set()


def test_a_feed_raises_the_runs_error():
    with pytest.raises(KeyError), Pipeline().map(failing(5, KeyError())).open() as feed:
        for number in itertools.count():
            feed.put(number)


def test_a_second_error_is_told_with_the_first():
    def source():
        yield 1
        raise OSError("source")

    def late(_):
        raise KeyError("stage")

    # The batch holds the item until the input has ended.
    pipeline = Pipeline().batch(2).map(sum).map(late)
    with pytest.raises(OSError) as raised:
        pipeline.run(source())
    assert "KeyError('stage') in stage 'late', on item 1" in printed(raised.value)
    with pytest.raises(OSError) as raised, pipeline.open() as feed:
        feed.put(1)
        raise OSError("block")
    assert "KeyError('stage') in stage 'late', on item 1" in printed(raised.value)


def test_a_processs_clean_up_error_is_shown_although_the_stream_was_left(
    tmp_path, capfd, monkeypatch
):
    # On a busy machine the process may get far before its parent goes on.
    send = subprocess.Popen.send_signal
    monkeypatch.setattr(subprocess.Popen, "send_signal", lambda *a: send(*a) or time.sleep(0.1))
    pipeline = Pipeline().map(max, mode="process", setup=noting(tmp_path, "close"))
    with pipeline.stream(itertools.repeat("a")) as stream:
        next(stream)
    assert "cannot flush" in capfd.readouterr().err


def test_results_that_were_finished_come_out_before_the_error():
    results = []
    with pytest.raises(KeyError):
        results.extend(Pipeline().map(failing(3, KeyError())).stream(range(9)))
    assert results == [0, 1, 2]


class Status(Exception):
    def __init__(self, code):
        super().__init__(f"HTTP {code}")


class Picky(Exception):
    def __init__(self, a, b):
        super().__init__(f"{a} and {b}")


@pytest.mark.parametrize("kind", ["process", "executor"])
class TestPickling:
    @pytest.mark.parametrize("make", [lambda: Picky("odd", "even"), lambda: Status(404)])
    def test_an_error_with_its_own_init_arrives_as_itself(self, stage, make):
        def work(item):
            raise make()

        with pytest.raises(type(make())) as raised:
            stage(work).run([7])
        assert str(raised.value) == str(make())

    def test_an_error_that_cannot_travel_is_described(self, stage):
        def work(item):
            raise ValueError("odd", threading.Lock())

        with pytest.raises(RuntimeError, match=r"ValueError: .*odd") as raised:
            stage(work).run([7])
        assert "on item 7" in printed(raised.value) and "in work\n" in printed(raised.value)

    @pytest.mark.parametrize("what", ["item", "result", "result on arrival"])
    def test_a_value_that_cannot_travel_fails_its_own_item_alone(self, stage, what):
        def work(item):
            if item == 150:
                return threading.Lock() if what == "result" else Picky(1, 2)
            return item

        failures = []
        inputs = [threading.Lock() if (n, what) == (150, "item") else n for n in range(200)]
        pipeline = stage(work, workers=1, on_error=lambda *failure: failures.append(failure))
        assert list(pipeline.stream(inputs)) == [n for n in range(200) if n != 150]
        [(name, item, error)] = failures
        assert (name, item) == ("work", inputs[150]) and isinstance(error, pickle.PickleError)

    def test_a_function_that_cannot_travel_is_refused_at_the_start(self, stage):
        lock = threading.Lock()
        with pytest.raises(pickle.PicklingError, match="the function") as raised:
            stage(lambda _: lock).run([])
        assert "in stage 'work'" in raised.value.__notes__


def test_on_error_can_skip_note_replace_or_raise(stage):
    def results(on_error):
        return list(stage(lambda n: 6 // n, on_error=on_error).stream([3, 0, 2], ordered=True))

    assert results("skip") == results(lambda *_: "a logger's return value") == [2, 3]
    assert results(lambda name, item, error: Instead((name, item))) == [2, ("work", 0), 3]
    with pytest.raises(KeyError) as raised:
        results(lambda *_: {}["handler"])
    assert "ZeroDivisionError" in printed(raised.value)


def test_attempts_retry_an_item_and_a_flat_map_repeats_no_result(stage, tmp_path):
    def flaky(name):
        yield f"{name}1"
        if len(list(tmp_path.glob(f"{name}*"))) < 2:
            (tmp_path / f"{name}{time.time_ns()}").touch()
            raise OSError
        yield f"{name}2"

    stream = stage(flaky, "flat_map", attempts=3).stream("ab", ordered=True)
    assert list(stream) == ["a1", "a2", "b1", "b2"]
    assert (stream.report["work"].retries, stream.report["work"].errors) == (4, 0)
    with pytest.raises(OSError):
        stage(lambda name: list(flaky(name)), attempts=2).run("c")
    assert len(list(tmp_path.glob("c*"))) == 2


async def anap(seconds, *_):
    await asyncio.sleep(seconds)
    return seconds


@pytest.mark.parametrize(
    ("function", "mode"), [(anap, "async"), (lambda s, _: time.sleep(s) or s, "process")]
)
def test_a_timeout_stops_the_item_and_the_worker_goes_on(function, mode, tmp_path):
    failures = []
    pipeline = Pipeline().map(
        function,
        mode=mode,
        timeout=0.4,
        setup=noting(tmp_path),
        on_error=lambda _, item, error: failures.append((item, error)),
    )
    assert list(pipeline.stream([0, 3600, 0.01])) == [0, 0.01]
    [(item, error)] = failures
    assert item == 3600 and isinstance(error, TimeoutError) and "0.4 s" in str(error)
    assert all_closed(tmp_path) or mode == "process"
