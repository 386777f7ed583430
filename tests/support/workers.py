import asyncio
import threading
from contextlib import AsyncExitStack, contextmanager

from betimes.asgi import run_worker
from betimes.store import ClaimRequest
from betimes.worker import Worker


class Workers:
    def __init__(self):
        self._running = []

    def start(self, app, **options):
        worker = Worker(app, **options)
        thread = threading.Thread(target=worker.run)
        thread.start()
        self._running.append((worker, thread))
        return worker

    def stop(self):
        for worker, _ in self._running:
            worker.stop(grace=1)
        for _, thread in self._running:
            thread.join()


def interrupt(app, times=2):
    """Have all due jobs be running in a worker that crashes, so many times."""
    store = app.client.store
    for _ in range(times):
        worker, now = store.join(1, [], lambda: None), store.now()
        store.claim(worker, [ClaimRequest(q, 1_000, 0) for q in store.next_due(now)], now)
        store.evict(next(each for each in store.workers() if each.id == worker))


@contextmanager
def embedded(app, **options):
    """Run `run_worker` on a loop of its own during the block, and give that loop."""
    stack = AsyncExitStack()
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        entering = stack.enter_async_context(run_worker(app, **options))
        asyncio.run_coroutine_threadsafe(entering, loop).result()
        yield loop
    finally:
        asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
