"""How many CPUs this process may really use."""

import math
import os
from contextlib import suppress
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    """The least of the process's affinity and the quotas of its control groups, rounded up."""
    has_affinity = hasattr(os, "sched_getaffinity")
    limits: list[float] = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    groups = root / "sys/fs/cgroup"
    own = Path()
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            if line.startswith("0::/"):
                own = Path(line.removeprefix("0::/"))
    quotas = [[groups / folder / "cpu.max"] for folder in (own, *own.parents)]
    quotas.append([groups / "cpu/cpu.cfs_quota_us", groups / "cpu/cpu.cfs_period_us"])
    for files in quotas:
        # No quota is written as "max" or as -1.
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            if quota > 0:
                limits.append(quota / period)
    return math.ceil(min(limits))
