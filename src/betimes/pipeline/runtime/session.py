"""Driving a run for its caller: to its end, or as a stream of results."""

from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Callable,
    Generator,
    Iterable,
    Sequence,
    Sized,
)
from typing import TYPE_CHECKING, Any, Generic, Self, TypedDict, TypeVar

from betimes.pipeline import forks
from betimes.pipeline.checkpoint import Checkpoint, Tracker
from betimes.pipeline.progress import Display
from betimes.pipeline.report import BUSY, Report
from betimes.pipeline.runtime.actor import Actor
from betimes.pipeline.runtime.run import CTRL_C_SECONDS, SHUTDOWN_SECONDS, Run, Watcher
from betimes.pipeline.runtime.source import Inputs, Source
from betimes.pipeline.runtime.waiters import ThreadWaiter, Waiter, drive
from betimes.pipeline.stage import Stage

if TYPE_CHECKING:
    from betimes.pipeline.runtime.loops import Loop

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class RunOptions(TypedDict, total=False):
    checkpoint: Checkpoint[Any] | None
    progress: bool | Callable[[Report], object]
    total: int | None


class Session:
    """A run with its source, checkpoint and display. Nothing starts before `begin`."""

    run: Run

    def __init__(
        self, stages: Sequence[Stage], inputs: Inputs[Any] | None, options: RunOptions
    ) -> None:
        if unknown := options.keys() - RunOptions.__optional_keys__:
            raise TypeError(f"a run has no option {min(unknown)!r}")
        if not stages:
            raise ValueError("the pipeline has no stages; map and its kin each return a new one")
        self._stages = stages
        self._inputs = inputs
        self._source: Source | None = None
        checkpoint, progress = options.get("checkpoint"), options.get("progress")
        is_shown = bool(progress) and not callable(progress)
        is_tracked = checkpoint is not None or is_shown or inputs is None
        self.tracker = Tracker(checkpoint) if is_tracked else None
        self._watchers: list[Watcher] = [self.tracker.save] if self.tracker and checkpoint else []
        if callable(progress):
            self._watchers.append(lambda run, _: progress(run.report()))
        elif progress and self.tracker:
            # Only a built-in's length is sure to be cheap: a query's may fetch every row.
            is_sized = isinstance(inputs, list | tuple | range | set | dict)
            size = len(inputs) if is_sized and isinstance(inputs, Sized) else None
            self._watchers.append(Display(self.tracker.finished, options.get("total") or size))

    def begin(
        self, loop: "Loop | None" = None, streams: bool = False, ordered: bool = False
    ) -> None:
        self.run = Run(
            self._stages, loop=loop, ordered=ordered, streams=streams, watchers=self._watchers
        )

    def start(self, *, reads_here: bool = False) -> None:
        inputs, self._inputs = self._inputs, None
        if inputs is not None:
            self._source = Source(self.run, inputs, self.tracker)
        del inputs
        self.run.start()
        if self._source is not None:
            is_here = reads_here and not self._source.is_async
            self._source.read_here() if is_here else self._source.start()

    async def end(self, waiter: Waiter, cause: BaseException | None = None) -> None:
        """Close the run. Raise its error, unless the caller is already unwinding from `cause`."""
        run = self.run
        if run.pid != forks.pid:
            return
        run.halt(_shutdown_timeout(cause))
        try:
            if self._source is not None:
                await self._source.close(waiter)
        finally:
            await run.close(waiter)
        if run.error is not None and (cause is None or isinstance(cause, GeneratorExit)):
            raise run.error
        if cause is not None and run.error not in (None, cause):
            notes = " ".join(getattr(run.error, "__notes__", ()))
            cause.add_note(f"the pipeline failed too: {run.error!r} {notes}")

    async def drain(self, waiter: Waiter, *, reads_here: bool = False) -> Report:
        try:
            self.start(reads_here=reads_here)
            await self.run.wait(waiter)
        except BaseException as cause:
            await self.end(waiter, cause)
            raise
        await self.end(waiter)
        return self.run.report()

    def consumer(self, waiter: Waiter) -> Actor:
        consumer = Actor(waiter)
        assert self.run.consumer is not None
        consumer.meter = self.run.consumer
        consumer.meter.switch(BUSY)
        self.run.endpoints.append(consumer)
        return consumer

    def report(self) -> Report:
        if not hasattr(self, "run"):
            raise RuntimeError("a stream has no report until it has been asked for a result")
        return self.run.report()


