"""Durable timers, background jobs and staged pipelines."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from betimes.app import App
    from betimes.execution.context import CurrentJob, current_connection, current_job
    from betimes.model.clock import Clock
    from betimes.model.errors import (
        BetimesError,
        InvalidJob,
        JobNotFound,
        KeyHeld,
        StoreBusy,
        StoreError,
        TooLate,
        WrongState,
    )
    from betimes.model.job import Job
    from betimes.model.retries import Fail, Retry
    from betimes.pipeline.checkpoint import Checkpoint
    from betimes.pipeline.feed import Feed
    from betimes.pipeline.pipeline import Pipeline
    from betimes.pipeline.report import Report, StageReport
    from betimes.pipeline.signals import Instead, Stop, WorkerLost, current_worker
    from betimes.tasks.task import PreparedJob, Task
else:
    # Names load on first use, so that pipelines and their worker processes never load the store.
    _HOMES = {
        "app": "App",
        "execution.context": "CurrentJob current_connection current_job",
        "model.clock": "Clock",
        "model.errors": "BetimesError InvalidJob JobNotFound KeyHeld StoreBusy StoreError TooLate "
        "WrongState",
        "model.job": "Job",
        "model.retries": "Fail Retry",
        "pipeline.checkpoint": "Checkpoint",
        "pipeline.feed": "Feed",
        "pipeline.pipeline": "Pipeline",
        "pipeline.report": "Report StageReport",
        "pipeline.signals": "Instead Stop WorkerLost current_worker",
        "tasks.task": "PreparedJob Task",
    }

    def __getattr__(name):
        if name == "testing":
            return importlib.import_module("betimes.testing")
        for home, names in _HOMES.items():
            if name in names.split():
                value = globals()[name] = getattr(importlib.import_module(f"betimes.{home}"), name)
                return value
        raise AttributeError(f"module 'betimes' has no attribute {name!r}")

    def __dir__():
        return __all__


__all__ = [
    "App",
    "BetimesError",
    "Checkpoint",
    "Clock",
    "CurrentJob",
    "Fail",
    "Feed",
    "Instead",
    "InvalidJob",
    "Job",
    "JobNotFound",
    "KeyHeld",
    "Pipeline",
    "PreparedJob",
    "Report",
    "Retry",
    "StageReport",
    "Stop",
    "StoreBusy",
    "StoreError",
    "Task",
    "TooLate",
    "WorkerLost",
    "WrongState",
    "current_connection",
    "current_job",
    "current_worker",
]
