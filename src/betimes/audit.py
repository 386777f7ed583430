"""Whether the jobs that are waiting still fit an app's code."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import chain

from betimes.app import App
from betimes.errors import InvalidJob
from betimes.store import Record, queues
from betimes.store.sweeps import pages

EXAMPLES = 5
MOST_REASONS = 20
"""For each task. A reason can quote a payload, and so differ for every job."""


@dataclass
class Misfit:
    task: str
    reason: str
    count: int = 0
    ids: list[int] = field(default_factory=list)
    """The first few."""


def audit(app: App, ignored: Collection[str] = ()) -> tuple[int, list[Misfit]]:
    """How many unfinished jobs of Python tasks there are, and those that could not run."""
    store, checked = app.client.store, 0
    found: dict[str, dict[str, Misfit]] = {}
    for record in chain.from_iterable(pages(store)):
        is_python = record.queue.startswith((queues.TASK, queues.ALONE))
        if record.finished_at is not None or not is_python or record.task in ignored:
            continue
        checked += 1
        if (reason := _fault(app, record)) is not None:
            reasons = found.setdefault(record.task, {})
            if reason not in reasons and len(reasons) >= MOST_REASONS:
                reason = "other payloads that do not fit"
            misfit = reasons.setdefault(reason, Misfit(record.task, reason))
            misfit.count += 1
            misfit.ids = [record.id, *misfit.ids[: EXAMPLES - 1]]
    return checked, [misfit for task in sorted(found) for misfit in found[task].values()]


def _fault(app: App, record: Record) -> str | None:
    if (task := app.task_for(record.task)) is None:
        return f"no task has this name; if it was renamed, add aliases=[{record.task!r}]"
    try:
        task.arguments.check(record.payload)
    except InvalidJob as error:
        return str(error)
    return None
