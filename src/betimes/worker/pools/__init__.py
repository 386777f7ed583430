"""The threads, coroutines and processes that run a worker's jobs."""
