"""One connection: several statements in one round trip, under a deadline.

psycopg's cursors wait for ever on a silent server, so this drives its libpq wrapper.
"""

import select
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import ExecStatus, Format, TransactionStatus

from betimes.store.caller_connection import Endpoint
from betimes.store.postgres.address import Address
from betimes.store.postgres.sql import Call, Sql

Rows = list[tuple[Any, ...]]

PLAN_LIFE_SECONDS = 1.0
"""A plan suits the size that its table had, and a queue can grow a thousandfold in seconds."""

_BACKEND = Sql("SELECT pg_backend_pid()")()
_DISCARD_PLANS = Sql("DISCARD PLANS")()


class Connection:
    """Raises `psycopg.Error` or `TimeoutError`. After either, it is fit only to be closed."""

    def __init__(self, address: Address) -> None:
        self._driver = address.connect(autocommit=True)
        self._pq = self._driver.pgconn
        self._pq.enter_pipeline_mode()
        self._loader = Transformer()
        self.socket = self._pq.socket
        self.is_usable = True
        self._is_pooled: bool | None = None
        self._prepared: set[bytes] = set()
        self._planned_at = time.monotonic()

    def is_pooled(self, deadline: float) -> bool:
        """A pooler shows itself by announcing a process id that is not the server session's."""
        if self._is_pooled is None:
            [[(backend,)]] = self.exchange([_BACKEND], deadline)
            self._is_pooled = backend != self._pq.backend_pid
        return self._is_pooled

    def is_connected_to(self, endpoint: Endpoint) -> bool:
        """It asks the server nothing, so it never waits for a pooler."""
        (host, *rest), info = endpoint, self._driver.info
        if rest != [info.port, info.dbname]:
            return False
        with suppress(OSError, UnicodeError):
            return host == info.host or any(
                found[-1][0] == info.hostaddr for found in socket.getaddrinfo(host, None)
            )
        return False

    def expire_plans(self) -> list[Call]:
        """What to send so that no kept plan is older than `PLAN_LIFE_SECONDS`."""
        if (now := time.monotonic()) - self._planned_at < PLAN_LIFE_SECONDS:
            return []
        self._planned_at = now
        return [_DISCARD_PLANS]

    @property
    def is_in_transaction(self) -> bool:
        return self._pq.transaction_status != TransactionStatus.IDLE

    def has_been_dropped(self) -> bool:
        """Whether an idle connection has heard from the server, as only a closed one does."""
        return is_ready(self.socket)

    def exchange(
        self, calls: Sequence[Call], deadline: float, *, prepares: bool = False
    ) -> list[Rows]:
        pq = self._pq
        self.is_usable = False
        are_wanted = []
        for text, values, name in calls:
            if not prepares:
                pq.send_query_params(text, values, result_format=Format.BINARY)
            else:
                if name not in self._prepared:
                    self._prepared.add(name)
                    pq.send_prepare(name, text)
                    are_wanted.append(False)
                pq.send_query_prepared(name, values, result_format=Format.BINARY)
            are_wanted.append(True)
        pq.pipeline_sync()
        while pq.flush():
            self._read(select.POLLIN | select.POLLOUT, deadline)
        results = []
        while True:
            while pq.is_busy():
                self._read(select.POLLIN, deadline)
            if (result := pq.get_result()) is None:
                continue
            if result.status == ExecStatus.PIPELINE_SYNC:
                break
            if result.status == ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
            results.append(result)
        self.is_usable = True
        return [self._rows(result) for result in compress(results, are_wanted)]

    def notifications(self) -> int:
        """Take the notifications that have arrived, and count them."""
        self._pq.consume_input()
        return sum(1 for _ in iter(self._pq.notifies, None))

    def close(self) -> None:
        self._driver.close()

    def _rows(self, result: psycopg.pq.abc.PGresult) -> Rows:
        if not result.ntuples:
            return []
        self._loader.set_pgresult(result)
        return self._loader.load_rows(0, result.ntuples, tuple)

    def _read(self, events: int, deadline: float) -> None:
        if not is_ready(self.socket, events, max(deadline - time.monotonic(), 0)):
            raise TimeoutError
        self._pq.consume_input()


def is_ready(fd: int, events: int = select.POLLIN, seconds: float = 0) -> bool:
    poll = select.poll()
    poll.register(fd, events)
    return bool(poll.poll(seconds * 1000))
