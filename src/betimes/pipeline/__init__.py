"""Staged pipelines: each stage has its own workers and a bounded queue.

This package knows nothing of jobs. It imports asyncio, cloudpickle and Rich only when a run needs
them, because every worker process pays for its imports.
"""
