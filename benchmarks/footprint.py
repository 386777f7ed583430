"""What an idle server costs, summed over all its processes."""

import time

import psutil

from benchmarks.harness import fill, scratch, server, verdict

SECONDS = 20


def run() -> None:
    """resident memory and CPU of an idle server, empty and with 1,000,000 timers waiting"""
    empty, empty_cpu = _idle(0)
    full, full_cpu = _idle(1_000_000)
    verdict(f"within 10 MB of the empty server ({full - empty:+.1f})", full - empty <= 10)
    verdict("under 1% of a core", max(empty_cpu, full_cpu) < 1)


def _idle(waiting: int) -> tuple[float, float]:
    with scratch() as folder:
        fill(waiting, lambda number: 3_600 + number * 7_919 % 86_400)
        with server(folder) as (parent, _):
            family = [psutil.Process(parent.pid), *psutil.Process(parent.pid).children(True)]
            time.sleep(2)
            before = sum(sum(member.cpu_times()[:2]) for member in family)
            time.sleep(SECONDS)
            cpu = (sum(sum(member.cpu_times()[:2]) for member in family) - before) / SECONDS * 100
            memory = sum(member.memory_info().rss for member in family) / 1e6
    print(f"  {waiting:>9,} waiting: {memory:.1f} MB, {cpu:.2f}% of a core")
    return memory, cpu
