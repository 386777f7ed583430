"""Whether the jobs that are waiting still fit an app's code."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import chain

from betimes.client.client import Client
from betimes.model.errors import InvalidJob
from betimes.store import Record
from betimes.store.bulk_update import pages
from betimes.store.rules.routes import Route
from betimes.tasks.task import BaseTask

MAX_EXAMPLES = 5
MAX_REASONS = 20
"""For each task. A reason can quote a payload, and so differ for every job."""


@dataclass
class Mismatch:
    task: str
    reason: str
    count: int = 0
    ids: list[int] = field(default_factory=list)
    """The first few."""


def check_jobs(
    client: Client, tasks: Iterable[BaseTask[...]], ignored: Collection[str] = ()
) -> tuple[int, list[Mismatch]]:
    """How many unfinished jobs of Python tasks there are, and those that could not run."""
    checked, by_name = 0, {name: task for task in tasks for name in task.names}
    found: dict[str, dict[str, Mismatch]] = {}
    for record in chain.from_iterable(pages(client.store)):
        is_python = Route.of(record.queue).is_task
        if record.finished_at is not None or not is_python or record.task in ignored:
            continue
        checked += 1
        if (reason := _fault(by_name.get(record.task), record)) is not None:
            reasons = found.setdefault(record.task, {})
            if reason not in reasons and len(reasons) >= MAX_REASONS:
                reason = "other payloads that do not fit"
            mismatch = reasons.setdefault(reason, Mismatch(record.task, reason))
            mismatch.count += 1
            mismatch.ids = [record.id, *mismatch.ids[: MAX_EXAMPLES - 1]]
    return checked, [mismatch for task in sorted(found) for mismatch in found[task].values()]


def _fault(task: BaseTask[...] | None, record: Record) -> str | None:
    if task is None:
        return f"no task has this name; if it was renamed, add aliases=[{record.task!r}]"
    try:
        task.arguments.check(record.payload)
    except InvalidJob as error:
        return str(error)
    return None
