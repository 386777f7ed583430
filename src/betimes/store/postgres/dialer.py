"""Connecting to whichever of a URL's hosts answers first. libpq would try them one by one."""

import threading
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_attempts

HEAD_START_SECONDS = 0.25
"""How long a host may stay silent before the next is tried beside it."""

Attempt = Future[psycopg.Connection[Any]]


class Dialer:
    def __init__(self) -> None:
        self._last_good: dict[str, Any] | None = None

    def connect(self, options: dict[str, Any], settings: dict[str, Any]) -> psycopg.Connection[Any]:
        hosts: list[dict[str, Any]] = conninfo_attempts(options)
        if len(hosts) == 1:
            return psycopg.connect(**hosts[0], **settings)
        hosts.sort(key=lambda host: _endpoint(host) != self._last_good)
        attempts: dict[Attempt, dict[str, Any]] = {}
        reasons = []
        try:
            while hosts or attempts:
                if hosts:
                    attempts[_start(hosts[0] | settings)] = _endpoint(hosts[0])
                    del hosts[0]
                ended, _ = wait(attempts, HEAD_START_SECONDS if hosts else None, FIRST_COMPLETED)
                for attempt in ended:
                    endpoint = attempts.pop(attempt)
                    if (error := attempt.exception()) is None:
                        self._last_good = endpoint
                        return attempt.result()
                    reasons.append(str(error))
        finally:
            for attempt in attempts:
                attempt.add_done_callback(_close)
        raise psycopg.OperationalError("; ".join(reasons))


def _endpoint(host: dict[str, Any]) -> dict[str, Any]:
    return {name: host.get(name) for name in ("host", "hostaddr", "port")}


def _start(options: dict[str, Any]) -> Attempt:
    def run() -> None:
        try:
            attempt.set_result(psycopg.connect(**options))
        except BaseException as error:
            attempt.set_exception(error)

    attempt = Attempt()
    # A daemon, so that a silent host does not keep the program from exiting.
    threading.Thread(target=run, name="betimes-connect", daemon=True).start()
    return attempt


def _close(attempt: Attempt) -> None:
    if attempt.exception() is None:
        attempt.result().close()
