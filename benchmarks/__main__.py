"""Run the benchmarks: `python -m benchmarks [PART]...`. docs/performance.md has the method."""

import os
import pkgutil
import platform
import signal
import sqlite3
import sys
import time

import pytest

from benchmarks import install, report
from benchmarks.entrants import BARE, ENTRANTS, ONLY
from benchmarks.harness import ROOT, SCALE

# Each returns a Table, and its docstring is that table's caption.
PARTS = {
    "lateness": "timers:lateness",
    "timer-rate": "timers:rate",
    "instant": "timers:instant",
    "drain": "throughput:drain",
    "drain-postgres": "throughput:drain_postgres",
    "enqueue": "throughput:singly",
    "enqueue-bulk": "throughput:bulk",
    "webhooks": "webhooks:run",
    "waiting": "waiting:run",
    "lateness-loaded": "lateness:loaded",
    "wake": "lateness:wake",
    "accept": "accept:run",
    "footprint": "footprint:run",
    "dashboard": "dashboard:pages",
    "dashboard-lateness": "dashboard:lateness",
    "transactional": "transactional:run",
    "lanes-lateness": "lanes:lateness",
    "lanes-drain": "lanes:throughput",
    "threads": "stages:threads",
    "processes": "stages:processes",
    "auto": "balance:run",
    "pagestats": "pagestats:run",
    "counter-hits": "counter:hits",
    "counter-import": "counter:importing",
    "counter-reports": "counter:reporting",
    "counter-idle": "counter:idle",
    "cluster-scaling": "cluster:scaling",
    "cluster-churn": "cluster:churn",
}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(PARTS):
        sys.exit(f"no part is named {min(unknown)}; they are: {', '.join(PARTS)}")
    known = {name for entrant in (*ENTRANTS, BARE) for name in entrant.names}
    if unknown := ONLY - known:
        sys.exit(f"no entrant is named {min(unknown)}; they are: {', '.join(sorted(known))}")
    # Workers have process groups of their own, so only unwinding ends them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    is_published = not ONLY and SCALE == 1
    if not is_published:
        print("With ONLY or SCALE, docs/performance.md is left as it is.")
    if skipped := [name for name in names or PARTS if not _run(name, is_published)]:
        sys.exit(f"\nThese parts did not run: {', '.join(skipped)}")


def _run(name: str, is_published: bool) -> bool:
    part, began = pkgutil.resolve_name(f"benchmarks.{PARTS[name]}"), time.perf_counter()
    print(f"\n{name}: {part.__doc__}", flush=True)
    try:
        table = part()
    # The tests' helpers report a missing program by skipping or failing.
    except (install.Missing, pytest.skip.Exception, pytest.fail.Exception) as error:
        print(f"  not run: {error}")
        return False
    table.notes.append(
        f"{install.version('Betimes')}, Python {platform.python_version()} and SQLite "
        f"{sqlite3.sqlite_version}, on {os.cpu_count()} cores, {platform.system()} "
        f"{platform.machine()}."
    )
    print(f"\n{report.markdown(table)}\n\n{name} took {time.perf_counter() - began:.0f} s")
    if is_published:
        report.publish(ROOT, name, part.__doc__, table)
    return True


if __name__ == "__main__":
    main(sys.argv[1:])
