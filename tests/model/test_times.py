import random
from datetime import UTC, datetime

import pytest

from betimes import InvalidJob
from betimes.model.clock import HOUR, SECOND
from betimes.model.retries import DEFAULT_BACKOFF, backoff_from
from betimes.model.times import duration, instant, parse_duration, parse_instant, span


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        (" 1.5 ", 1.5),
        (".5", 0.5),
        ("1e-3", 0.001),
        ("1h30m", 5400),
        ("1h 30m", 5400),
        ("1w2d", 777_600),
        ("1m250ms", 60.25),
        ("-1m30s", -90),
        ("1.5h", 5400),
    ],
)
def test_durations(text, seconds):
    assert parse_duration("delay", text) == seconds


@pytest.mark.parametrize(
    "text", ["", "nan", "inf", "1h30", "1,5", "1_000", "1M", "h", "٣", "0x10", "1" * 100_000]
)
def test_text_that_is_no_duration(text):
    with pytest.raises(InvalidJob, match=r"^delay must be seconds"):
        parse_duration("delay", text)


@pytest.mark.parametrize(
    "value",
    [
        "2030-01-01T00:00:00Z",
        "2030-01-01T02:00:00+02:00",
        "2030-01-01T02:00:00 02:00",
        "2030-01-01 00:00:00.000z",
        "1893456000",
        1893456000.0,
    ],
)
def test_instants(value):
    assert parse_instant(value) == datetime(2030, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    "value",
    [
        "2030-01-01T00:00:00",
        "2030-01-01 02:00",
        "2030-01-01",
        1893456000000,
        -1,
        90,
        "20300101",
        "1e999",
    ],
)
def test_values_that_are_no_instant(value):
    with pytest.raises(InvalidJob, match=r"^at "):
        instant(parse_instant(value), now=1_800_000_000 * SECOND)


def test_any_text_is_read_or_refused_cleanly():
    chance = random.Random(1)
    pieces = [*"0123456789.+-eE :TZ", "ms", "h", "2030-01-01", "9" * 19, "\0", "\ud800"]
    read = 0
    for _ in range(5000):
        text = "".join(chance.choices(pieces, k=chance.randint(0, 6)))
        for check in (
            lambda text=text: duration("delay", parse_duration("delay", text)),
            lambda text=text: instant(parse_instant(text), 1_800_000_000 * SECOND),
        ):
            try:
                assert check() >= 0
            except InvalidJob:
                continue
            read += 1
    assert read > 100


def test_the_default_backoff_doubles_to_an_hour_and_lasts_about_eight():
    waits = [DEFAULT_BACKOFF(attempt) for attempt in range(1, 20)]
    assert [wait / SECOND for wait in waits[:3]] == pytest.approx([1, 2, 4], rel=0.11)
    assert 7.2 * HOUR < sum(waits) < 9 * HOUR
    assert DEFAULT_BACKOFF(1_000_000) == pytest.approx(HOUR, rel=0.11)
    assert len({DEFAULT_BACKOFF(1) for _ in range(20)}) > 1
    assert backoff_from(lambda attempt: attempt * 3)(2) == 6 * SECOND


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        *[(0, "0 ms"), (0.000_254, "0.25 ms"), (0.9996, "1 s"), (2.34, "2.3 s"), (59.7, "1m")],
        *[(61, "1m 1s"), (3_605, "1h"), (90_000, "1d 1h")],
    ],
)
def test_a_span_is_written_in_at_most_two_units(seconds, text):
    assert span(seconds * 1e6) == text
