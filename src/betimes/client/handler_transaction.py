"""A transactional handler's transaction, which commits with its job's completion."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from betimes.client import connections
from betimes.client.connections import Connection
from betimes.model.clock import SECOND
from betimes.model.errors import StoreBusy
from betimes.pipeline.signals import Verdict
from betimes.store import CallerConnection, Claim, Outcome, Store, completion
from betimes.store.transient_errors import Trouble, trouble_in

Opener = Callable[[], AbstractContextManager[Any]]
OutcomeOf = Callable[[Claim, int, int, str | None], Outcome]
"""From a claim, its start, its end and its result."""


class HandlerTransaction:
    """For one attempt at one job, or at one batch. With no `opener` it uses the store's own."""

    def __init__(self, store: Store, opener: Opener | None, claims: Sequence[Claim]) -> None:
        self.store = store
        self.caller: CallerConnection | None = None
        """Set once the transaction is open."""
        self.is_over = False
        self._opener = opener
        self._claims = claims
        self._connection: Connection = None
        self._write_permit = ExitStack()
        self._may_write = False
        self._excused: set[Trouble] = {"conflict", "outage"}
        self._transaction = ExitStack()
        self._guard = ExitStack()

    def run(self, handler: Callable[[], str | None], outcome_of: OutcomeOf) -> None:
        """Call a handler that gives its result as JSON. If this returns, the jobs are done.

        It raises `StoreBusy` if the database ended the transaction, through no fault of the job's.
        """
        try:
            self._run(handler, outcome_of)
        except Exception as error:
            if isinstance(error, Verdict | StoreBusy) or (found := trouble_in(error)) is None:
                raise
            trouble, cause = found
            if trouble not in self._excused:
                raise
            reason = " ".join(str(cause).split())
            raise StoreBusy(f"the database ended the job's transaction: {reason}") from error

    def _run(self, handler: Callable[[], str | None], outcome_of: OutcomeOf) -> None:
        error = None
        with self._write_permit, self._transaction:
            try:
                self._attempt(handler, outcome_of)
            except BaseException as failure:
                error = failure
                raise
            finally:
                self.is_over = True
        # The user's context manager may have swallowed an error, or not have committed.
        if error is not None:
            raise error
        if self._opener is not None and self._is_unrecorded():
            raise RuntimeError(
                "the transaction did not commit; transactional needs a context manager that "
                "commits as it exits, such as Session.begin gives"
            )

    def connection(self) -> Connection:
        self.open()
        return self._connection

    def open(self) -> CallerConnection:
        if self.is_over:
            raise RuntimeError("the handler has returned, so its transaction has ended")
        if self.caller is None:
            if self._connection is None:
                self._wait_to_write()
                self._enter(self.store.connect("write"))
            caller = connections.caller_connection_of(self._connection)
            # If the handler has already written, it holds SQLite's lock. To queue now would be to
            # wait for a writer that is waiting for this one.
            if not getattr(caller.driver, "in_transaction", False):
                self._wait_to_write()
            self._guard.enter_context(self.store.guard(caller, self._claims[0].worker))
            caller.is_guarded, self.caller = True, caller
        return self.caller

    def _attempt(self, handler: Callable[[], str | None], outcome_of: OutcomeOf) -> None:
        began = time.monotonic()
        with self._guard:
            # An ORM can be used without asking for the connection. Most begin lazily themselves.
            if self._opener is not None:
                if is_eager := connections.is_django_atomic(manager := self._opener()):
                    self._wait_to_write()
                self._enter(manager)
                if is_eager:
                    self.open()
            try:
                result = handler()
            except Exception as error:
                # The handler may use other databases too, whose outages are ordinary errors.
                if not isinstance(error, StoreBusy) and trouble_in(error) and self._is_usable():
                    self._excused.remove("outage")
                raise
            caller = self.open()
        self._excused.add("idle")
        # Only now, when the guard has found the transaction to be the one that the handler used.
        now = self.store.clock.now()
        started_at = now - round((time.monotonic() - began) * SECOND)
        outcomes = [
            outcome_of(claim, max(started_at, claim.ready_at), now, result)
            for claim in self._claims
        ]
        if completion.complete(self.store, outcomes, caller) < len(outcomes):
            raise RuntimeError("the job has gone to another worker, so nothing is kept")

    def _is_usable(self) -> bool:
        try:
            self.store.now(self.open())
        except Exception:
            return False
        return True

    def _wait_to_write(self) -> None:
        if not self._may_write:
            self._write_permit.enter_context(self.store.wait_to_write())
            self._may_write = True

    def _enter(self, manager: AbstractContextManager[Any]) -> None:
        value = self._transaction.enter_context(manager)
        self._connection = connections.of_transaction(manager, value)
        if self._connection is None:
            raise TypeError("transactional's context manager must give its session or connection")

    def _is_unrecorded(self) -> bool:
        record = self.store.get(self._claims[0].id)
        return record is not None and record.state == "running"
