"""Who takes part, and at which settings."""

import os
from dataclasses import dataclass, field, replace
from typing import Any, Literal

ONLY = set(filter(None, os.environ.get("ONLY", "").lower().split(",")))
_ALL = "timers instant drain enqueue bulk"


@dataclass(frozen=True, eq=False)
class Entrant:
    family: str
    """Its adapter has this name, in lower case."""
    setting: str
    store: Literal["sqlite", "postgres", "redis", "beanstalkd", "memory"]
    backlog: int
    """As many jobs as keep it busy for a few seconds."""
    uses: str = _ALL
    is_synced: bool = False
    """Whether a job is on disk when its enqueue is acknowledged."""
    options: dict[str, Any] = field(default_factory=dict)
    server: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.family}, {self.setting}"

    @property
    def is_peer(self) -> bool:
        return self.family not in ("Betimes", "Bare")

    @property
    def runtime(self) -> Literal["ours", "peers", "node"]:
        if self.family == "BullMQ":
            return "node"
        return "peers" if self.is_peer and self.store != "beanstalkd" else "ours"

    @property
    def names(self) -> set[str]:
        """Those by which `ONLY` can choose it."""
        return {self.family.lower(), f"{self.family.lower()}-{self.store}"}


def _synced(entrant: Entrant, uses: str, backlog: int) -> Entrant:
    """The same, on a server that syncs before it answers."""
    beanstalkd = entrant.store == "beanstalkd"
    return replace(
        entrant,
        setting=f"{entrant.setting}, {'-f0' if beanstalkd else 'appendfsync always'}",
        server=(*entrant.server, *(("-b", ".", "-f0") if beanstalkd else _AOF)),
        is_synced=True,
        uses=uses,
        backlog=backlog,
    )


_AOF = ("--appendonly", "yes", "--appendfsync", "always")
_NO_SNAPSHOTS = ("--save", "")
# BullMQ's timers are blocking waits, which an idle Redis ends only on a tick: by default 10 Hz.
_QUICK_REDIS = (*_NO_SNAPSHOTS, "--hz", "500", "--unixsocket", "store.sock")


def _celery(pool: str, uses: str) -> Entrant:
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    conf = {"task_ignore_result": True, "worker_prefetch_multiplier": 0}
    options = {"worker": ["--pool", pool, *quiet], "conf": conf}
    setting = f"{pool} pool, no prefetch limit"
    return Entrant("Celery", setting, "redis", 3_000, uses, False, options, _NO_SNAPSHOTS)


def _dramatiq(processes: int, threads: int, uses: str) -> Entrant:
    options = {
        "worker": ["--processes", str(processes), "--threads", str(threads)],
        "middleware": [],
        "environment": {
            "dramatiq_worker_timeout": "2",
            "dramatiq_queue_prefetch": "1000",
            "dramatiq_delay_queue_prefetch": "100000",
        },
    }
    setting = f"{processes} x {threads} threads, 2 ms poll"
    return Entrant("Dramatiq", setting, "redis", 5_000, uses, False, options, _NO_SNAPSHOTS)


def _huey(workers: int, kind: str, uses: str) -> Entrant:
    options = {
        "huey": {"results": False, "fsync": False},
        "worker": ["-q", "-n", "-d", "0.001", "-m", "0.001", "-w", str(workers), "-k", kind],
    }
    setting = f"SQLite, no fsync, {workers} x {kind}, 1 ms poll"
    return Entrant("Huey", setting, "sqlite", 15_000, uses, False, options)


def _apscheduler(store: Any, backlog: int, uses: str) -> Entrant:
    scheduler = {
        "job_defaults": {"misfire_grace_time": None},
        "executors": {"default": {"type": "debug"}},
    }
    where = {"sqlite": "SQLite", "redis": "Redis", "memory": "in memory"}[store]
    setting, options = f"{where}, inline executor", {"scheduler": scheduler}
    return Entrant(
        "APScheduler", setting, store, backlog, uses, store == "sqlite", options, _NO_SNAPSHOTS
    )


