import asyncio
import enum
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pytest

import betimes
from betimes import App, InvalidJob, KeyHeld


@dataclass
class Point:
    x: int
    y: float | None = 0


@dataclass(eq=False)
class Token:
    name: str


class Colour(enum.Enum):
    RED = "red"


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


@pytest.fixture
def build(still):
    @still.task
    def build(village: int, house: str = "farm", *, extra=None, spot: Point | None = None):
        return village, house

    return build


def test_the_public_names():
    assert " ".join(betimes.__all__) == (
        "App BetimesError Checkpoint Clock CurrentJob Fail Feed Instead InvalidJob Job JobNotFound "
        "KeyHeld Pipeline PreparedJob Report Retry StageReport Stop StoreBusy StoreError Task "
        "TooLate WorkerLost WrongState current_connection current_job current_worker"
    )
    assert all(getattr(betimes, name).__doc__ for name in betimes.__all__)


def test_arguments_are_stored_by_name_without_defaults(still, build):
    job = build.using(delay=90, key="v7", priority=7, attempts=2).enqueue(7)
    assert job == still.jobs.get("v7")
    assert (job.task, job.payload, job.state) == ("build", {"village": 7}, "scheduled")
    assert (job.remaining, job.priority, job.attempts, job.attempt) == (90, 7, 2, 0)
    assert job.due_at == still.now() + timedelta(seconds=90)
    assert build(7) == (7, "farm")


def test_delay_counts_from_each_enqueue(build, still, time):
    later = build.using(delay=timedelta(minutes=1))
    prepared = later.prepare(1)
    time.advance(10)
    assert later.enqueue(1).remaining == still.enqueue_many([prepared])[0].remaining == 60


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Point, Point(1, 2.5)),
        (list[Point], [Point(1, None)]),
        (datetime, datetime(2030, 10, 27, 3, 30, tzinfo=ZoneInfo("Europe/Helsinki"), fold=1)),
        (date, date(2030, 1, 2)),
        (timedelta, timedelta(hours=1, microseconds=1)),
        (UUID, UUID(int=7)),
        (Decimal, Decimal("0.10")),
        (Colour, Colour.RED),
        (bytes, b"\0\xff"),
        (set[int], {1, 2}),
        (tuple[int, str], (1, "a")),
        (dict[int, str], {1: "a"}),
        (int, 2**70),
        (str, "\0 \u2028 🏠"),
        (Any, {"a": [1, None, True, 1.5]}),
        (Any, nested(63)),
        (object, [1]),
        ("Point", Point(1)),
        (Token, Token("a")),
    ],
    ids=lambda value: str(value)[:20].encode("ascii", "replace").decode().replace("\0", ""),
)
def test_a_handler_gets_the_value_that_was_enqueued(app, work, kind, value):
    got = []

    def handler(value):
        got.append(value)

    handler.__annotations__["value"] = kind
    job = app.task(handler).enqueue(value)
    work(app)
    assert app.jobs.wait(job.id, timeout=20).state == "done"
    assert type(got[0]) is type(value)
    assert msgspec.to_builtins(got[0]) == msgspec.to_builtins(value)


