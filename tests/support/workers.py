import threading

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