def _shutdown_timeout(cause: BaseException | None) -> float:
    if isinstance(cause, GeneratorExit):
        # The stream was left, maybe by a Ctrl-C in the caller's loop, which looks the same here.
        return 2 * CTRL_C_SECONDS
    # Under asyncio, a Ctrl-C arrives as a cancellation.
    return SHUTDOWN_SECONDS if cause is None or isinstance(cause, Exception) else CTRL_C_SECONDS


def check_inputs(inputs: object) -> None:
    if not isinstance(inputs, Iterable | AsyncIterable) and not hasattr(inputs, "__getitem__"):
        raise TypeError(f"a pipeline's source must be iterable, not {type(inputs).__name__}")


def _results(session: Session, ordered: bool) -> Generator[Any, None, None]:
    waiter = ThreadWaiter()
    session.begin(streams=True, ordered=ordered)
    consumer, outbox = session.consumer(waiter), session.run.outbox
    try:
        session.start()
        while outbox.entries or not consumer.is_halted:
            if outbox.entries:
                tag, result = outbox.entries.popleft()
                if outbox.putters and 2 * len(outbox.entries) <= outbox.capacity:
                    outbox.make_room()
                consumer.meter.items += 1
                yield result
                # Only now, so that a checkpoint covers what the caller does with the result.
                if tag is not None:
                    tag.end(None)
                del result
            elif not drive(consumer.wait_for_items(outbox)):
                drive(session.run.wait(waiter))
                break
    except BaseException as cause:
        drive(session.end(waiter, cause))
        raise
    drive(session.end(waiter))


async def _aresults(session: Session, ordered: bool) -> AsyncGenerator[Any, None]:
    from betimes.pipeline.runtime.loops import running_loop

    loop = running_loop()
    waiter = loop.waiter()
    session.begin(loop, streams=True, ordered=ordered)
    consumer, outbox = session.consumer(waiter), session.run.outbox
    try:
        session.start()
        while outbox.entries or not consumer.is_halted:
            if taken := outbox.take(1):
                consumer.meter.items += 1
                yield taken[0][1]
                outbox.skip(taken.pop()[0])
            elif not await consumer.wait_for_items(outbox):
                await session.run.wait(waiter)
                break
    except BaseException as cause:
        await session.end(waiter, cause)
        raise
    await session.end(waiter)


class Stream(Generic[T_co]):
    """A pipeline's results. Closing it, dropping it or breaking out of its loop ends the run."""

    def __init__(self, session: Session, ordered: bool) -> None:
        self._session = session
        # The generator does not refer back to this object, so dropping both closes it at once.
        self._results: Generator[T_co, None, None] = _results(session, ordered)

    @property
    def report(self) -> Report:
        """The run so far, or the whole run once it is over."""
        return self._session.report()

    def __iter__(self) -> Generator[T_co, None, None]:
        return self._results

    def __next__(self) -> T_co:
        return next(self._results)

    def close(self) -> None:
        self._results.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncStream(Generic[T_co]):
    """As `Stream`, for `async for` and `async with`."""

    def __init__(self, session: Session, ordered: bool) -> None:
        self._session = session
        self._results: AsyncGenerator[T_co, None] = _aresults(session, ordered)

    @property
    def report(self) -> Report:
        return self._session.report()

    def __aiter__(self) -> AsyncGenerator[T_co, None]:
        return self._results

    async def __anext__(self) -> T_co:
        return await anext(self._results)

    async def aclose(self) -> None:
        await self._results.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
