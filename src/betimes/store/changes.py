"""Changes that read before they write, done the same way on every store."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from betimes.errors import WrongState
from betimes.job import Ref
from betimes.store.controls import Control
from betimes.store.links import Link
from betimes.store.protocol import Edit, Store
from betimes.store.receipts import Once, Receipt
from betimes.store.records import Outcome, Record

T = TypeVar("T")

SEQUELS_AT_ONCE = 50


def change(store: Store, ref: Ref, control: Control, link: Link | None = None) -> Record | None:
    """Apply a control, and return the job as changed, or as it was if deleted."""
    with store.edit(link, lambda: _refuse_running(store, ref, control, link)) as edit:
        return _apply(edit, ref, control)


def change_once(store: Store, ref: Ref, control: Control, once: Once[Record | None]) -> Receipt:
    """As `change`, unless the request has a receipt already."""
    try:
        with store.edit(None, lambda: _refuse_running(store, ref, control, None)) as edit:
            return at_most_once(edit, once, lambda: _apply(edit, ref, control))
    except WrongState as refusal:
        # To record this answer would be to wait for the handler.
        return store.receipt(once.key) or once.receipt(refusal, store.clock.now())


def at_most_once(edit: Edit, once: Once[T], action: Callable[[], T]) -> Receipt:
    if (receipt := edit.receipt(once.key)) is None:
        edit.issue(receipt := once.attempt(action, edit.now))
    return receipt


def settle(store: Store, outcomes: Sequence[Outcome]) -> int:
    """As `Store.settle`, and add the sequel of each failure that stands."""
    followed = [(end, end.sequel) for end in outcomes if end.sequel is not None]
    if not followed:
        return store.settle(outcomes)
    stood = store.settle([end for end in outcomes if end.sequel is None])
    for start in range(0, len(followed), SEQUELS_AT_ONCE):
        with store.edit() as edit:
            for end, sequel in followed[start : start + SEQUELS_AT_ONCE]:
                if edit.settle([end]) and (record := edit.get(end.claim.id)):
                    edit.add([[sequel(record.job(edit.now))]])
                    stood += 1
    return stood


def update_setting(store: Store, name: str, update: Callable[[str | None], str]) -> str:
    """Replace a value by a function of it, and return the new one."""
    with store.edit() as edit:
        edit.put_setting(name, value := update(edit.setting(name)))
    return value


def _apply(edit: Edit, ref: Ref, control: Control) -> Record | None:
    if (record := edit.get(ref)) is None:
        return None
    if (changed := control(record, edit.now)) is None:
        edit.delete([record])
        return record
    edit.update([changed])
    return changed


def _refuse_running(store: Store, ref: Ref, control: Control, link: Link | None) -> None:
    """Every control refuses a running job, and needs no lock to do so."""
    record = store.get(ref)
    if link is not None and record is not None and record.state == "running":
        # The caller's transaction may have given the key to a newer job.
        record = store.get(ref, link)
    if record is not None and record.state == "running":
        control(record, store.clock.now())
