"""Turning schedules into jobs: each tick just before its time, and once the last run has ended.

A schedule is kept in the store, as the last worker to start defined it. Every worker with that task
follows the stored one, so all agree during a deploy.
"""

import logging
from collections.abc import Iterable
from typing import cast

import msgspec
from msgspec.structs import replace

from betimes.client.client import Client
from betimes.client.job_options import Options
from betimes.model.clock import MILLISECOND, SECOND
from betimes.store import Accepted, Record, Transaction, holds
from betimes.store.records import CRON_LANE
from betimes.store.rules import controls
from betimes.store.rules.routes import Kind
from betimes.store.serving import served_by_workers
from betimes.tasks.cron import PREFIX, SMALL_STEP, Plan
from betimes.tasks.task import BaseTask

log = logging.getLogger("betimes")

TICK_LEAD = SECOND
"""How long before its time a tick becomes a job."""

POLL_INTERVAL = 50 * MILLISECOND
"""How often to look whether a run has ended, while the next tick is waiting for that."""


class CronScheduler:
    def __init__(
        self, client: Client, tasks: Iterable[BaseTask[...]], poll_interval: int = POLL_INTERVAL
    ) -> None:
        self._poll_interval = poll_interval
        self._client = client
        self._store = client.store
        self._tasks = list(tasks)
        self._scheduled = [task for task in self._tasks if task.spec.schedule]
        self.has_schedules = bool(self._scheduled)

    def deploy(self) -> None:
        """Make the stored schedules of this app's tasks those that its code has."""
        stored = self._store.settings()
        for task in self._tasks:
            if task.spec.schedule or any(PREFIX + name in stored for name in task.names):
                with self._store.transaction() as tx:
                    _deploy(tx, task)
        self.withdraw_unserved()

    def withdraw_unserved(self) -> None:
        """Take back the ticks that no worker is left to run. Their task may never come back."""
        served = served_by_workers(self._store)
        for name, text in self._store.settings().items():
            task = name.removeprefix(PREFIX)
            if task == name or Kind.TASK.queue(task) in served:
                continue
            plan = msgspec.json.decode(text, type=Plan)
            if plan.job is not None and _is_unstarted(self._store.get(plan.job)):
                with self._store.transaction() as tx:
                    if tx.setting(name) == text and _withdraw(tx, plan):
                        _save(tx, task, replace(plan, job=None, tick=0))

    def step(self) -> int | None:
        """Add the ticks that are near, and return when another step may have work to do."""
        settings = self._store.settings()
        held = holds.read(settings).keys()
        times = [
            self._advance(task, text, is_held=not held.isdisjoint((holds.EVERYTHING, task.name)))
            for task in self._scheduled
            if (text := settings.get(PREFIX + task.name))
        ]
        return min((time for time in times if time is not None), default=None)

    def _advance(self, task: BaseTask[...], text: str, *, is_held: bool) -> int | None:
        plan, now = msgspec.json.decode(text, type=Plan), self._store.clock.now()
        if (corrected := plan.corrected(now)) is not None:
            self._correct(task.name, text, plan, corrected)
            return now
        record = None if plan.job is None else self._store.get(plan.job)
        if record is not None and _failed_in_the_future(record, now):
            with self._store.transaction() as tx:
                if (locked := tx.get(record.id)) and _failed_in_the_future(locked, now):
                    tx.update([replace(locked, run_at=now, started_at=now)])
        is_free = record is None or record.finished_at is not None
        is_stale = _is_unstarted(record) and (
            is_held or plan.schedule.next_run(plan.after, now) != plan.tick
        )
        after = plan.after if is_stale else plan.reached
        tick = None if is_held else plan.schedule.next_run(after, now)
        is_near = tick is not None and tick <= now + TICK_LEAD
        if not is_stale and not (is_free and is_near):
            return now + self._poll_interval if is_near else tick and tick - TICK_LEAD
        with self._store.transaction() as tx:
            if tx.setting(PREFIX + task.name) != text or (is_stale and not _withdraw(tx, plan)):
                return now
            plan = replace(plan, after=after, job=None, tick=0)
            if tick is not None and is_near:
                options = Options(at=tick, lane=CRON_LANE + task.name)
                job = options.new_job(task.target, "{}", self._client.stamp())
                [[accepted]] = cast("list[list[Accepted]]", tx.add([[job]]))
                plan = plan.with_job(accepted.record.id, tick)
            _save(tx, task.name, plan)
        return now

    def _correct(self, task: str, text: str, plan: Plan, corrected: Plan) -> None:
        with self._store.transaction() as tx:
            if tx.setting(PREFIX + task) != text:
                return
            # A tick or a retry that was timed by the wrong clock would hold up the lane.
            record = None if plan.job is None else tx.get(plan.job)
            if record is not None and record.state == "scheduled":
                tx.update([controls.cancel(record, tx.now)])
            _save(tx, task, corrected)
        log.warning("the clock has jumped, so the schedule of %s goes on from now", task)


def _deploy(tx: Transaction, task: BaseTask[...]) -> None:
    schedule, plan = task.spec.schedule, None
    for name in reversed(task.names):
        if (text := tx.setting(PREFIX + name)) is not None:
            plan = msgspec.json.decode(text, type=Plan)
            tx.put_setting(PREFIX + name, None)
    if plan is not None and schedule == replace(plan.schedule, missed=schedule and schedule.missed):
        return _save(tx, task.name, replace(plan, schedule=schedule))
    has_started = plan is not None and not _withdraw(tx, plan)
    if schedule is not None:
        job, tick = (plan.job, plan.tick) if plan and has_started else (None, 0)
        after = max(tx.now, tick)
        _save(tx, task.name, Plan(schedule, after, job, tick, unbroken_since=after))


def _is_unstarted(record: Record | None) -> bool:
    """A tick that was interrupted, or moved by hand, counts as started: it must still run."""
    if record is None:
        return False
    has_started = record.attempt or record.keeps_turn or record.set_at is not None
    return record.state == "scheduled" and not has_started


def _failed_in_the_future(record: Record, now: int) -> bool:
    """Whether the job's retry was timed by a clock that has been put back since."""
    return record.state == "scheduled" and (record.started_at or 0) > now + SMALL_STEP


def _withdraw(tx: Transaction, plan: Plan) -> bool:
    """Delete the job for the plan's tick, unless it has begun."""
    record = None if plan.job is None else tx.get(plan.job)
    if record is None or not _is_unstarted(record):
        return False
    tx.delete([record])
    return True


def _save(tx: Transaction, name: str, plan: Plan) -> None:
    tx.put_setting(PREFIX + name, msgspec.json.encode(plan).decode())
