"""How late handlers start. Lateness is the handler's own clock reading less the due time."""

import random
import statistics
import threading
import time
from collections.abc import Sequence

from benchmarks.harness import ROUNDS, fill, percentile, scratch, server, spread, verdict
from benchmarks.tasks import app, stamp

Rounds = list[list[float]]


def sparse() -> None:
    """1,000 timers over 10 s, beside a bare timed wait on the same schedule"""
    ours: Rounds = []
    bare: Rounds = []
    for seed in range(ROUNDS):
        offsets = scatter(1_000, seed)
        with scratch() as folder, server(folder):
            ours.append(fire(offsets, lead=1))
        bare.append(_bare_wait(offsets))
    p50, p99 = report("Betimes", ours)
    bare_p50, bare_p99 = report("bare wait", bare)
    verdict("never early", min(map(min, ours)) >= 0)
    verdict(f"p50 within 0.3 ms of the bare wait ({p50 - bare_p50:+.2f})", p50 - bare_p50 <= 0.3)
    verdict(f"p99 within 1 ms of the bare wait ({p99 - bare_p99:+.2f})", p99 - bare_p99 <= 1)


def loaded() -> None:
    """5,000 timers a second for 10 s, with 1,000,000 more waiting"""
    ours: Rounds = []
    bare: Rounds = []
    with scratch() as folder:
        fill(1_000_000, lambda number: 3_600 + number * 7_919 % 86_400)
        with server(folder):
            for seed in range(ROUNDS):
                offsets = scatter(50_000, seed)
                ours.append(fire(offsets, lead=3))
                bare.append(_bare_wait(offsets))
    _, p99 = report("Betimes", ours)
    report("bare wait", bare)
    verdict("never early", min(map(min, ours)) >= 0)
    verdict("p99 under 5 ms", p99 < 5)


def wake() -> None:
    """300 jobs due now, from another process: from the call of enqueue to the handler"""
    ours: Rounds = []
    for _ in range(ROUNDS):
        with scratch() as folder, server(folder):
            calls = []
            for _ in range(300):
                time.sleep(0.02)
                calls.append((time.time(), stamp.enqueue().id))
            ours.append([(app.jobs.wait(id).result - called) * 1000 for called, id in calls])
    p50, _ = report("Betimes", ours)
    verdict("p50 under 5 ms", p50 < 5)


def scatter(count: int, seed: int) -> list[float]:
    """In random order, so that jobs do not fall due in the order in which they are stored."""
    generator = random.Random(seed)
    return [generator.uniform(0, 10) for _ in range(count)]


def fire(offsets: Sequence[float], lead: float, lanes: int = 0) -> list[float]:
    start = time.time() + lead
    jobs = app.enqueue_many(
        stamp.using(
            delay=start + offset - time.time(), lane=f"{n % lanes}" if lanes else None
        ).prepare()
        for n, offset in enumerate(offsets)
    )
    time.sleep(start + max(offsets) - time.time() + 0.2)
    app.jobs.wait(max(jobs, key=lambda job: job.due_at).id, timeout=60)
    ran = app.jobs.list(task="stamp", limit=len(jobs))
    assert all(job.state == "done" and job.attempt == 1 for job in ran)
    return [(job.result - job.due_at.timestamp()) * 1000 for job in ran]


def _bare_wait(offsets: Sequence[float]) -> list[float]:
    start = time.time() + 0.1
    never = threading.Event()
    late = []
    for offset in sorted(offsets):
        while (left := start + offset - time.time()) > 0:
            never.wait(left)
        late.append(-left * 1000)
    return late


def report(name: str, rounds: Rounds) -> tuple[float, float]:
    p50 = [percentile(values, 50) for values in rounds]
    p99 = [percentile(values, 99) for values in rounds]
    worst = max(map(max, rounds))
    print(f"  {name:<10} p50 {spread(p50, '.2f')}, p99 {spread(p99, '.2f')}, worst {worst:.2f} ms")
    return statistics.median(p50), statistics.median(p99)
