"""What the threads of this process are running."""

import sys
from collections.abc import Iterator
from types import FrameType


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    """From this frame outwards. `traceback.walk_stack` is slower, since it finds line numbers."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def all_frames() -> list[FrameType]:
    return [frame for top in sys._current_frames().values() for frame in callers(top)]


def executor_calls() -> set[FrameType]:
    """The calls that are under way in any `ThreadPoolExecutor` of this process."""
    return {frame for frame in all_frames() if frame.f_code.co_qualname == "_WorkItem.run"}
