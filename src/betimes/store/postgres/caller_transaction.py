"""Working through a connection that is not the engine's. It changes few settings there."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

from betimes.model.errors import StoreError
from betimes.store.caller_connection import (
    MANUAL_COMMIT,
    CallerConnection,
    not_in_transaction,
    wrong_database,
)
from betimes.store.postgres import schema
from betimes.store.postgres.connection import Rows
from betimes.store.postgres.database import Database
from betimes.store.postgres.jobs import HASH_JOINS
from betimes.store.postgres.sql import FORCE_SYNC, TAG, Call, Sql
from betimes.store.postgres.workers import SESSION_NAME

# A restored copy has the store's id too, so this names the running server and its database.
_IDENTITY = "current_database()::text, extract(epoch FROM pg_postmaster_start_time())::text"
_OWN_IDENTITY = Sql(f"SELECT {_IDENTITY}")()
_ENTER = Sql(f"SELECT {_IDENTITY}, set_config('betimes.is_open', 'on', true)")()

_IS_STANDBY = Sql("SELECT pg_is_in_recovery()")()

_FACTS = Sql("""
SELECT betimes.now(), coalesce(current_setting('betimes.is_open', true) = 'on', false),
    current_setting('transaction_isolation')
""")()

_GUARD = Sql("""
INSERT INTO betimes.guards DEFAULT VALUES
RETURNING ctid::text, set_config('betimes.is_guarded', 'on', true),
    set_config('application_name', $name::text, true)
""")

# Next the job's row is locked, which an eviction would wait for, so idling gets a time limit.
# The commit is synced: if a crash undid it, the job would stay running under a live worker.
_UNGUARD = Sql(f"""
DELETE FROM betimes.guards WHERE ctid = $row::tid
RETURNING set_config('betimes.is_guarded', 'off', true),
    set_config('idle_in_transaction_session_timeout', '3 s', true), {FORCE_SYNC}
""")

# At SERIALIZABLE, scanning a table conflicts with everyone who writes to it.
_NO_SCANS = Sql("SET LOCAL enable_seqscan = off")()

_PARAMETER = re.compile(r"\$(\d+)")


class CallerTransaction:
    """A caller's transaction, with `send` as the engine's own has. Every parameter needs a cast."""

    def __init__(self, database: Database, caller: CallerConnection) -> None:
        self._caller = caller
        if not caller.is_guarded:
            self._check(database)
        sent_at = database.time.monotonic()
        [[(reading, self.is_open, isolation)]] = self.send(_FACTS)
        self.is_serializable = isolation == "serializable"
        self.has_snapshot = self.is_serializable or isolation == "repeatable read"
        if caller.is_guarded and not self.is_open:
            raise RuntimeError(MANUAL_COMMIT)
        self.now = database.time.note(reading, sent_at, database.time.monotonic())

    def send(self, *calls: Call) -> list[Rows]:
        return [[] if call is HASH_JOINS else self._run(call) for call in calls]

    def _run(self, call: Call) -> Rows:
        text, order = _for_driver(call.text, self._caller.is_numbered)
        values = [None if each is None else each.decode() for each in call.values]
        if not self._caller.is_numbered:
            values = [values[position] for position in order]
        return self._caller.execute(text, tuple(values)).rows

    def _check(self, database: Database) -> None:
        if self._caller.dialect != "postgresql":
            raise wrong_database(f"a {self._caller.dialect} database", database.address.shown)
        [[(name, started, _)]] = self.send(_ENTER)
        if (name, started) != database.identity:
            if self._leads_to_store(database):
                database.identity = (name, started)
            else:
                [database.identity] = database.read(_OWN_IDENTITY)
        if (name, started) != database.identity:
            is_namesake = name == database.identity[0]
            there = f"the database {name}{' on another server' * is_namesake}"
            raise wrong_database(there, database.address.shown)

    def _leads_to_store(self, database: Database) -> bool:
        """Whether the caller connected to the store's own address, and finds the store up to date.

        This sends nothing on the engine's connections. They may share a pooler's pool with callers,
        and if callers held all of that pool, each side would wait for the other.
        """
        if self._caller.endpoint is None or not database.is_connected_to(self._caller.endpoint()):
            return False
        if self._run(_IS_STANDBY)[0][0]:
            return False
        with suppress(StoreError):
            found = schema.MIGRATIONS.version(lambda sql: self._run(Sql(sql)()), "")
            return found == schema.MIGRATIONS.latest
        return False


@contextmanager
def guard(database: Database, caller: CallerConnection, worker: int) -> Iterator[None]:
    if not (caller_tx := CallerTransaction(database, caller)).is_open:
        raise not_in_transaction()
    [[(row, *_)]] = caller_tx.send(_GUARD(name=f"{SESSION_NAME}{worker}"))
    yield
    if caller_tx.is_serializable:
        caller_tx.send(_NO_SCANS)
    if not caller_tx.send(_UNGUARD(row=row))[0]:
        raise RuntimeError(MANUAL_COMMIT)


@lru_cache(maxsize=256)
def _for_driver(statement: bytes, is_numbered: bool) -> tuple[str, list[int]]:
    # The tag goes, so that `END_STUCK_SESSIONS` never ends a caller's session.
    text = statement.decode().removeprefix(TAG)
    order = [int(number) - 1 for number in _PARAMETER.findall(text)]
    if is_numbered:
        return _PARAMETER.sub(r"\g<0>::text", text), order
    return _PARAMETER.sub("%s", text.replace("%", "%%")), order
