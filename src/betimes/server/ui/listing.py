"""The search of the jobs page. One filter chooses both its list and what "Retry all" changes."""

import re
from collections.abc import Mapping
from urllib.parse import urlencode

from msgspec.structs import replace

from betimes.model.errors import InvalidJob, shown
from betimes.model.job import STATES
from betimes.operations.filters import check_filter
from betimes.server.ui import actions
from betimes.store import Record
from betimes.store.bulk_update import Sweep
from betimes.store.filters import FullFilter
from betimes.store.rules import controls
from betimes.store.rules.routes import Kind, Route

RETRYING = "retrying"
CHOICES = (STATES[0], RETRYING, *STATES[1:])

_TYPED = ("key", "lane", "task")
_FIELDS = (*_TYPED, "state", "queue", "error")


def read(given: Mapping[str, str]) -> dict[str, str]:
    """The search in a query or a form. Spaces around what was typed do not count."""
    search = {name: given.get(name, "") for name in _FIELDS}
    if "exact" not in given:
        search |= {name: search[name].strip() for name in _TYPED}
    return {name: value for name, value in search.items() if value}


def fields(search: Mapping[str, str]) -> dict[str, str]:
    """What a link or a form must send for `read` to give this search."""
    has_spaces = any(value != value.strip() for name, value in search.items() if name in _TYPED)
    return {**search, "exact": "1"} if has_spaces else dict(search)


def query(search: Mapping[str, str]) -> str:
    return urlencode(fields(search))


def id_in(search: Mapping[str, str]) -> int | None:
    """The id that was typed in place of a key, if it can be one."""
    found = re.fullmatch(r"#?(\d{1,18})", search.get("key", ""), re.ASCII)
    return int(found[1]) if found else None


def filter_of(search: Mapping[str, str]) -> FullFilter:
    if (state := search.get("state")) not in (None, *CHOICES):
        raise InvalidJob(f"state must be one of {', '.join(CHOICES)}, not {shown(state)}")
    task, queue = search.get("task"), search.get("queue")
    for name in ("queue", "error"):
        if "\0" in search.get(name, ""):
            raise InvalidJob(f"{name} must not hold NUL: {shown(search[name])}")
    chosen: tuple[str, ...] | None = None if queue is None else (queue,)
    if queue is not None and Route.of(queue).kind is Kind.TASK:
        name = Route.of(queue).name
        # Naming the task narrows nothing, but the stores have an index of tasks.
        task, chosen = task or name, (queue, Kind.ISOLATED.queue(name))
    where = check_filter(
        key_prefix=search.get("key"),
        lane=search.get("lane"),
        task=task,
        state="scheduled" if state == RETRYING else state,
    )
    return replace(
        FullFilter.of(where),
        queues=chosen,
        is_retrying=state == RETRYING,
        error_prefix=search.get("error"),
    )


def can_retry(where: FullFilter) -> bool:
    return where.state == "failed" or where.is_retrying


def retry_all(where: FullFilter, erred_by: int) -> Sweep:
    """It leaves alone the jobs that have erred since `erred_by`, which the list did not have."""
    if where.state is None or not can_retry(where):
        raise InvalidJob(f"only jobs that are failed or {RETRYING} can be retried together")
    control = _hasten_retry if where.is_retrying else controls.retry
    return Sweep(replace(where, erred_by=erred_by), (where.state,), lambda _: control)


def _hasten_retry(record: Record, now: int) -> Record | None:
    return actions.run_now(record, now) if record.keeps_turn else record