def _pgqueuer(batch: int, uses: str, poll: float = 0.001, chunk: int = 10_000) -> Entrant:
    options = {"run": {"batch_size": batch}, "poll": poll, "chunk": chunk}
    setting = f"batch {batch:,}, {poll * 1000:g} ms poll"
    setting += f", {chunk:,} a call" * (chunk != 10_000)
    return Entrant("PgQueuer", setting, "postgres", 40_000, uses, True, options)


def _bullmq(concurrency: int, uses: str, pipelined: bool = False) -> Entrant:
    options = {
        "worker": {"concurrency": concurrency},
        "job": {"removeOnComplete": True},
        "queue": {"streams": {"events": {"maxLen": 100}}},
        "redis": {"enableAutoPipelining": pipelined},
        "calls": 4,
    }
    setting = f"concurrency {concurrency:,}{', auto-pipelined' * pipelined}, hz 500"
    return Entrant("BullMQ", setting, "redis", 30_000, uses, False, options, _QUICK_REDIS)


def _beanstalkd(ahead: int, uses: str) -> Entrant:
    setting, server = f"{ahead} reserves ahead, Unix socket", ("-l", "unix:store.sock")
    return Entrant(
        "beanstalkd", setting, "beanstalkd", 100_000, uses, False, {"ahead": ahead}, server
    )


SQLITE = Entrant("Betimes", "SQLite", "sqlite", 200_000, is_synced=True)
POSTGRES = Entrant("Betimes", "PostgreSQL", "postgres", 100_000, is_synced=True)
BARE = Entrant("Bare", "a thread's timed wait", "memory", 0, uses="")
PGQUEUER = Entrant("PgQueuer", "defaults", "postgres", 4_000, is_synced=True)

# A setting is run for the measures in which it is its peer's best, or nearly.
ENTRANTS = [
    SQLITE,
    POSTGRES,
    Entrant("Celery", "defaults", "redis", 1_500),
    _celery("solo", "timers drain"),
    _celery("gevent", "timers instant drain"),
    _synced(_celery("solo", ""), "enqueue bulk", 1_000),
    Entrant("Dramatiq", "defaults", "redis", 2_000),
    _dramatiq(1, 1, "timers"),
    _dramatiq(2, 8, "instant drain"),
    _synced(_dramatiq(2, 8, ""), "enqueue bulk", 1_000),
    Entrant("Huey", "SQLite, defaults", "sqlite", 2_000, is_synced=True),
    _huey(1, "thread", _ALL),
    _huey(2, "process", "drain"),
    Entrant("APScheduler", "in memory, defaults", "memory", 2_000),
    _apscheduler("memory", 20_000, "timers instant drain"),
    _apscheduler("redis", 3_000, "timers instant drain"),
    _apscheduler("sqlite", 300, "enqueue bulk"),
    PGQUEUER,
    _pgqueuer(200, "drain"),
    _pgqueuer(1_000, "timers instant drain bulk", poll=0.0001),
    _pgqueuer(1_000, "bulk", chunk=1_000),
    Entrant("BullMQ", "defaults", "redis", 8_000),
    _bullmq(100, "timers drain"),
    _bullmq(1_000, "instant drain bulk"),
    _bullmq(1_000, "drain", pipelined=True),
    _synced(_bullmq(1_000, ""), "enqueue bulk", 20_000),
    Entrant("beanstalkd", "defaults", "beanstalkd", 20_000),
    _beanstalkd(64, _ALL),
    _synced(_beanstalkd(64, ""), "enqueue bulk", 2_000),
]


def entered(use: str, *others: Entrant) -> list[Entrant]:
    """The settings that are worth running for a measure, less any that `ONLY` leaves out."""
    everyone = [*others, *(each for each in ENTRANTS if use in each.uses.split())]
    return [each for each in everyone if not ONLY or each.names & ONLY]
