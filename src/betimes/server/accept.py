"""The two routes that accept jobs.

Requests are read, stored and answered in batches. Besides sharing a sync, doing each step for many
requests in a row keeps its code in the processor's caches, which halves its cost.
"""

import asyncio
import codecs
import copy
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from betimes.batcher import AsyncBatcher
from betimes.client.client import Client
from betimes.model import payloads
from betimes.model.errors import Contended, InvalidJob, StoreBusy, TooLarge
from betimes.model.job import for_json
from betimes.operations import writes
from betimes.operations.requests import JobRequest, JobRouter
from betimes.server.idempotency import IdempotencyKey
from betimes.server.problems import Refusal
from betimes.server.query import only, parse_query
from betimes.server.replies import Reply
from betimes.store.records import Accepted, NewJob

MAX_JOBS = 100_000

# A request larger than this is read on a thread of its own, so that it holds up no batch.
_BATCHED_BYTES = 65_536
_ONE = msgspec.json.Decoder(JobRequest)
_MANY = msgspec.json.Decoder(list[msgspec.Raw])
_LONG_FIELDS = frozenset({"task", "url", "payload", "if_exists", "priority", "attempts"})

_Read = Callable[[bytes, int], list[NewJob]]
_Render = Callable[[list[Accepted], int], Reply]
_Call = tuple[_Read, _Render, bytes, int, IdempotencyKey | None]


class Acceptor:
    def __init__(self, client: Client, router: JobRouter) -> None:
        self._client = client
        self._router = router
        self._batcher: AsyncBatcher[_Call, Reply] = AsyncBatcher(self._accept)

    def short_form(
        self, query: bytes, body: bytes, headers: dict[bytes, bytes], key: IdempotencyKey | None
    ) -> Awaitable[Reply]:
        if b"prefetch" in headers.get(b"sec-purpose", b""):
            raise Refusal(403, "forbidden", "a browser's prefetch must not add a job")
        if body:
            _check_form(body, headers)
            query += b"&" + body
        return self._submit(self._read_short, _render_short, query, key)

    def json(self, body: bytes, key: IdempotencyKey | None) -> Awaitable[Reply]:
        body = body.removeprefix(codecs.BOM_UTF8)
        if body.lstrip().startswith(b"["):
            return self._submit(self._read_array, _render_array, body, key)
        return self._submit(self._read_one, _render_one, body, key)

    def _submit(
        self, read: _Read, render: _Render, data: bytes, key: IdempotencyKey | None
    ) -> Awaitable[Reply]:
        return self._reply_to((read, render, data, self._client.stamp(), key))

    async def _reply_to(self, call: _Call) -> Reply:
        if len(call[2]) <= _BATCHED_BYTES:
            with suppress(Contended):
                return await self._batcher.submit(call)
        [reply] = await asyncio.to_thread(self._accept, [call], alone=True)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _accept(self, calls: list[_Call], *, alone: bool = False) -> list[Reply | Exception]:
        additions: list[writes.Addition | Exception] = []
        for read, render, data, arrived_at, key in calls:
            try:
                additions.append(
                    (read(data, arrived_at), None if key is None else key.call(render))
                )
            except StoreBusy as error:
                # Fail the whole batch: each further try of the store would make all wait again.
                return [copy.copy(error) for _ in calls]
            except Exception as error:
                additions.append(error)
        valid = [each for each in additions if not isinstance(each, Exception)]
        stored = iter(writes.add_each(self._client, valid, alone=alone) if valid else ())
        now = self._client.now()
        replies: list[Reply | Exception] = []
        for (_, render, _, _, key), addition in zip(calls, additions, strict=True):
            answer = addition if isinstance(addition, Exception) else next(stored)
            if isinstance(answer, list):
                replies.append(render(answer, now))
            elif isinstance(answer, Exception):
                replies.append(answer)
            else:
                assert key is not None
                replies.append(key.reply(answer))
        return replies

    def _read_short(self, query: bytes, now: int) -> list[NewJob]:
        values = parse_query(query)
        request = JobRequest(
            task=only(values, "operate"),
            delay=only(values, "delay"),
            at=only(values, "at"),
            key=only(values, "key"),
            lane=only(values, "lane"),
        )
        if not _LONG_FIELDS.isdisjoint(values):
            raise InvalidJob(
                f"{min(_LONG_FIELDS.intersection(values))} is a job field that the short form "
                "does not take; send JSON to POST /v1/jobs instead"
            )
        if request.task is None:
            raise InvalidJob("operate is missing: it names the task, as in ?delay=10&operate=build")
        if request.delay is None and request.at is None:
            raise InvalidJob("delay is missing: give delay (0 for now) or at")
        _, arguments = self._router.tasks.get(request.task, (None, None))
        if arguments is not None:
            timing = "at" if request.delay is None else "delay"
            for name in (timing, "key", "lane"):
                if getattr(request, name) is not None and arguments.takes(name):
                    raise InvalidJob(
                        f"{name} could mean the job's or the argument of {request.task}; "
                        "send JSON to POST /v1/jobs instead"
                    )
        job = self._router.new_job(request, now, values)
        if values and self._router.lacks_code_for(job):
            raise InvalidJob(
                f"this node lacks the code of task {job.task}, so it cannot give the parameters "
                "their types; send JSON to POST /v1/jobs instead"
            )
        return [job]

    def _read_one(self, body: bytes, now: int) -> list[NewJob]:
        return [self._router.new_job(payloads.decode("the body", body, _ONE), now)]

    def _read_array(self, body: bytes, now: int) -> list[NewJob]:
        items = payloads.decode("the body", body, _MANY)
        if len(items) > MAX_JOBS:
            raise TooLarge(f"the array has {len(items):,} jobs; the limit is {MAX_JOBS:,}")
        jobs: list[NewJob] = []
        try:
            for item in items:
                jobs.append(self._router.new_job(payloads.decode("the job", item, _ONE), now))
        except InvalidJob as error:
            raise type(error)(f"at index {len(jobs)}: {error}") from None
        return jobs


def _render_short(accepted: list[Accepted], now: int) -> Reply:
    return Reply(for_json(accepted[0].record.job(now)))


def _render_one(accepted: list[Accepted], now: int) -> Reply:
    return Reply(for_json(accepted[0].record.job(now)), 201 if accepted[0].created else 200)


def _render_array(accepted: list[Accepted], now: int) -> Reply:
    status = 201 if any(each.created for each in accepted) else 200
    return Reply([for_json(each.record.job(now)) for each in accepted], status)


def _check_form(body: bytes, headers: dict[bytes, bytes]) -> None:
    media_type = headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
    # `curl -d` labels JSON as a form too.
    if media_type != b"application/x-www-form-urlencoded" or body.lstrip()[:1] in (b"{", b"["):
        detail = "the short form's body must be a URL-encoded form; send JSON to POST /v1/jobs"
        raise Refusal(415, "unsupported_media_type", detail)
