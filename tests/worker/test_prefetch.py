import random

import pytest

from betimes.model.clock import MILLISECOND, SECOND
from betimes.worker.prefetch import (
    MAX_CLAIMS,
    Demand,
    FirstStagePace,
    mean_duration,
    prefetch,
    share_places,
)


@pytest.mark.parametrize(
    ("busy", "duration", "since_last_end", "extra"),
    [
        (0, None, 0, 0),
        (8, SECOND, 0, 0),
        (8, 10 * MILLISECOND, 0, 32),
        (8, 1, 0, MAX_CLAIMS),
        (8, 1, SECOND, 0),
        (7, 1, SECOND, MAX_CLAIMS),
    ],
)
def test_only_what_would_soon_start_is_prefetched(busy, duration, since_last_end, extra):
    assert prefetch(8, busy, duration, since_last_end) == extra


def test_one_slow_job_moves_the_mean_less_than_many():
    assert mean_duration(None, [0]) == 1
    assert mean_duration(100, [1100]) == pytest.approx(300)
    assert mean_duration(100, [1100] * 50) == pytest.approx(900)


@pytest.mark.parametrize(
    ("free", "demands", "places"),
    [
        pytest.param(32, [(5, 0, 8)] * 4, [6, 6, 6, 6], id="evenly, up to the reserve"),
        pytest.param(18, [(5, 0, 8), (9, 0, 8)], [2, 8], id="higher priority first"),
        pytest.param(10, [(5, 3, 8), (5, 1, 8)], [3, 3], id="then the fewest running"),
        pytest.param(8, [(9, 3, 8), (0, 0, 8)], [3, 1], id="the reserve is for the idle"),
        pytest.param(1, [(5, 0, 8)] * 2, [1, 0], id="then the earlier"),
        pytest.param(0, [(5, 1, 8), (5, 0, 8)], [0, 0], id="give way to one with none"),
        pytest.param(8, [(5, 8, 8), (6, 2, 8)], [0, 2], id="give way to higher priority"),
        pytest.param(8, [(5, 8, 8), (5, 6, 8)], [0, 6], id="give way to one with far fewer"),
        pytest.param(8, [(5, 5, 8), (5, 4, 8)], [5, 4], id="no swapping for nothing"),
        pytest.param(8, [(9, 8, 8), (0, 3, 8)], [8, 3], id="one at its limit wants no more"),
    ],
)
def test_places_are_shared_by_the_rules(free, demands, places):
    assert share_places(free, 8, [Demand(*each) for each in demands]) == places


def test_no_sharing_passes_a_limit_or_wastes_a_place():
    dice = random.Random(1)
    for _ in range(2_000):
        free, reserved = dice.randrange(33), dice.randrange(9)
        demands = [
            Demand(dice.randrange(3), dice.randrange(9), 8) for _ in range(dice.randrange(9))
        ]
        shared = share_places(free, reserved, demands)
        after = [max(places, d.running) for places, d in zip(shared, demands, strict=True)]
        left = free - sum(after) + sum(demand.running for demand in demands)
        assert left >= 0 and all(places <= 8 for places in after)
        assert left == 0 or all(after)
        assert left <= reserved or set(after) <= {8}


def test_a_first_stage_is_fed_at_its_own_pace_or_rate():
    assert FirstStagePace(None).starts_soon(2, 0, 0) == 0
    assert FirstStagePace(None).starts_soon(2, 1_000, 1) == 80
    assert FirstStagePace(50).starts_soon(2, 1_000, 1) == 2
    stuck = FirstStagePace(None)
    assert [stuck.starts_soon(2, 1_000, seconds) for seconds in (1, 4, 100)] == [80, 20, 0]
