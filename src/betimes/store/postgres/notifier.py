"""Waking workers with NOTIFY. It is only a short cut: without it, they find jobs by polling.

NOTIFY holds a server-wide lock until its commit ends. So it is sent after the change, in a
transaction with nothing to sync, and at most once in `MIN_GAP_SECONDS`. A listener wakes its worker
again when that time is up, to find the jobs for which none was sent.
"""

import logging
import select
import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

import psycopg

from betimes.store.postgres.address import Address
from betimes.store.postgres.connection import Connection
from betimes.store.postgres.database import TIMEOUT_SECONDS, Database
from betimes.store.postgres.sql import Sql

log = logging.getLogger("betimes")

MIN_GAP_SECONDS = 0.005
CHECK_INTERVAL_SECONDS = 5.0
POOLED_POLL_SECONDS = 0.05

_NOTIFY = Sql("SELECT set_config('synchronous_commit', 'off', true), pg_notify('betimes', '')")()
AT_COMMIT = Sql("SELECT pg_notify('betimes', '')::text")()
"""For a caller's transaction, since only the server knows when that commits."""
_LISTEN = Sql("LISTEN betimes")()


class Notifier:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._notified_at = float("-inf")

    def notify(self) -> None:
        if (now := time.monotonic()) - self._notified_at >= MIN_GAP_SECONDS:
            self._notified_at = now
            self._database.hint(_NOTIFY)


class Listener:
    def __init__(self, address: Address, wake: Callable[[], None]) -> None:
        self._address = address
        self._wake = wake
        self._stopped = threading.Event()
        self._stop_reader, self._stop_writer = socket.socketpair()
        threading.Thread(target=self._run, name="betimes-listener", daemon=True).start()

    def stop(self) -> None:
        """Does not wait for the thread, which a silent server can hold until its time-out."""
        self._stopped.set()
        with self._stop_writer, suppress(OSError):
            self._stop_writer.send(b".")

    def _run(self) -> None:
        with self._stop_reader:
            while not self._stopped.is_set():
                # The heartbeat reports an outage, so this need not.
                with suppress(psycopg.Error, TimeoutError):
                    self._listen()
                    break
                self._stopped.wait(0.5)
            while not self._stopped.wait(POOLED_POLL_SECONDS):
                self._wake()

    def _listen(self) -> None:
        """Return when stopped, or at once if this connection could never hear anything."""
        with closing(Connection(self._address)) as connection:
            if connection.is_pooled(time.monotonic() + TIMEOUT_SECONDS):
                log.info("the store is behind a pooler, so this worker finds new jobs by polling")
                return
            poll = select.poll()
            poll.register(connection.socket, select.POLLIN)
            poll.register(self._stop_reader, select.POLLIN)
            while not self._stopped.is_set():
                # Repeating LISTEN detects a connection that has gone silent.
                connection.exchange([_LISTEN], time.monotonic() + TIMEOUT_SECONDS)
                was_notified = True
                while was_notified or poll.poll(CHECK_INTERVAL_SECONDS * 1000):
                    if self._stopped.is_set():
                        return
                    self._wake()
                    if was_notified := bool(connection.notifications()):
                        self._stopped.wait(MIN_GAP_SECONDS)
