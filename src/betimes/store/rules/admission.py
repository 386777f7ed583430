"""What a group of enqueues does, given the keys and the idempotency keys that it names."""

from collections.abc import Sequence

import msgspec

from betimes.model.errors import BetimesError, InvalidJob, KeyHeld, TooLarge
from betimes.store.idempotency import IdempotentCall, StoredResponse
from betimes.store.records import Accepted, NewJob, Record
from betimes.store.rules import controls

MAX_KEPT_BYTES = 64 << 20
"""With `if_exists="keep"`, a short request can name large jobs, and its answer has them all."""


class IdempotentAdd(msgspec.Struct, frozen=True):
    """Jobs to add only if the call has no stored response yet. Its answer is that response."""

    jobs: Sequence[NewJob]
    call: IdempotentCall[list[Accepted]]


Request = Sequence[NewJob] | IdempotentAdd
Answer = list[Accepted] | BetimesError | StoredResponse


def jobs_of(requests: Sequence[Request]) -> list[NewJob]:
    return [
        job for each in requests for job in (each.jobs if isinstance(each, IdempotentAdd) else each)
    ]


def keys_to_replace(jobs: Sequence[NewJob]) -> set[str]:
    return {job.key for job in jobs if job.key is not None and job.if_exists == "replace"}


class Lookups:
    """What a store must read before it can admit a group of requests."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self.jobs = jobs = jobs_of(requests)
        self.keys = {job.key for job in jobs if job.key is not None}
        self.keys_to_replace = keys_to_replace(jobs) if self.keys else set()
        self.idempotency_keys = {r.call.key for r in requests if isinstance(r, IdempotentAdd)}
        self.has_lanes = any(job.lane for job in jobs)


class Admission:
    """Works out, in memory, the rows that a group of requests adds and cancels.

    `known` has the job that each key refers to, `unfinished` the waiting and running jobs of the
    keys to replace, and `responses` those stored for the idempotency keys. The store must keep
    these from changing until it has written `added`, `replaced`, `replaced_running` and `issued`,
    in that order. `ids` has a rising id for each job. `shifted_at` is the instant of the last
    release that shifted jobs, and `skew` how far the store's clock is ahead of the callers'.
    """

    def __init__(
        self,
        known: dict[str, Record],
        unfinished: Sequence[Record],
        responses: dict[str, StoredResponse],
        ids: Sequence[int],
        now: int,
        shifted_at: int,
        skew: int = 0,
    ) -> None:
        self.added: list[Record] = []
        self.replaced: list[Record] = []
        self.replaced_running: list[int] = []
        """These cannot be cancelled yet. The store does that if they come back to wait."""
        self.issued: list[StoredResponse] = []
        self._known = known
        self._responses = responses
        self._ids = ids
        self._now = now
        self._skew = skew
        # A release that seems to be in the future was timed by a wrong clock, and is ignored.
        self._shifted_at = shifted_at if shifted_at <= now else 0
        self._claimed: dict[str | None, list[Record]] = {}
        """For each key, its unfinished jobs that have been claimed, and so no longer hold it."""
        for record in unfinished:
            if not record.holds_key:
                self._claimed.setdefault(record.key, []).append(record)

    def admit(self, request: Request) -> Answer:
        """Take all of a request or none of it. A refusal leaves the other requests as they are."""
        if not isinstance(request, IdempotentAdd):
            return self._admit(request)
        call = request.call
        if call.key not in self._responses:
            self.issued.append(call.response(self._admit(request.jobs), self._now))
            self._responses[call.key] = self.issued[-1]
        return self._responses[call.key]

    def _admit(self, request: Sequence[NewJob]) -> list[Accepted] | BetimesError:
        used = len(self.added)
        keys: dict[str, Record] = {}
        kept_bytes = 0
        replaced = []
        answers = []
        for job in request:
            other = None if job.key is None else keys.get(job.key) or self._known.get(job.key)
            if other is not None and (other.holds_key or job.if_exists == "once"):
                if job.if_exists == "error":
                    return self._refusal(other, is_own=job.key in keys)
                if job.if_exists != "replace":
                    answers.append(Accepted(other, False))
                    kept_bytes += len(other.payload)
                    if kept_bytes > MAX_KEPT_BYTES:
                        return TooLarge(
                            "the jobs that would be kept hold over 64 MiB; ask for fewer"
                        )
                    continue
                replaced.append(controls.cancel(other, self._now))
            skew = self._skew
            if job.lane is not None and job.is_delay:
                # A delay set before a release counts from the release, as the lane's others do.
                skew = max(skew, self._shifted_at - job.created_at)
            record = job.record(self._ids[used], skew)
            used += 1
            answers.append(Accepted(record, True))
            if job.key is not None:
                keys[job.key] = record
        self._known.update(keys)
        self.added += [answer.record for answer in answers if answer.created]
        for key in keys_to_replace(request) if self._claimed else ():
            for record in self._claimed.pop(key, ()):
                if record.state == "running":
                    self.replaced_running.append(record.id)
                else:
                    replaced.append(controls.cancel(record, self._now))
        if replaced:
            self.replaced += replaced
            latest = {record.id: record for record in replaced}
            answers = [Accepted(latest.get(a.record.id, a.record), a.created) for a in answers]
        return answers

    def _refusal(self, holder: Record, is_own: bool) -> BetimesError:
        if is_own:
            return InvalidJob(f"key {holder.key!r} is given to two of these jobs")
        return KeyHeld(
            f"key {holder.key!r} is held by job {holder.id}; reschedule or cancel that job, or "
            "set if_exists to keep or replace",
            holder.job(self._now),
        )
