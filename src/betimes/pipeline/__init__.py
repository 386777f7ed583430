"""Stages with their own workers. This package knows nothing of jobs."""

from betimes.pipeline.coroutines import CoroutinePool, EventLoop
from betimes.pipeline.stage import Pool, Stage
from betimes.pipeline.threads import ThreadPool

__all__ = ["CoroutinePool", "EventLoop", "Pool", "Stage", "ThreadPool"]
