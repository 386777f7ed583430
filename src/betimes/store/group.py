"""Group commit: enqueues that arrive during one commit share the next, and its sync."""

import asyncio
import copy
import os
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

from betimes.errors import StoreError
from betimes.store.protocol import Store
from betimes.store.records import Accepted, NewJob

Request = Sequence[NewJob]
Answer = list[Accepted] | Exception


@dataclass(slots=True)
class _Ticket:
    requests: list[Request]
    answers: Sequence[Answer] | None = None


class GroupCommit:
    """Has no thread of its own: whichever caller finds no commit under way commits for all."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._reset()
        _groups.add(self)

    def _reset(self) -> None:
        self._turn = threading.Condition(threading.Lock())
        self._tickets: list[_Ticket] = []
        self._committing = False
        self._by_loop: dict[
            asyncio.AbstractEventLoop, list[tuple[Request, asyncio.Future[Answer]]]
        ] = {}
        self._flushes: set[asyncio.Task[None]] = set()

    def add(self, request: Request) -> list[Accepted]:
        return _unwrap(self._submit([request])[0])

    async def aadd(self, request: Request) -> list[Accepted]:
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            self._by_loop[loop] = []
            flush = loop.create_task(self._flush(loop))
            self._flushes.add(flush)
            flush.add_done_callback(self._flushes.discard)
        answer: asyncio.Future[Answer] = loop.create_future()
        self._by_loop[loop].append((request, answer))
        return _unwrap(await answer)

    async def _flush(self, loop: asyncio.AbstractEventLoop) -> None:
        """Carry one event loop's requests to a thread, as many at a time as have gathered."""
        try:
            while batch := self._by_loop[loop]:
                self._by_loop[loop] = []
                requests = [request for request, _ in batch]
                try:
                    answers = await loop.run_in_executor(None, self._submit, requests)
                except BaseException as error:
                    batch += self._by_loop[loop]
                    _resolve(batch, [_interrupted(error) for _ in batch])
                    raise
                _resolve(batch, answers)
        finally:
            del self._by_loop[loop]

    def _submit(self, requests: list[Request]) -> Sequence[Answer]:
        ticket = _Ticket(requests)
        with self._turn:
            self._tickets.append(ticket)
            while self._committing and ticket.answers is None:
                self._turn.wait()
            if ticket.answers is not None:
                return ticket.answers
            group, self._tickets = self._tickets, []
            self._committing = True
        everything = [request for member in group for request in member.requests]
        answers: Sequence[Answer] = ()
        try:
            answers = self.store.add(everything)
        except Exception as error:
            # Each caller raises its own copy, so that their tracebacks do not mix.
            answers = [error, *(copy.copy(error) for _ in everything[1:])]
        except BaseException as error:
            answers = [_interrupted(error) for _ in everything]
            raise
        finally:
            remaining = iter(answers)
            with self._turn:
                for member in group:
                    member.answers = [next(remaining) for _ in member.requests]
                self._committing = False
                self._turn.notify_all()
        assert ticket.answers is not None
        return ticket.answers


def _interrupted(cause: BaseException) -> StoreError:
    return StoreError(f"the commit was cut short by {cause!r}; the job may or may not be stored")


def _resolve(
    batch: list[tuple[Request, asyncio.Future[Answer]]], answers: Sequence[Answer]
) -> None:
    for (_, future), answer in zip(batch, answers, strict=True):
        if not future.done():
            future.set_result(answer)


def _unwrap(answer: Answer) -> list[Accepted]:
    if isinstance(answer, Exception):
        raise answer
    return answer


_groups: weakref.WeakSet[GroupCommit] = weakref.WeakSet()


def _forget_parents_requests() -> None:
    for group in _groups:
        group._reset()


os.register_at_fork(after_in_child=_forget_parents_requests)
