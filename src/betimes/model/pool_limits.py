"""The sizes of a worker's shared pools, and when it replaces a process."""

import re

import msgspec

from betimes.model.errors import InvalidJob, shown

DEFAULT_THREADS = 32


class PoolLimits(msgspec.Struct, frozen=True):
    threads: int = DEFAULT_THREADS
    processes: int | None = None
    """By default, twice the CPUs."""
    max_jobs: int | None = None
    max_memory: int | None = None
    """In bytes."""

    def __post_init__(self) -> None:
        for name in ("threads", "processes", "max_jobs"):
            value = getattr(self, name)
            if (value is not None or name == "threads") and (type(value) is not int or value < 1):
                raise InvalidJob(f"{name} must be an integer of at least 1, not {shown(value)}")


def parse_memory(value: int | str | None) -> int | None:
    """Read a number of megabytes, or text such as `512MB` or `2G`, as bytes."""
    if value is None:
        return None
    found = re.fullmatch(r"(\d{1,5}(?:\.\d{1,6})?) ?(?:([MG])i?B?)?", str(value), re.I | re.ASCII)
    if found is None or not float(found[1]):
        raise InvalidJob(f"max memory must be a size such as 512MB or 2GB, not {shown(value)}")
    return int(float(found[1]) * (1 << 30 if found[2] in ("G", "g") else 1 << 20))
