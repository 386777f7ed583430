"""The description of a pipeline, and the calls that run it."""

from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from itertools import count
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack, overload

from betimes.pipeline.feed import Opening
from betimes.pipeline.report import Report
from betimes.pipeline.runtime.session import AsyncStream, RunOptions, Session, Stream, check_inputs
from betimes.pipeline.runtime.source import Inputs
from betimes.pipeline.runtime.waiters import ThreadWaiter, drive
from betimes.pipeline.stage import Kind, Seconds, Stage, StageOptions, batch_stage, function_stage

if TYPE_CHECKING:
    import typing_extensions

    In = typing_extensions.TypeVar("In", default=Any)
    Out = typing_extensions.TypeVar("Out", default=In)
else:
    In, Out = TypeVar("In"), TypeVar("Out")

R = TypeVar("R")
S = TypeVar("S")

Setup = Callable[[], AbstractContextManager[S] | AbstractAsyncContextManager[S]]
Many = Iterable[R] | AsyncIterable[R] | Awaitable[Iterable[R]]


class Pipeline(Generic[In, Out]):
    """Stages, each with its own workers and a bounded queue.

    It is an immutable description: each method that adds a stage returns a new pipeline, and one
    pipeline can be run many times. Write `Pipeline[Row]()` to have the inputs' type checked too.

    A stage's options:

    - `workers`: a number (default 1), or "auto" to follow the load.
    - `mode`: "thread", "process", or a `concurrent.futures` executor. `async def` runs on a loop.
    - `setup`: gives a context manager for each worker. Its value is the second argument.
    - `buffer`: the most items that wait for the stage.
    - `attempts`, `timeout` (async and process stages), `rate` (items a second).
    - `on_error`: "raise", "skip", or a function of the stage's name, the item and the error. The
      item is then dropped, unless the function returns `Instead(value)`.
    """

    __slots__ = ("_stages",)

    if not TYPE_CHECKING:
        # Generic's own would refuse `Pipeline[Row]`, knowing nothing of defaults before 3.13.
        __class_getitem__ = classmethod(GenericAlias)

    def __init__(self) -> None:
        self._stages: tuple[Stage, ...] = ()

    @staticmethod
    def of(stages: Iterable[Stage]) -> "Pipeline[Any, Any]":
        pipeline: Pipeline[Any, Any] = Pipeline()
        pipeline._stages = tuple(stages)
        return pipeline

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self._stages

    def __repr__(self) -> str:
        return f"<Pipeline {' | '.join(stage.name for stage in self._stages)}>"

    @overload
    def map(
        self, function: Callable[[Out], Coroutine[Any, Any, R]], **options: Unpack[StageOptions]
    ) -> "Pipeline[In, R]": ...
    @overload
    def map(
        self, function: Callable[[Out], R], **options: Unpack[StageOptions]
    ) -> "Pipeline[In, R]": ...
    @overload
    def map(
        self,
        function: Callable[[Out, S], Coroutine[Any, Any, R]],
        *,
        setup: Setup[S],
        **options: Unpack[StageOptions],
    ) -> "Pipeline[In, R]": ...
    @overload
    def map(
        self, function: Callable[[Out, S], R], *, setup: Setup[S], **options: Unpack[StageOptions]
    ) -> "Pipeline[In, R]": ...
    def map(
        self, function: Any, *, setup: Any = None, **options: Unpack[StageOptions]
    ) -> "Pipeline[In, Any]":
        """Add a stage that turns each item into one result."""
        return self._call("map", function, setup, options)

    @overload
    def flat_map(
        self, function: Callable[[Out], Many[R]], **options: Unpack[StageOptions]
    ) -> "Pipeline[In, R]": ...
    @overload
    def flat_map(
        self,
        function: Callable[[Out, S], Many[R]],
        *,
        setup: Setup[S],
        **options: Unpack[StageOptions],
    ) -> "Pipeline[In, R]": ...
    def flat_map(
        self, function: Any, *, setup: Any = None, **options: Unpack[StageOptions]
    ) -> "Pipeline[In, Any]":
        """Add a stage that turns each item into many. A generator is consumed as there is room."""
        return self._call("flat_map", function, setup, options)

    @overload
    def filter(
        self, function: Callable[[Out], object], **options: Unpack[StageOptions]
    ) -> "Pipeline[In, Out]": ...
    @overload
    def filter(
        self,
        function: Callable[[Out, S], object],
        *,
        setup: Setup[S],
        **options: Unpack[StageOptions],
    ) -> "Pipeline[In, Out]": ...
    def filter(
        self, function: Any, *, setup: Any = None, **options: Unpack[StageOptions]
    ) -> "Pipeline[In, Out]":
        """Add a stage that keeps the items for which the function is true."""
        return self._call("filter", function, setup, options)

    def batch(
        self,
        size: int,
        within: Seconds | None = None,
        *,
        name: str | None = None,
        buffer: int | None = None,
    ) -> "Pipeline[In, list[Out]]":
        """Add a stage that gathers lists of `size`, or fewer once the first has waited `within`."""
        return self._with(batch_stage(self._name(name, "batch"), size, within, buffer))

    def run(self, inputs: Inputs[In], **options: Unpack[RunOptions]) -> Report:
        """Put every input through, discard the results, and return the report.

        `checkpoint` records how far it has got. `progress` is True for a display on standard error
        (with `total`, if the inputs have no length), or a function that gets each new report.
        A stage's error is raised here, with a note that names the stage and the item.
        """
        session = self._session(inputs, options)
        session.begin()
        return drive(session.drain(ThreadWaiter(), reads_here=True))

    async def arun(self, inputs: Inputs[In], **options: Unpack[RunOptions]) -> Report:
        """As `run`. Async stages run on the caller's event loop."""
        from betimes.pipeline.runtime.loops import running_loop

        session, loop = self._session(inputs, options), running_loop()
        session.begin(loop)
        return await session.drain(loop.waiter())

    def stream(
        self, inputs: Inputs[In], *, ordered: bool = False, **options: Unpack[RunOptions]
    ) -> Stream[Out]:
        """The results as they are ready, or with `ordered` as a plain loop would give them."""
        return Stream(self._session(inputs, options), ordered)

    def astream(
        self, inputs: Inputs[In], *, ordered: bool = False, **options: Unpack[RunOptions]
    ) -> AsyncStream[Out]:
        """As `stream`, for `async for`. Async stages run on the caller's event loop."""
        return AsyncStream(self._session(inputs, options), ordered)

    def open(self, **options: Unpack[RunOptions]) -> Opening[In]:
        """Push inputs from any thread: `with pipeline.open() as feed: feed.put(row)`."""
        return Opening(Session(self._stages, None, options))

    def _session(self, inputs: Inputs[In], options: RunOptions) -> Session:
        check_inputs(inputs)
        return Session(self._stages, inputs, options)

    def _call(
        self, kind: Kind, function: Any, setup: Any, options: StageOptions
    ) -> "Pipeline[In, Any]":
        own = getattr(getattr(function, "func", function), "__name__", "")
        name = self._name(options.get("name"), own if own.isidentifier() else kind)
        return self._with(function_stage(kind, name, function, setup, options))

    def _name(self, given: str | None, default: str) -> str:
        taken = {"source", "consumer", *(stage.name for stage in self._stages)}
        if given is None:
            names = (default if number == 1 else f"{default}-{number}" for number in count(1))
            return next(name for name in names if name not in taken)
        if not isinstance(given, str) or not given or not given.isprintable() or given in taken:
            raise ValueError(f"name must be a line of text that is not yet taken, not {given!r}")
        return given

    def _with(self, stage: Stage) -> "Pipeline[In, Any]":
        return Pipeline.of([*self._stages, stage])
