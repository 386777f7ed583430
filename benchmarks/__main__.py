"""Run the benchmarks: `python -m benchmarks [NAME]...`. See docs/performance.md for the method."""

import os
import platform
import sqlite3
import sys

from benchmarks import (
    accept,
    balance,
    cluster,
    counter,
    drain,
    footprint,
    lanes,
    lateness,
    pagestats,
    stages,
)

PARTS = {
    "lateness": lateness.sparse,
    "lateness-loaded": lateness.loaded,
    "wake": lateness.wake,
    "drain": drain.run,
    "accept": accept.run,
    "footprint": footprint.run,
    "transactional": drain.transactional,
    "lanes-lateness": lanes.lateness,
    "lanes-drain": lanes.throughput,
    "threads": stages.threads,
    "processes": stages.processes,
    "auto": balance.run,
    "pagestats": pagestats.run,
    "counter-hits": counter.hits,
    "counter-import": counter.importing,
    "counter-reports": counter.reporting,
    "counter-idle": counter.idle,
    "cluster-lateness": cluster.timers,
    "cluster-drain": cluster.drain,
    "cluster-scaling": cluster.scaling,
    "cluster-churn": cluster.churn,
}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(PARTS):
        sys.exit(f"no benchmark is named {min(unknown)}; they are: {', '.join(PARTS)}")
    print(
        f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    )
    for name in names or PARTS:
        print(f"\n{name}: {PARTS[name].__doc__}", flush=True)
        PARTS[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
