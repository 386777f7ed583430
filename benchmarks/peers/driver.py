"""The producer's process: it obeys one line of JSON at a time, and answers with one."""

import importlib
import json
import sys
import time
from collections.abc import Sequence
from typing import Protocol, cast

from benchmarks.peers import Job


class Adapter(Protocol):
    def start(self) -> None:
        """Start the worker."""

    def add_one(self, number: int, due: float | None) -> None:
        """Enqueue a job, and wait for the acknowledgement."""

    def add_many(self, jobs: Sequence[Job]) -> list[float] | None:
        """Enqueue by the quickest means. Return the due times if they are not those asked for."""


def main(adapter: Adapter) -> None:
    print("{}", flush=True)
    for line in sys.stdin:
        order, dues = json.loads(line), None
        jobs = list(enumerate(order["dues"], order["first"]))
        began = time.perf_counter()
        match order["do"]:
            case "start":
                adapter.start()
            case "add_many":
                dues = adapter.add_many(jobs)
            case "add_each":
                for job in jobs:
                    adapter.add_one(*job)
        print(json.dumps({"seconds": time.perf_counter() - began, "dues": dues}), flush=True)


if __name__ == "__main__":
    main(cast(Adapter, importlib.import_module(f"benchmarks.peers.{sys.argv[1]}")))
