"""The two routes that accept jobs. They are the hot ones, so they bypass the router."""

import asyncio
from urllib.parse import unquote_to_bytes

import msgspec

from betimes import payloads
from betimes.client import Client
from betimes.errors import InvalidJob, TooLarge, shown
from betimes.intake import Intake, JobRequest, text_payload
from betimes.server.problems import Refusal
from betimes.server.replies import Reply
from betimes.store import Accepted, NewJob

MAX_JOBS = 100_000

# Reading more than this on the event loop would hold up other callers.
_INLINE_BYTES = 65_536
_MAX_PARAMETERS = 10_000
_ONE = msgspec.json.Decoder(JobRequest)
_MANY = msgspec.json.Decoder(list[msgspec.Raw])
_SHORT_FIELDS = ("operate", "delay", "at", "key", "lane")
_LONG_FIELDS = frozenset(JobRequest.__struct_fields__) - set(_SHORT_FIELDS)


class Acceptor:
    def __init__(self, client: Client, intake: Intake) -> None:
        self._client = client
        self._intake = intake

    async def short_form(self, query: bytes, body: bytes, headers: dict[bytes, bytes]) -> Reply:
        if b"prefetch" in headers.get(b"sec-purpose", b""):
            raise Refusal(403, "forbidden", "a browser's prefetch must not add a job")
        if body:
            _check_form(body, headers)
        values = text_payload(parse_query(query + b"&" + body))
        operate, delay, at, key, lane = (only(values, name) for name in _SHORT_FIELDS)
        if refused := _LONG_FIELDS.intersection(values):
            raise InvalidJob(
                f"{min(refused)} is a job field that the short form does not take; "
                "send JSON to POST /v1/jobs instead"
            )
        if operate is None:
            raise InvalidJob(
                "operate is missing: it names the task, as in /?delay=10&operate=build"
            )
        if delay is None and at is None:
            raise InvalidJob("delay is missing: give delay (0 for now) or at")
        request = JobRequest(task=operate, delay=delay, at=at, key=key, lane=lane)
        (accepted,) = await self._client.commits.aadd([self._intake.new_job(request, values)])
        return Reply(accepted.record.job(self._client.now()).as_json())

    async def json(self, body: bytes) -> Reply:
        is_array = body.lstrip().startswith(b"[")
        read = self._read_array if is_array else self._read_one
        is_small = len(body) <= _INLINE_BYTES
        jobs = read(body) if is_small else await asyncio.to_thread(read, body)
        accepted = await self._client.commits.aadd(jobs)
        if is_small:
            return self._reply(accepted, is_array)
        return await asyncio.to_thread(self._reply, accepted, is_array)

    def _read_one(self, body: bytes) -> list[NewJob]:
        return [self._intake.new_job(payloads.decode("the body", body, _ONE))]

    def _read_array(self, body: bytes) -> list[NewJob]:
        items = payloads.decode("the body", body, _MANY)
        if len(items) > MAX_JOBS:
            raise TooLarge(f"the array has {len(items):,} jobs; the limit is {MAX_JOBS:,}")
        jobs: list[NewJob] = []
        try:
            for item in items:
                jobs.append(self._intake.new_job(payloads.decode("the job", item, _ONE)))
        except InvalidJob as error:
            raise type(error)(f"at index {len(jobs)}: {error}") from None
        return jobs

    def _reply(self, accepted: list[Accepted], is_array: bool) -> Reply:
        now = self._client.now()
        jobs = [each.record.job(now).as_json() for each in accepted]
        status = 201 if any(each.created for each in accepted) else 200
        return Reply(jobs if is_array else jobs[0], status)


def parse_query(query: bytes) -> list[tuple[str, str]]:
    """Like `parse_qsl`, but several times faster, and it names a value that is not UTF-8."""
    if len(query) > 3 * payloads.MAX_BYTES or query.count(b"&") > _MAX_PARAMETERS:
        raise TooLarge("the payload is over the limit of 1 MiB or 10,000 parameters")
    if b"%" not in query and query.isascii():
        parts = (
            pair.partition("=") for pair in query.decode().replace("+", " ").split("&") if pair
        )
        return [(name, value) for name, _, value in parts]
    pairs = []
    for pair in filter(None, query.replace(b"+", b" ").split(b"&")):
        name, _, value = map(unquote_to_bytes, pair.partition(b"="))
        try:
            pairs.append((name.decode(), value.decode()))
        except UnicodeDecodeError:
            raise InvalidJob(f"{shown(name.decode(errors='replace'))} is not UTF-8 text") from None
    return pairs


def only(values: dict[str, str | list[str]], name: str) -> str | None:
    """Take out a parameter that may be given once."""
    value = values.pop(name, None)
    if isinstance(value, list):
        raise InvalidJob(f"{name} is given {len(value)} times")
    return value


def _check_form(body: bytes, headers: dict[bytes, bytes]) -> None:
    media_type = headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
    # `curl -d` labels JSON as a form too.
    if media_type != b"application/x-www-form-urlencoded" or body.lstrip()[:1] in (b"{", b"["):
        detail = "the short form's body must be a URL-encoded form; send JSON to POST /v1/jobs"
        raise Refusal(415, "unsupported_media_type", detail)
