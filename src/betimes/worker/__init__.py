"""The worker: claims jobs, feeds them to stages, and records how they ended."""

from betimes.worker.worker import Worker

__all__ = ["Worker"]
