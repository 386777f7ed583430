import itertools
import os
import random
import threading
import time

import pytest

from betimes import Pipeline, current_worker
from betimes.pipeline.cpus import usable_cpus
from betimes.pipeline.runtime import autoscale
from betimes.pipeline.runtime.autoscale import Autoscaler, Reading
from tests.pipeline.support import all_closed, noting


class Model:
    """A stage whose items take `cost` each, that gains from `useful` workers, fed at `supply`."""

    def __init__(self, seed):
        self.autoscaler, self.now = Autoscaler(2), Reading(0, 0, 0, 0)
        self._chance = random.Random(seed)

    def run(self, seconds, cost, useful, supply):
        """Return the share of the best possible rate, and the mean number of workers."""
        before, ticks = self.now, round(seconds / 0.025)
        for _ in range(ticks):
            workers = self.autoscaler.workers
            able = min(workers, useful) / cost * self._chance.uniform(0.9, 1.1)
            rate = min(able, supply)
            step = (1, rate, workers * rate / able, workers)
            self.now = Reading(
                *(total + each * 0.025 for total, each in zip(self.now, step, strict=True))
            )
            self.autoscaler.read(self.now, limit=128)
        share = (self.now.items - before.items) / seconds / min(useful / cost, supply)
        return share, (self.now.total - before.total) / seconds


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("cost", "useful", "supply", "needed"),
    [(0.01, 999, 2000, 20), (0.01, 12, 1e9, 12), (0.001, 1, 1e9, 1), (0.2, 999, 25, 5)],
)
def test_the_autoscaler_nears_the_best_rate_without_hoarding_workers(
    seed, cost, useful, supply, needed
):
    share, workers = Model(seed).run(60, cost, useful, supply)
    assert share > 0.9 and workers < 2.5 * needed


@pytest.mark.parametrize("seed", range(5))
def test_the_autoscaler_follows_a_load_that_changes(seed):
    model = Model(seed)
    model.run(30, 0.01, 999, 5000)
    model.run(5, 0.01, 999, 100)
    assert model.autoscaler.workers <= 3
    assert model.run(10, 0.02, 999, 2000)[0] > 0.85
    model.run(10, 0.001, 1, 1e9)
    assert model.run(30, 0.001, 1, 1e9)[1] < 2


@pytest.mark.parametrize("seed", range(5))
def test_work_that_scales_gets_its_workers_within_a_second_and_keeps_them(seed):
    model = Model(seed)
    model.run(1, 0.02, 999, 1e9)
    assert model.run(5, 0.02, 999, 1e9)[1] == pytest.approx(128)


@pytest.mark.parametrize("seed", range(5))
def test_work_that_slows_tenfold_gets_most_of_its_workers_in_one_step(seed):
    model = Model(seed)
    model.run(5, 0.002, 999, 2000)
    before = model.autoscaler.workers
    while model.autoscaler.workers == before:
        model.run(0.025, 0.02, 999, 2000)
    assert model.autoscaler.workers >= 5 * before


@pytest.mark.parametrize("moment", range(12))
def test_work_that_slows_at_any_moment_of_a_trial_soon_gets_its_workers(moment):
    model = Model(moment)
    model.run(0.025 * (moment + 8), 0.01, 999, 1e9)
    model.run(1.5, 0.018, 999, 1e9)
    assert model.autoscaler.workers == 128


@pytest.mark.parametrize("moment", range(8))
def test_no_trial_is_judged_by_a_rate_that_mixes_old_work_with_new(moment):
    model = Model(moment)
    model.run(5 + 0.025 * moment, 0.001, 999, 5000)
    sizes = []
    for _ in range(40):
        model.run(0.025, 0.02, 999, 5000)
        sizes.append(model.autoscaler.workers)
    assert sizes == sorted(sizes) and sizes[-1] >= 100


def until(stream, condition):
    deadline = time.monotonic() + 30
    for _ in stream:
        if condition(stream.report):
            return
        assert time.monotonic() < deadline, str(stream.report)


def test_workers_move_to_the_slowest_stage_and_back(tmp_path):
    slow = ["a"]

    def work(item, _):
        time.sleep(0.02 if current_worker().stage == slow[0] else 0)
        return item

    pipeline = Pipeline()
    for name in "ab":
        pipeline = pipeline.map(work, name=name, workers="auto", setup=noting(tmp_path))
    with pipeline.map(abs, rate=500).stream(itertools.count()) as stream:
        until(stream, lambda report: report["a"].workers >= 8 and report["b"].workers <= 2)
        slow[0] = "b"
        until(stream, lambda report: report["b"].workers >= 8 and report["a"].workers <= 2)
    assert all_closed(tmp_path)


def test_workers_that_do_not_help_are_given_back():
    lock, sizes = threading.Lock(), []

    def serial(_):
        with lock:
            time.sleep(0.002)

    with Pipeline().map(serial, workers="auto").stream(itertools.count()) as stream:
        until(stream, lambda r: sizes.append(r["serial"].workers) or sizes[-1] < max(sizes) > 2)


@pytest.mark.parametrize("cpus", [1, 3])
def test_processes_stay_within_the_cpus(monkeypatch, cpus):
    monkeypatch.setattr(autoscale, "usable_cpus", lambda: cpus)
    sizes = set()
    pipeline = Pipeline().map(time.sleep, mode="process", workers="auto")
    with pipeline.stream(itertools.repeat(0.005)) as stream:
        until(
            stream, lambda r: sizes.add(r["sleep"].workers) or (cpus in sizes and r.seconds > 1.5)
        )
    assert max(sizes) == cpus


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "150000 100000"}, 2),
        ({"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_a_containers_quota_limits_the_cpus(tmp_path, monkeypatch, files, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": "0::/a/b"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cpus(tmp_path) == cpus
