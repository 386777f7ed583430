"""What an idle server costs, summed over all its processes."""

import time

import psutil

from benchmarks.harness import fill, scratch, server
from benchmarks.table import Table

SECONDS = 20


def run() -> Table:
    """Resident memory of an idle server's three processes, and their CPU over 20 s"""
    empty, empty_cpu = _idle(0)
    full, full_cpu = _idle(1_000_000)
    table, cpu = Table("Timers waiting"), max(empty_cpu, full_cpu)
    table.add("Betimes, none", {"Memory, MB": empty, "% of a core": empty_cpu})
    table.add("Betimes, 1,000,000", {"Memory, MB": full, "% of a core": full_cpu})
    table.target("Within 10 MB of the empty server", f"{full - empty:+.1f} MB", full - empty <= 10)
    table.target("Under 1% of a core", f"{cpu:.2f}%", cpu < 1)
    return table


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
    return memory, cpu
