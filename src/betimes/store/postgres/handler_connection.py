"""The connections that transactional handlers are lent."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from betimes.store.caller_connection import rolled_back
from betimes.store.postgres.address import Address
from betimes.store.postgres.connection import is_ready
from betimes.store.postgres.sql import FORCE_SYNC
from betimes.store.protocol import Use

# A handler's statements have no deadline of the engine's, so the kernel must notice a lost server.
_KEEPALIVES = {"keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}

_SYNC = f"SELECT pg_current_xact_id()::text, {FORCE_SYNC}"


class HandlerConnection:
    def __init__(self, address: Address) -> None:
        # No prepared statements, because they do not work behind a pooler.
        self.driver = address.connect(_KEEPALIVES, prepare_threshold=None)

    @property
    def is_usable(self) -> bool:
        return not self.driver.closed and not self.driver.autocommit

    @property
    def is_in_transaction(self) -> bool:
        return self.driver.info.transaction_status != TransactionStatus.IDLE

    def has_been_dropped(self) -> bool:
        return is_ready(self.driver.fileno())

    def end(self, *, commits: bool) -> None:
        self.driver.row_factory = tuple_row
        self.driver.commit() if commits else self.driver.rollback()

    def close(self) -> None:
        self.driver.close()


@contextmanager
def used_for(use: Use, driver: psycopg.Connection[Any]) -> Iterator[None]:
    """Begin a transaction. For "synced", make sure at the end that there is one to commit."""
    if use == "read":
        driver.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
    if use != "synced":
        yield
        return
    [(transaction, _)] = driver.execute(_SYNC)
    yield
    # After an error that the block has caught, COMMIT would roll back and report success.
    if driver.info.transaction_status == TransactionStatus.INERROR:
        raise rolled_back()
    cursor = psycopg.Cursor(driver, row_factory=tuple_row)
    if cursor.execute("SELECT pg_xact_status(%s::xid8)", [transaction]).fetchone() == ("aborted",):
        raise rolled_back()
