"""How late a server's handlers start under load, and how soon a new job wakes it."""

import threading
import time
from collections.abc import Sequence

from benchmarks.harness import ROUNDS, fill, percentile, scratch, server
from benchmarks.table import Table, number
from benchmarks.tasks import app, stamp
from benchmarks.timers import P50, P99, scatter

Rounds = list[list[float]]


def loaded() -> Table:
    """Lateness of 5,000 timers a second for 10 s, with 1,000,000 more waiting"""
    ours: Rounds = []
    bare: Rounds = []
    with scratch() as folder:
        fill(1_000_000, lambda number: 3_600 + number * 7_919 % 86_400)
        with server(folder):
            for seed in range(ROUNDS):
                offsets = scatter(50_000, seed)
                ours.append(fire(offsets, lead=3))
                bare.append(_bare_wait(offsets))
    table = Table()
    table.add("Betimes", percentiles(ours))
    table.add("A bare timed wait", percentiles(bare))
    p99 = table.median("Betimes", P99)
    table.target("None early", "", min(map(min, ours)) >= 0)
    table.target("p99 under 5 ms", f"{number(p99)} ms", p99 < 5)
    return table


def wake() -> Table:
    """From `enqueue` in another process to the handler, for 300 jobs"""
    ours: Rounds = []
    for _ in range(ROUNDS):
        with scratch() as folder, server(folder):
            calls = []
            for _ in range(300):
                time.sleep(0.02)
                calls.append((time.time(), stamp.enqueue().id))
            ours.append([(app.jobs.wait(id).result - called) * 1000 for called, id in calls])
    table = Table()
    table.add("Betimes", percentiles(ours))
    p50 = table.median("Betimes", P50)
    table.target("p50 under 5 ms", f"{number(p50)} ms", p50 < 5)
    return table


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


def percentiles(rounds: Rounds) -> dict[str, list[float]]:
    return {
        P50: [percentile(values, 50) for values in rounds],
        P99: [percentile(values, 99) for values in rounds],
    }