@pytest.mark.parametrize(
    ("args", "kwargs", "named"),
    [
        ((), {}, "village"),
        (("7",), {}, "village"),
        ((True,), {}, "village"),
        ((7, "farm", 1), {}, "3 positional"),
        ((7,), {"village": 8}, "`village` is given twice"),
        ((7,), {"colour": "red"}, "colour"),
        ((7,), {"delay": 5}, r"write \.using\(delay="),
        ((7, "\ud800"), {}, "house"),
        ((7, UUID(int=1)), {}, "house"),
        ((7, "x" * 2**20), {}, "house.*1 MiB"),
        ((7,), {"extra": object()}, "extra"),
        ((7,), {"extra": float("nan")}, "extra"),
        ((7,), {"extra": [float("inf")]}, "extra"),
        ((7,), {"extra": {1: "a"}}, "extra"),
        ((7,), {"extra": datetime.now(UTC)}, "extra.*annotate"),
        ((7,), {"extra": nested(64)}, "nested too deep"),
        ((7,), {"extra": nested(100_000)}, "extra.*nested too deep"),
        ((7,), {"spot": Point("a")}, "spot.x"),
        ((7,), {"spot": Point(1, float("nan"))}, "spot"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_argument_is_named_and_nothing_is_stored(still, build, args, kwargs, named):
    with pytest.raises(InvalidJob, match=named):
        build.enqueue(*args, **kwargs)
    assert still.jobs.count() == 0


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[("delay", value) for value in (-1, float("nan"), float("inf"), "10", True, 10**5000)],
        ("delay", timedelta(days=36_526)),
        ("delay", timedelta(seconds=-1)),
        ("at", datetime(2030, 1, 1)),  # noqa: DTZ001
        ("at", datetime(2200, 1, 1, tzinfo=UTC)),
        ("at", 1_900_000_000),
        *[("key", value) for value in ("", "a\0b", "\ud800", "a\nb", "k" * 513, 7)],
        ("if_exists", "ignore"),
        ("if_exists", "keep"),
        *[("priority", value) for value in (-1, 10, 1.0)],
        ("attempts", 0),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_bad_option_is_named(build, field, value):
    with pytest.raises(InvalidJob, match=f"^{field}"):
        build.using(**{field: value})


def test_delay_and_at_exclude_each_other(still, build):
    with pytest.raises(InvalidJob, match="not both"):
        build.using(delay=1, at=still.now())


def test_constraints_keyword_extras_and_awkward_names(app, work):
    @app.task
    def pay(self: Annotated[int, msgspec.Meta(gt=0)], how: Literal["card"] = "card", **rest: UUID):
        return [self, how, rest["args"].int]

    for bad in ({"self": 0}, {"self": 1, "how": "cash"}, {"self": 1, "args": 5}):
        with pytest.raises(InvalidJob, match=list(bad)[-1]):
            pay.enqueue(**bad)
    work(app)
    assert app.jobs.wait(pay.enqueue(self=1, args=UUID(int=9)).id, 20).result == [1, "card", 9]


def test_an_annotation_may_name_a_class_that_comes_later(app, monkeypatch):
    @app.task
    def place(spot: "Later") -> "NeverImported":  # noqa: F821
        pass

    monkeypatch.setitem(globals(), "Later", Point)
    assert place.enqueue(Point(1)).payload == {"spot": {"x": 1, "y": 0}}


def test_what_cannot_be_a_task_is_refused_where_it_is_defined(app, build):
    def generator():
        yield

    with pytest.raises(TypeError, match="generator"):
        app.task(generator)
    with pytest.raises(TypeError, match="`items`"):
        app.task(lambda *items: None)

    def copy(path: list[Path]): ...

    with pytest.raises(TypeError, match="`path` has no JSON form: Path"):
        app.task(copy)
    with pytest.raises(ValueError, match="cannot have a timeout"):
        app.task(mode="thread", timeout=1)(lambda: None)
    with pytest.raises(TypeError, match="one list"):
        app.task(name="t", batch=2)(lambda a, b: None)
    with pytest.raises(InvalidJob, match="needs within"):
        app.pipeline("p", betimes.Pipeline().batch(2).map(len))
    with pytest.raises(TypeError, match="name="):
        app.task("build")
    for option in ({"workers": 0}, {"attempts": 0}, {"retain": -1}, {"backoff": "x"}, {"name": ""}):
        with pytest.raises(InvalidJob, match=next(iter(option))):
            app.task(**option)(lambda: None)
    assert not app.tasks
    app.task(name="a")(lambda: None)
    with pytest.raises(ValueError, match="'a' exists"):
        app.task(name="a")(lambda: None)


def test_enqueue_many_is_all_or_nothing(still, build, tmp_path):
    holder = build.using(key="held").enqueue(1)
    with pytest.raises(KeyHeld) as raised:
        still.enqueue_many([build.prepare(2), build.using(key="held").prepare(3)])
    assert raised.value.job == holder
    with pytest.raises(InvalidJob, match="village"):
        still.enqueue_many(build.prepare(village) for village in (4, "five"))
    with pytest.raises(InvalidJob, match="prepare"):
        still.enqueue_many([build.prepare(2), (7, "farm")])
    with pytest.raises(InvalidJob, match="another App"):
        App(tmp_path / "other.db").enqueue_many([build.prepare(2)])
    assert still.jobs.count() == 1
    assert still.enqueue_many([]) == []
    assert [job.payload["village"] for job in still.enqueue_many(map(build.prepare, (5, 6)))] == [
        5,
        6,
    ]


def test_concurrent_awaits_each_get_their_own_answer(still, build):
    async def main():
        abandoned = asyncio.ensure_future(build.aenqueue(-1))
        await asyncio.sleep(0)
        abandoned.cancel()
        calls = [build.using(key=str(number // 2)).aenqueue(number) for number in range(200)]
        answers = await asyncio.gather(*calls, return_exceptions=True)
        return answers, await still.aenqueue_many([build.prepare(7)])

    answers, [last] = asyncio.run(main())
    assert [job.payload["village"] for job in answers[::2]] == list(range(0, 200, 2))
    assert [error.job for error in answers[1::2]] == answers[::2]
    assert asyncio.run(still.ajobs.get(last.id)) == last


def test_the_store_is_the_argument_then_the_variable_then_the_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert App().client.store.location == str(tmp_path / "betimes.db")
    named, unnamed = App("game.db"), App()
    monkeypatch.setenv("BETIMES_DB", "env.db")
    monkeypatch.chdir("/")
    assert named.client.store.location == str(tmp_path / "game.db")
    assert unnamed.client.store.location == str(tmp_path / "env.db")


def test_a_type_checker_catches_wrong_arguments(tmp_path):
    source = """\
from typing import Iterable, TextIO
from betimes import App, Job, Pipeline
app = App()
@app.task
def build(village: int, house: str) -> int: return 1
@app.task(workers=2)
async def mail(to: str) -> None: ...
job: Job = build.using(delay=1).enqueue(7, house="farm")
number: int = build(7, "farm")
build.enqueue("7", "farm")  # wrong
build.using(delay=1).enqueue(7)  # wrong
build.prepare(7, "farm", colour="red")  # wrong
build.using(dealy=1)  # wrong
@app.task(batch=10)
def fold(hits: list[int]) -> None: ...
fold.enqueue(1)
fold.enqueue([1])  # wrong
def size(text: str) -> int: return 1
async def fetch(number: int) -> bytes: return b""
def write(rows: list[bytes], db: TextIO) -> float: return 1
stats = Pipeline[str]().map(size).filter(lambda n: n > 1).map(fetch, workers=2).batch(9, within=1)
written: list[float] = list(stats.map(write, setup=lambda: open("a")).stream(["a"]))
pages: list[bytes] = list(stats.flat_map(lambda rows: rows).stream(["a"]))
Pipeline().map(size).map(lambda n: n + 1).run(["a"])
stats.map(size)  # wrong
stats.run([1])  # wrong
texts: Iterable[str] = stats.stream(["a"])  # wrong
app.pipeline("stats", stats).using(delay=1).enqueue("a")
app.pipeline("stats", stats).enqueue(1)  # wrong
async def main() -> None:
    good: Job = await app.ajobs.reschedule(1, shift=-3)
    await mail.aenqueue(5)  # wrong
    await app.ajobs.cancel(1.5)  # wrong
"""
    (tmp_path / "game.py").write_text(source)
    report = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "game.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    ).stdout
    flagged = {int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line}
    wrong = {n for n, line in enumerate(source.splitlines(), 1) if line.endswith("# wrong")}
    assert flagged == wrong, report
