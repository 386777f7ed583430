"""Durable timers and background jobs that run on time."""

from betimes.app import App
from betimes.clock import Clock
from betimes.current import CurrentJob, current_job
from betimes.errors import (
    BetimesError,
    InvalidJob,
    JobNotFound,
    KeyHeld,
    StoreBusy,
    StoreError,
    TooLate,
    WrongState,
)
from betimes.job import Job
from betimes.retries import Fail, Retry
from betimes.task import PreparedJob, Task

__all__ = [
    "App",
    "BetimesError",
    "Clock",
    "CurrentJob",
    "Fail",
    "InvalidJob",
    "Job",
    "JobNotFound",
    "KeyHeld",
    "PreparedJob",
    "Retry",
    "StoreBusy",
    "StoreError",
    "Task",
    "TooLate",
    "WrongState",
    "current_job",
]
