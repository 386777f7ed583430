"""What a group of enqueues does to the keys that it names."""

from collections.abc import Sequence

from betimes.errors import BetimesError, InvalidJob, KeyHeld, TooLarge
from betimes.store import controls
from betimes.store.records import Accepted, NewJob, Record

MAX_KEPT_BYTES = 64 << 20
"""A short request can name large jobs, and its answer repeats them all."""


class Admission:
    """Works out, in memory, the rows that a group of requests adds and cancels.

    `known` maps each key in the group to the job that it refers to. The store must keep those
    keys from changing until it has written `added` and then `replaced`.
    """

    def __init__(self, known: dict[str, Record], first_id: int, now: int) -> None:
        self.added: list[Record] = []
        self.replaced: list[Record] = []
        self._known = known
        self._first_id = first_id
        self._now = now

    def admit(self, request: Sequence[NewJob]) -> list[Accepted] | BetimesError:
        """Take all of a request or none of it. A refusal leaves the other requests as they are."""
        first_id = next_id = self._first_id + len(self.added)
        keys: dict[str, Record] = {}
        kept_bytes = 0
        replaced = []
        answers = []
        for job in request:
            other = None if job.key is None else keys.get(job.key) or self._known.get(job.key)
            if other is not None and (other.holds_key or job.if_exists == "once"):
                if job.if_exists == "error":
                    return self._refusal(other, is_own=other.id >= first_id)
                if job.if_exists != "replace":
                    answers.append(Accepted(other, False))
                    kept_bytes += len(other.payload)
                    if kept_bytes > MAX_KEPT_BYTES:
                        return TooLarge(
                            "the jobs that would be kept hold over 64 MiB; ask for fewer"
                        )
                    continue
                replaced.append(controls.cancel(other, self._now))
            record = job.record(next_id)
            next_id += 1
            answers.append(Accepted(record, True))
            if job.key is not None:
                keys[job.key] = record
        self._known.update(keys)
        self.added += [answer.record for answer in answers if answer.created]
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
