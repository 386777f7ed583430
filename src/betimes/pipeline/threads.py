"""A stage on threads."""

import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

from betimes.pipeline.stage import Emit, Report, Stage


class ThreadPool:
    """Workers share one deque and take no lock while it has items.

    No worker has a private share, so a slow item never holds up others while a worker is free.
    """

    def __init__(self, stage: Stage, emit: Emit, report: Report) -> None:
        self.waiting: deque[Any] = deque()
        self._stage = stage
        self._emit = emit
        self._report = report
        self._lock = threading.Lock()
        self._asleep: list[threading.Lock] = []
        self._started = 0
        self._closed = False
        self._start_worker()

    def put(self, items: Sequence[Any]) -> None:
        with self._lock:
            self.waiting.extend(items)
            for _ in items:
                if self._asleep:
                    self._asleep.pop().release()
                elif self._started < self._stage.workers:
                    self._start_worker()
                else:
                    break

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._asleep:
                self._asleep.pop().release()

    def _start_worker(self) -> None:
        name = f"betimes-{self._stage.name}-{self._started}"
        self._started += 1
        # A daemon, because a function that never returns must not keep the process from exiting.
        threading.Thread(target=self._work, name=name, daemon=True).start()

    def _work(self) -> None:
        take, function, emit = self.waiting.popleft, self._stage.function, self._emit
        bell = threading.Lock()
        bell.acquire()
        while True:
            try:
                item = take()
            except IndexError:
                item = None
                with self._lock:
                    if self.waiting:
                        continue
                    if self._closed:
                        return
                    self._asleep.append(bell)
                bell.acquire()
                continue
            try:
                emit(function(item))
            except BaseException as error:
                self._report(error)
