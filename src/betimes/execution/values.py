"""A handler's arguments from a job, and the job's result from what the handler returned."""

import inspect
import logging
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from types import AsyncGeneratorType, CodeType, GeneratorType
from typing import Any

from betimes.client.attempt import Attempt, current_attempt
from betimes.model import payloads
from betimes.model.errors import InvalidJob
from betimes.model.retries import Fail
from betimes.store import Claim
from betimes.tasks.task import BaseTask

log = logging.getLogger("betimes")


def arguments_of(task: BaseTask[...], claim: Claim) -> Any:
    try:
        return task.arguments.rebuild(claim.payload)
    except InvalidJob as error:
        raise Fail(f"the job does not fit its handler: {error}") from None


def result_of(attempt: Attempt, value: object) -> str | None:
    """The value as JSON. Raises TypeError if the handler's body cannot have run."""
    if attempt.has_dropped_handler:
        raise TypeError("the handler never ran, because its decorator does not await it")
    if value is None:
        return None
    if isinstance(value, AsyncGeneratorType) or (
        isinstance(value, GeneratorType) and value.gi_code.co_name != "<genexpr>"
    ):
        raise TypeError(f"{value.__name__} is a generator, so calling it ran nothing")
    return None if attempt.is_batch else encode_result(attempt.claims[0], value)


def encode_result(claim: Claim, value: object) -> str | None:
    try:
        return payloads.encode_checked("its result", value)
    except InvalidJob as error:
        log.warning("job %d %s: %s; it is stored as null", claim.id, claim.task, error)
        return None


_wrapped_coroutines: defaultdict[CodeType, set[str]] = defaultdict(set)
"""The names of the tasks whose handlers wrap each."""
_warn_unawaited = vars(warnings)["_warn_unawaited_coroutine"]


def watch_for_dropped_calls(names: Sequence[str], handler: Callable[..., object]) -> None:
    """Have an attempt notice if a decorator calls this async handler and drops the coroutine."""
    while (inner := getattr(handler, "__wrapped__", None)) is not None:
        if inspect.isfunction(handler := inner) and inspect.iscoroutinefunction(inner):
            _wrapped_coroutines[inner.__code__].update(names)
            # The interpreter calls this by name, whatever the warning filters are.
            vars(warnings)["_warn_unawaited_coroutine"] = _note_unawaited


def _note_unawaited(coroutine: Any) -> None:
    attempt = current_attempt.get()
    if attempt and attempt.claims[0].task in _wrapped_coroutines.get(coroutine.cr_code, ()):
        attempt.has_dropped_handler = True
    _warn_unawaited(coroutine)
