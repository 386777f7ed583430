"""Keeps a worker's own threads running beside handlers that hold the GIL in long C calls.

A store transaction gives the GIL up dozens of times, and each time it must win it back from every
such handler. It would hold its locks for minutes, and the worker would lose its lease. So after
the process has stalled, the application's threads are paused at their next line for a moment, in
which the worker has the GIL to itself. A process that does not stall is never touched.
"""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate, chain, repeat, takewhile
from types import CodeType, FrameType

from betimes.client.attempt import current_attempt
from betimes.worker.stacks import all_frames, callers

CHECK_SECONDS = 0.1
STALL_SECONDS = 0.05
"""A check that is this late shows a stall."""

MIN_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 0.03, 0.1
"""Between these, a pause lasts for a tenth of the stall before it."""

WATCHER_INTERVALS_SECONDS = (CHECK_SECONDS, *[0.5] * 5)
"""For threads that only look for a stall. There are several, because the GIL goes to a random
waiter, and among 32 handlers one thread might wait for a whole lease.
"""

_NOT_APPLICATION = sys.stdlib_module_names | {"betimes"}


class GilGuard:
    """Its threads share no lock: a race between them only adds or shortens one pause."""

    def __init__(self) -> None:
        self._check_due_at = time.monotonic() + CHECK_SECONDS
        self._pause_ends_at = self._pause_seconds = 0.0
        self._last_resumed: CodeType | None = None
        self._suspect: CodeType | None = None
        # A forked child has no watchers to end a pause.
        os.register_at_fork(after_in_child=self.close)

    def run(self, step: Callable[[], float]) -> float:
        """Run a step of the worker's, after starting a pause if the process has stalled."""
        now = time.monotonic()
        stall = now - self._check_due_at
        if stall > STALL_SECONDS:
            self._pause_seconds = min(max(stall / 10, MIN_PAUSE_SECONDS), MAX_PAUSE_SECONDS)
            self._pause_ends_at = now + self._pause_seconds
            self._suspect = self._last_resumed
        self._check_due_at = now + CHECK_SECONDS
        if sys.gettrace() is self:
            sys.settrace(None)
        if stall > STALL_SECONDS:
            _add_hook(self)
        return step()

    def close(self) -> None:
        """Call after the last `run`, so that no thread waits for another."""
        self._check_due_at = float("inf")

    def __call__(self, *_: object) -> None:
        """The hook from Python 3.12, which every thread calls at each line."""
        self._at_line(sys._getframe(1))

    def __bool__(self) -> bool:
        """The hook on Python 3.11."""
        self._at_line(sys._getframe(1))
        return False

    def trace_new_thread(self, *_: object) -> None:
        """On Python 3.11, this gives the hook to threads that start during a pause."""
        if self._needs_hook():
            return _add_hook(self)
        threading.settrace(None)
        sys.settrace(None)

    def _at_line(self, frame: FrameType) -> None:
        if not self._needs_hook():
            _remove_hook()
        elif _is_application(frame) and not _has_write_lock():
            # Code that did not cause the last stall goes first, so other tasks keep running.
            head_start = 0 if frame.f_code is self._suspect else self._pause_seconds / 2
            while self._is_pausing(ends_at := self._pause_ends_at - head_start):
                time.sleep(max(ends_at - time.monotonic(), 0.01))
            self._last_resumed = frame.f_code

    def _needs_hook(self) -> bool:
        """It outlasts the pause, so that a thread which stalls the process again pauses itself."""
        return self._is_pausing(self._pause_ends_at + MIN_PAUSE_SECONDS)

    def _is_pausing(self, ends_at: float) -> bool:
        """An overdue check means that a thread which resumed has stalled the process again."""
        return not ends_at <= time.monotonic() <= self._check_due_at + STALL_SECONDS


def _is_application(frame: FrameType) -> bool:
    """Code that the store or `logging` has called does not count, since they hold locks."""
    modules = (each.f_globals.get("__name__") or "" for each in callers(frame))
    if next(modules).partition(".")[0] in _NOT_APPLICATION:
        return False
    caller = next((name for name in modules if name.startswith(("betimes.", "logging"))), "")
    return not caller.startswith(("betimes.store", "logging"))


def _has_write_lock() -> bool:
    """To pause the handler that has SQLite's write lock would keep the worker from the store."""
    transaction = (attempt := current_attempt.get()) and attempt.transaction
    if not transaction or transaction.is_over:
        return False
    return transaction.caller is not None and transaction.store.has_one_writer


if sys.version_info >= (3, 12):
    _TOOL = 4
    """An id of `sys.monitoring` that is not set aside for debuggers or profilers."""

    def _add_hook(guard: GilGuard) -> None:
        with suppress(ValueError):
            sys.monitoring.use_tool_id(_TOOL, "betimes")
        if sys.monitoring.get_tool(_TOOL) == "betimes":
            sys.monitoring.register_callback(_TOOL, sys.monitoring.events.LINE, guard)
            sys.monitoring.set_events(_TOOL, sys.monitoring.events.LINE)

    def _remove_hook() -> None:
        sys.monitoring.set_events(_TOOL, 0)

else:

    def _add_hook(guard: GilGuard) -> None:
        """Here, only the C API can make frames that are already running report their lines."""
        # A thread has one trace function, and a debugger or a coverage tool must keep its own.
        if _has_audit_hook() or any(frame.f_trace for frame in all_frames()):
            return
        threading.settrace(guard.trace_new_thread)
        api, pointer = ctypes.pythonapi, ctypes.c_void_p
        # A C trace function gets its object first, and returns 0, or -1 on an error. So does this.
        call_bool = ctypes.cast(api.PyObject_IsTrue, pointer)
        interpreter = ctypes.PYFUNCTYPE(pointer)(("PyInterpreterState_Get", api))()
        first = ctypes.PYFUNCTYPE(pointer, pointer)(("PyInterpreterState_ThreadHead", api))
        following = ctypes.PYFUNCTYPE(pointer, pointer)(("PyThreadState_Next", api))
        set_trace = ctypes.PYFUNCTYPE(ctypes.c_int, pointer, pointer, ctypes.py_object)(
            ("_PyEval_SetTrace", api)
        )
        # No bytecode runs during this walk of the threads, so none of them can exit in the middle.
        head = map(first, [interpreter])
        threads = takewhile(bool, accumulate(chain(head, repeat(0)), following))
        list(map(set_trace, threads, repeat(call_bool), repeat(guard)))

    def _remove_hook() -> None:
        sys.settrace(None)

    def _has_audit_hook() -> bool:
        """One would run during the walk. `sys.audit` checks its argument only if there is one."""
        try:
            sys.audit(None)  # type: ignore[arg-type]
        except TypeError:
            return True
        return False
