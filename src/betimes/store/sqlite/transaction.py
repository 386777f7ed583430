"""A write transaction on SQLite. It has the whole store to itself, so reading takes no lock."""

from collections.abc import Sequence

from betimes.model.job import Ref
from betimes.store import holds
from betimes.store.caller_connection import Executor
from betimes.store.idempotency import StoredResponse
from betimes.store.records import SHIFTED_AT, Outcome, Record
from betimes.store.rules.admission import Admission, Answer, Lookups, Request
from betimes.store.sqlite import claims, idempotency, jobs, lanes, next_due, replaced


class SqliteTransaction:
    def __init__(self, db: Executor, now: int) -> None:
        self.now = now
        self.soonest: int | None = None
        """The earliest time at which workers may find something new to claim."""
        self._db = db

    def add(self, requests: Sequence[Request]) -> list[Answer]:
        db, wanted = self._db, Lookups(requests)
        first = jobs.next_id(db)
        admission = Admission(
            jobs.by_keys(db, list(wanted.keys)),
            jobs.claimed_before(db, wanted.keys_to_replace),
            idempotency.by_keys(db, wanted.idempotency_keys),
            range(first, first + len(wanted.jobs)),
            self.now,
            int(self.setting(SHIFTED_AT) or 0) if wanted.has_lanes else 0,
        )
        answers = [admission.admit(request) for request in requests]
        jobs.insert(db, admission.added)
        if admission.replaced or admission.replaced_running or admission.issued:
            jobs.update(db, admission.replaced)
            replaced.note(db, admission.replaced_running)
            idempotency.put(db, admission.issued)
        self._note_changes(admission.added + admission.replaced)
        return answers

    def get(self, ref: Ref) -> Record | None:
        return jobs.get(self._db, ref)

    def get_many(self, ids: Sequence[int]) -> list[Record]:
        return jobs.outlines(self._db, ids)

    def count_that_fit(self, ids: Sequence[int]) -> int:
        return jobs.count_that_fit(self._db, ids)

    def update(self, records: Sequence[Record]) -> None:
        jobs.update(self._db, records)
        self._note_changes(records)
        self._refresh(records)

    def delete(self, records: Sequence[Record]) -> None:
        if records:
            jobs.delete(self._db, [record.id for record in records])
            self._wake_at(lanes.pass_turns(self._db, [record.lane for record in records]))
            self._refresh(records)

    def complete(self, outcomes: Sequence[Outcome]) -> int:
        stood, soonest = claims.complete(self._db, outcomes, self.now)
        self._wake_at(soonest)
        self._wake_at(lanes.pass_turns(self._db, [end.claim.lane for end in outcomes]))
        return stood

    def stored_response(self, key: str) -> StoredResponse | None:
        return idempotency.by_keys(self._db, [key]).get(key)

    def put_stored_response(self, response: StoredResponse) -> None:
        idempotency.put(self._db, [response])

    def setting(self, name: str) -> str | None:
        rows = self._db.execute("SELECT value FROM betimes_settings WHERE name = ?", (name,))
        return next((str(value) for (value,) in rows.fetchall()), None)

    def put_setting(self, name: str, value: str | None) -> None:
        if value is not None:
            self._db.execute("REPLACE INTO betimes_settings VALUES (?, ?)", (name, value))
            return
        self._db.execute("DELETE FROM betimes_settings WHERE name = ?", (name,))
        if name.startswith(holds.PREFIX):
            self._wake_at(self.now)

    def _note_changes(self, records: Sequence[Record]) -> None:
        if names := [record.lane for record in records if record.lane is not None]:
            self._wake_at(lanes.pass_turns(self._db, names))
            records = [record for record in records if record.stored_state != "behind"]
        claimable = [(each.queue, each.run_at) for each in records if each.state == "scheduled"]
        self._wake_at(next_due.lower(self._db, claimable))

    def _refresh(self, records: Sequence[Record]) -> None:
        for queue in {record.queue for record in records}:
            next_due.refresh(self._db, queue)

    def _wake_at(self, run_at: int | None) -> None:
        if run_at is not None and (self.soonest is None or run_at < self.soonest):
            self.soonest = run_at
