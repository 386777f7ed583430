"""The promotion of an asynchronous standby, and the record of what it lost.

Both servers are read while no client can reach either, so the record is exact.
"""

import shutil
import signal
import time
from collections.abc import Callable
from contextlib import suppress

import psycopg

from soak import history
from soak.audit import name_of
from soak.client import Client
from soak.probes import wait_for
from soak.rig import LEASE, Cluster, Rig
from tests.support.databases import query


def fail_over(client: Client, last_moments: Callable[[], object] = lambda: None) -> bool:
    """The standby gets a job's claim, but not its outcome, nor what `last_moments` does."""
    rig, cluster = client.rig, client.rig.cluster
    assert cluster is not None
    standby = cluster.standby
    try:
        if not _start_standby(cluster):
            return False
        start = rig.history.size()
        name = client.enqueue("python", "timer", 0, seconds=0.7)["name"]
        wait_for(lambda: history.find(rig.history.path, start, kind="begin", name=name), 1)
        began = time.time()
        if not _cut_off_standby(cluster):
            return False
        last_moments()
        wait_for(lambda: history.find(rig.history.path, start, kind="end", name=name), 1)
        time.sleep(0.2)
        with cluster.database.lock:
            _promote(rig, cluster, began)
        return True
    finally:
        if standby.processes():
            standby.stop(signal.SIGQUIT)
        shutil.rmtree(standby.data, ignore_errors=True)


def rehearse(client: Client) -> bool:
    """With no other fault. It loses so many webhooks that those added after it get their ids."""

    def add_webhooks() -> None:
        start = client.rig.history.size()
        for _ in range(50):
            last = client.enqueue("http", "webhook", 0, url=client.rig.hook)["name"]
        path = client.rig.history.path
        wait_for(lambda: history.find(path, start, kind="delivery", name=last), 3)

    if has_struck := fail_over(client, add_webhooks):
        add_webhooks()
    return has_struck


def _start_standby(cluster: Cluster) -> bool:
    """It cannot be copied from a primary that is still recovering from the last fault."""
    with suppress(AssertionError):
        cluster.standby.copy(cluster.database)
        cluster.standby.start(cluster.standby.port)
        return True
    return False


def _cut_off_standby(cluster: Cluster) -> bool:
    """Only once it has every commit that was synced before this call."""
    url = cluster.standby.url
    with suppress(psycopg.OperationalError):
        [(synced,)] = query(cluster.database.url, "SELECT pg_current_wal_flush_lsn()")
        if wait_for(lambda: query(url, f"SELECT pg_last_wal_replay_lsn() >= '{synced}'")[0][0], 5):
            query(url, "ALTER SYSTEM SET primary_conninfo = ''")
            query(url, "SELECT pg_reload_conf()")
            return True
    return False


def _promote(rig: Rig, cluster: Cluster, began: float) -> None:
    """The standby takes the primary's address, as it would with a floating one."""
    primary, standby = cluster.database, cluster.standby
    primary.stop(signal.SIGQUIT)
    down = time.time()
    query(standby.url, "SELECT pg_promote()")
    kept = _versions(standby.url)
    standby.stop(signal.SIGINT)
    # On the port that no client knows.
    primary.start(standby.port)
    written = _versions(standby.url)
    primary.stop(signal.SIGQUIT)
    shutil.rmtree(primary.data)
    standby.data.rename(primary.data)
    # After a whole lease, no worker will still start a job under a claim that was lost.
    time.sleep(max(down + LEASE - time.time(), 0))
    changed = {name for name, _ in written.items() ^ kept.items()}
    lost = {"changed": sorted(changed), "gone": sorted(written.keys() - kept.keys())}
    rig.history.note("failover", began=began, down=down, **lost)
    primary.start(primary.port)


def _versions(url: str) -> dict[str, str]:
    """For each job, the transaction that last changed it."""
    rows = query(url, "SELECT task, due_at, payload, xmin::text FROM betimes.jobs")
    return {name: version for *job, version in rows if (name := name_of(*job))}
