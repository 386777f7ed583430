"""Annotations whose names are imported only for type checkers."""

import importlib
import sys
from decimal import Decimal
from textwrap import dedent
from uuid import uuid4

import pytest

from betimes import InvalidJob

HEADER = """
import typing
from dataclasses import dataclass
from typing import TYPE_CHECKING

import betimes

if TYPE_CHECKING:
    import uuid as ids
    from decimal import Decimal

    from _typeshed import SupportsRead

    from betimes import Job

if typing.TYPE_CHECKING:
    from .models import Order

app = betimes.App(__file__ + ".db")
"""

# From Python 3.14 annotations are evaluated lazily even without the import from __future__.
LAZY = pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")


@pytest.fixture(params=["from __future__ import annotations", pytest.param("", marks=LAZY)])
def load(request, tmp_path, monkeypatch):
    """Import code as `store_front.tasks`. Its neighbour `models` imports it in turn."""
    (package := tmp_path / "store_front").mkdir()
    (package / "models.py").write_text(
        "import dataclasses\nfrom .tasks import app, ship\n"
        "@dataclasses.dataclass\nclass Order:\n    number: int"
    )
    monkeypatch.syspath_prepend(tmp_path)

    def load(code):
        (package / "tasks.py").write_text(request.param + HEADER + dedent(code))
        return importlib.import_module("store_front.tasks")

    yield load
    for name in [name for name in sys.modules if name.startswith("store_front")]:
        del sys.modules[name]


def test_a_return_annotation_is_never_evaluated(load):
    tasks = load("""
        def tell(job: Job) -> SupportsRead: ...

        @app.task
        def report(job: Job) -> SupportsRead: ...

        @app.task(cron="@daily", on_failure=tell)
        def tick(number: int = 1) -> SupportsRead: ...

        @app.task(batch=5, on_failure=report)
        def tally(numbers: list[int]) -> SupportsRead: ...

        def double(number: int) -> SupportsRead: ...

        line = app.pipeline("line", betimes.Pipeline().map(double))
    """)
    for task in (tasks.tick, tasks.tally, tasks.line):
        assert task.enqueue(2).state == "scheduled"
        with pytest.raises(InvalidJob, match="Expected `int`"):
            task.enqueue("two")


def test_an_arguments_type_is_imported_when_the_task_is_first_used(load, work):
    tasks = load("""
        @app.task
        def ship(order: Order, price: Decimal | None, parcels: list[ids.UUID]):
            return [type(value).__name__ for value in (order, price, *parcels)]
    """)
    assert "store_front.models" not in sys.modules

    from store_front.models import Order

    job = tasks.ship.enqueue(Order(7), Decimal("1.50"), [uuid4()])
    work(tasks.app)
    assert tasks.app.jobs.wait(job.id, timeout=20).result == ["Order", "Decimal", "UUID"]


def test_so_is_the_type_of_a_batchs_or_a_pipelines_item(load):
    tasks = load("""
        @app.task(batch=5)
        def tally(prices: list[Decimal]): ...

        class Rounder:
            def __call__(self, price: Decimal): ...

        line = app.pipeline("line", betimes.Pipeline().map(Rounder()))
    """)
    for task in (tasks.tally, tasks.line):
        assert task.arguments.rebuild('"1.50"') == Decimal("1.50")


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        ("SupportsRead", "No module named '_typeshed'"),
        ("list[Nowhere]", "'Nowhere' is not defined"),
        ("Invoice", "'Decimal' is not defined"),
    ],
)
def test_a_type_that_cannot_be_found_is_explained(load, annotation, cause):
    tasks = load(f"""
        @dataclass
        class Invoice:
            total: Decimal

        @app.task
        def file(paper: {annotation}): ...
    """)
    with pytest.raises(TypeError, match=f"file: `paper`.*{cause}.*TYPE_CHECKING"):
        tasks.file.enqueue({})


def test_a_scripts_annotated_function_reaches_another_process(site, load):
    script = load("""
        def double(price: Decimal) -> SupportsRead:
            print(price * 2, flush=True)

        if __name__ == "__main__":
            betimes.Pipeline().map(double, mode="process", workers=1).run([1])
    """).__file__
    run = site.start(sys.executable, script)
    assert (run.process.wait(60), run.out) == (0, "2\n"), run.log
