"""Group commit: enqueues that arrive during one commit share the next, and its sync."""

import asyncio
import copy
import os
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from betimes.batcher import AsyncBatcher
from betimes.model.errors import Contended, StoreError
from betimes.store.caller_connection import CallerConnection
from betimes.store.protocol import Store
from betimes.store.records import Accepted, NewJob
from betimes.store.rules.admission import Answer, Request


@dataclass(slots=True)
class _Caller:
    requests: Sequence[Request]
    answers: Sequence[Answer | Exception] | None = None


class GroupCommit:
    """Has no thread of its own: whichever caller finds no commit under way commits for all."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._reset()
        _groups.add(self)

    def _reset(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._waiting: list[_Caller] = []
        self._committing = False
        self._batcher: AsyncBatcher[Request, Answer] = AsyncBatcher(self.add_each)

    def add(self, jobs: Sequence[NewJob]) -> list[Accepted]:
        (answer,) = self.add_each([jobs])
        return self.add_unbatched(jobs) if isinstance(answer, Contended) else _accepted(answer)

    def add_unbatched(
        self, jobs: Sequence[NewJob], caller: CallerConnection | None = None
    ) -> list[Accepted]:
        return _accepted(self.add_each_unbatched([jobs], caller)[0])

    def add_each_unbatched(
        self, requests: Sequence[Request], caller: CallerConnection | None = None
    ) -> list[Answer]:
        """In its own transaction, so that its wait for a locked key holds up no other caller."""
        with self.store.transaction(caller) as tx:
            return tx.add(requests)

    async def aadd(self, jobs: Sequence[NewJob]) -> list[Accepted]:
        try:
            return _accepted(await self._batcher.submit(jobs))
        except Contended:
            return await asyncio.to_thread(self.add_unbatched, jobs)

    def add_each(self, requests: Sequence[Request]) -> Sequence[Answer | Exception]:
        """Store each request whole, or give its error in its place."""
        own = _Caller(requests)
        with self._changed:
            self._waiting.append(own)
            while self._committing and own.answers is None:
                self._changed.wait()
            if own.answers is not None:
                return own.answers
            group, self._waiting = self._waiting, []
            self._committing = True
        everything = [request for member in group for request in member.requests]
        answers: Sequence[Answer | Exception] = ()
        try:
            answers = self.store.add(everything)
        except Exception as error:
            # Each caller raises its own copy, so that their tracebacks do not mix.
            answers = [error, *(copy.copy(error) for _ in everything[1:])]
        except BaseException as error:
            doubt = f"the commit was cut short by {error!r}; the job may or may not be stored"
            answers = [StoreError(doubt) for _ in everything]
            raise
        finally:
            with self._changed:
                start = 0
                for member in group:
                    member.answers = answers[start : start + len(member.requests)]
                    start += len(member.requests)
                self._committing = False
                self._changed.notify_all()
        assert own.answers is not None
        return own.answers


def _accepted(answer: Answer | Exception) -> list[Accepted]:
    if isinstance(answer, Exception):
        raise answer
    return cast("list[Accepted]", answer)


_groups: weakref.WeakSet[GroupCommit] = weakref.WeakSet()


def _reset_after_fork() -> None:
    for group in _groups:
        group._reset()


os.register_at_fork(after_in_child=_reset_after_fork)
