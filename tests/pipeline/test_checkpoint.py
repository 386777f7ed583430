import random
import sys
import threading
import time

import pytest

from betimes import Checkpoint, Pipeline, Stop
from tests.support import eventually


@pytest.fixture
def mark(tmp_path):
    return lambda position=int: Checkpoint(tmp_path / "run.ckpt", position=position)


def test_the_value_is_the_last_input_once_all_are_finished(stage, mark):
    assert mark().value is None
    pipeline = stage(range, "flat_map", workers=2).filter(bool).batch(4).map(len)
    pipeline.run(range(30), checkpoint=mark(lambda n: (str(n), n)))
    assert mark().value == ("29", 29)


def test_it_waits_for_everything_made_from_an_input(mark):
    go, checkpoint = threading.Event(), mark()
    pipeline = (
        Pipeline()
        .flat_map(lambda n: [(n, "a"), (n, "b")])
        .map(lambda part: go.wait() if part == (5, "b") else None, workers=2, name="write")
    )
    with pipeline.open(checkpoint=checkpoint) as feed:
        for number in range(1000):
            feed.put(number)
        eventually(lambda: feed.report["write"].items == 1999 and mark().value == 4)
        go.set()
    assert checkpoint.value == mark().value == 999


@pytest.mark.parametrize("error", [Stop, KeyError])
@pytest.mark.parametrize("ordered", [False, True])
def test_it_never_passes_an_input_that_failed_or_stopped_the_run(mark, error, ordered):
    def work(item):
        if item == 50:
            raise error
        return item

    try:
        list(Pipeline().map(work, workers=3).stream(range(99), checkpoint=mark(), ordered=ordered))
    except KeyError:
        assert (mark().value or 0) < 50
    else:
        assert (error, mark().value) == (Stop, 49)


def test_a_result_counts_only_when_the_consumer_has_come_back_for_more(mark):
    for result in Pipeline().map(abs).stream(range(99), checkpoint=mark()):
        if result == 10:
            break
    assert mark().value == 9


def test_bad_files_and_positions_are_explained(mark, tmp_path):
    with pytest.raises(TypeError, match="a position is"):
        Pipeline().map(abs).run([1], checkpoint=mark(lambda n: {n}))
    (tmp_path / "run.ckpt").write_text("my notes")
    with pytest.raises(ValueError, match="is not a checkpoint"):
        mark()
    with pytest.raises(FileNotFoundError, match="folder"):
        Checkpoint(tmp_path / "no/run.ckpt", position=int)


SCRIPT = """
import os, time
from betimes import Checkpoint, Pipeline

out = os.open("written", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
mark = Checkpoint("run.ckpt", position=int, start=-1)
(
    Pipeline()
    .map(lambda n: time.sleep(n % 7 / 1000) or n, workers=4)
    .batch(10, within=0.05)
    .map(lambda rows: os.write(out, b"".join(b"%d " % row for row in rows)), workers=2)
    .run(range(mark.value + 1, 2500), checkpoint=mark)
)
"""


def test_a_run_that_is_killed_resumes_with_nothing_lost(site, mark):
    (site.folder / "script.py").write_text(SCRIPT)
    chance = random.Random(4)
    for _ in range(3):
        before, script = mark().value, site.start(sys.executable, "script.py")
        eventually(lambda before=before: mark().value != before)
        time.sleep(chance.random() / 10)
        script.kill()
        written = set(map(int, (site.folder / "written").read_text().split()))
        assert written >= set(range(mark().value + 1))
    assert site.start(sys.executable, "script.py").process.wait() == 0
    written = (site.folder / "written").read_text().split()
    assert set(map(int, written)) == set(range(2500)) and len(written) < 4500
