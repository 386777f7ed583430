"""Work that a worker repeats in the background."""

import logging
import threading
import time
from collections.abc import Callable

from betimes.model.errors import StoreError

log = logging.getLogger("betimes")

OnError = Callable[[BaseException], None]


class Periodic:
    """Runs `step` on its own thread, again after the seconds that it returns."""

    def __init__(self, name: str, step: Callable[[], float], report: OnError) -> None:
        self._trouble = OutageLog(name)
        self._stopped = threading.Event()
        self._thread = threading.Thread(
            target=self._run, args=(step, report), name=f"betimes-{name}", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _run(self, step: Callable[[], float], report: OnError) -> None:
        pause = 0.0
        while not self._stopped.wait(pause):
            try:
                pause = step()
                self._trouble.over()
            except StoreError as error:
                pause = self._trouble.met(error)
            except BaseException as error:
                report(error)
                return


class OutageLog:
    """Logs a store's outage when it begins and ends, not at each try."""

    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._since: float | None = None

    def met(self, error: StoreError) -> float:
        """Note an error, and return the seconds to wait before the next try."""
        if self._since is None:
            self._since = time.monotonic()
            log.error("%s: %s", self._activity, error)
        return 0.2

    def over(self) -> None:
        if self._since is not None:
            lasted = time.monotonic() - self._since
            log.warning("%s: the store works again after %.1f s", self._activity, lasted)
            self._since = None
