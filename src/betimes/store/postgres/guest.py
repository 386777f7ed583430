"""The connections that transactional handlers are lent."""

import select
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from betimes.store.postgres.address import Address

# A handler's statements have no deadline of the engine's, so the kernel must notice a lost server.
_VIGILANCE = {"keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}


class Guest:
    def __init__(self, address: Address) -> None:
        # Nothing is prepared, which a pooler could not follow.
        options: dict[str, Any] = _VIGILANCE | address.options
        self.driver = psycopg.connect(**options, prepare_threshold=None)

    @property
    def is_sound(self) -> bool:
        return not self.driver.closed and not self.driver.autocommit

    @property
    def is_in_transaction(self) -> bool:
        return self.driver.info.transaction_status != TransactionStatus.IDLE

    def has_been_dropped(self) -> bool:
        poll = select.poll()
        poll.register(self.driver.fileno(), select.POLLIN)
        return bool(poll.poll(0))

    def end(self, *, commits: bool) -> None:
        self.driver.row_factory = tuple_row
        self.driver.commit() if commits else self.driver.rollback()

    def close(self) -> None:
        self.driver.close()
