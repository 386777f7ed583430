"""One adapter for each job queue. Most run in the peers' environment, which has no Betimes.

An adapter is a module with what `driver.Adapter` lists. `BENCH_STORE` holds its store's address,
and `BENCH_OPTIONS` its setting. Its handler calls `record.record`, and does nothing else.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

Job = tuple[int, float | None]
"""A job's number, and its due time unless it is due now."""

STORE = os.environ.get("BENCH_STORE", "")
OPTIONS: dict[str, Any] = json.loads(os.environ.get("BENCH_OPTIONS", "{}"))


def spawn(*arguments: str) -> None:
    """Start `python -m ...`. It ends with the driver's process group."""
    subprocess.Popen([sys.executable, "-m", *arguments], stdin=subprocess.DEVNULL, stdout=2)


def chunks(jobs: Sequence[Job], size: int) -> Iterator[Sequence[Job]]:
    return (jobs[start : start + size] for start in range(0, len(jobs), size))


def moment(due: float | None) -> datetime | None:
    return None if due is None else datetime.fromtimestamp(due, UTC)
