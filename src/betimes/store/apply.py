"""Changes that read before they write, done the same way on every store."""

from collections.abc import Callable
from typing import TypeVar

from betimes.model.errors import WrongState
from betimes.model.job import Ref
from betimes.store.caller_connection import CallerConnection
from betimes.store.idempotency import IdempotentCall, StoredResponse
from betimes.store.protocol import BaseStore, JobStore, Transaction
from betimes.store.records import Record
from betimes.store.rules.controls import Control

T = TypeVar("T")


def change(
    store: JobStore, ref: Ref, control: Control, caller: CallerConnection | None = None
) -> Record | None:
    """Apply a control, and return the job as changed, or as it was if deleted."""
    with store.transaction(caller, lambda: _refuse_running(store, ref, control, caller)) as tx:
        return _apply(tx, ref, control)


def change_once(
    store: JobStore, ref: Ref, control: Control, call: IdempotentCall[Record | None]
) -> StoredResponse:
    """As `change`, unless the request has a stored response already."""
    try:
        with store.transaction(None, lambda: _refuse_running(store, ref, control, None)) as tx:
            return at_most_once(tx, call, lambda: _apply(tx, ref, control))
    except WrongState as refusal:
        # Not stored: the running handler holds the write lock, and the caller must not wait for it.
        return store.stored_response(call.key) or call.response(refusal, store.clock.now())


def at_most_once(
    tx: Transaction, call: IdempotentCall[T], action: Callable[[], T]
) -> StoredResponse:
    if (response := tx.stored_response(call.key)) is None:
        tx.put_stored_response(response := call.attempt(action, tx.now))
    return response


def update_setting(store: BaseStore, name: str, update: Callable[[str | None], str]) -> str:
    """Replace a value by a function of it, and return the new one."""
    with store.transaction() as tx:
        tx.put_setting(name, value := update(tx.setting(name)))
    return value


def _apply(tx: Transaction, ref: Ref, control: Control) -> Record | None:
    if (record := tx.get(ref)) is None:
        return None
    if (changed := control(record, tx.now)) is None:
        tx.delete([record])
        return record
    tx.update([changed])
    return changed


def _refuse_running(
    store: JobStore, ref: Ref, control: Control, caller: CallerConnection | None
) -> None:
    """Raise if the job is running. Every control refuses that, so there is no need to wait."""
    record = store.get(ref)
    if caller is not None and record is not None and record.state == "running":
        # The caller's transaction may have given the key to a newer job.
        record = store.get(ref, caller)
    if record is not None and record.state == "running":
        control(record, store.clock.now())
