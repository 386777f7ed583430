"""Several nodes, and a long run, on one PostgreSQL server at its defaults."""

import random
import statistics
import time
from contextlib import ExitStack

import psycopg

from benchmarks import servers
from benchmarks.harness import ROUNDS, WORKER, process, scratch, server, until
from benchmarks.install import version
from benchmarks.table import Table
from benchmarks.tasks import app, stamp, wait
from tests.support.databases import query

CHURN_RATE = 1_000
CHURN_MINUTES = ("before", *["snapshot held"] * 5, "after", "after")


def scaling() -> Table:
    """Jobs a second that wait 20 ms, with 8 threads on each node"""
    rates: dict[int, list[float]] = {1: [], 2: [], 4: []}
    with servers.postgresql() as postgresql:
        for _ in range(ROUNDS):
            for nodes, values in rates.items():
                with scratch(postgresql.create_database()) as folder, ExitStack() as stack:
                    for _ in range(nodes):
                        stack.enter_context(process(folder, *WORKER))
                    until(lambda nodes=nodes: len(app.client.store.workers()) == nodes)
                    app.enqueue_many(wait.prepare() for _ in range(2_000 * nodes))
                    until(lambda: not app.client.store.next_due(2**62), pause=0.2)
                    until(lambda: not app.jobs.count(state="running"))
                    jobs = app.jobs.list(state="done")
                    assert len(jobs) == 2_000 * nodes
                    span = max(job.finished_at for job in jobs) - min(j.started_at for j in jobs)
                    values.append(len(jobs) / span.total_seconds())
    table = Table("Nodes", notes=[f"{version('PostgreSQL')}."])
    for nodes, values in rates.items():
        table.add(f"Betimes on {nodes}", {"Jobs a second": values})
    ratio = statistics.median(rates[4]) / statistics.median(rates[1])
    table.target("3.6 times at four nodes", f"{ratio:.2f} times", ratio >= 3.6)
    return table


def churn() -> Table:
    """Lateness at 1,000 timers a second, while another connection holds a snapshot open"""
    chance = random.Random(0)
    with (
        servers.postgresql() as postgresql,
        scratch(url := postgresql.create_database()) as folder,
        server(folder),
        psycopg.connect(url) as reader,
    ):
        reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        began = time.time()
        for tick in range(600 * len(CHURN_MINUTES)):
            if tick % 600 == 0:
                is_held = CHURN_MINUTES[tick // 600] == "snapshot held"
                reader.execute("SELECT 1") if is_held else reader.rollback()
            time.sleep(max(began + tick / 10 - time.time(), 0))
            delays = [chance.uniform(0.1, 1) for _ in range(CHURN_RATE // 10)]
            app.enqueue_many(stamp.using(delay=delay).prepare() for delay in delays)
        until(lambda: app.jobs.count(state="done") == 60 * CHURN_RATE * len(CHURN_MINUTES), pause=1)
        minutes = query(
            url,
            f"""SELECT percentile_disc(ARRAY[0, 0.5, 0.99])
                WITHIN GROUP (ORDER BY result::float8 * 1000 - due_at / 1000.0)
            FROM betimes.jobs GROUP BY (due_at - {int(began * 1e6)}) / 60000000
            ORDER BY min(due_at) LIMIT {len(CHURN_MINUTES)}""",
        )
    table = Table("Minute", notes=[f"{version('PostgreSQL')}."])
    for minute, [(_, p50, p99)] in enumerate(minutes):
        table.add(f"{minute + 1}, {CHURN_MINUTES[minute]}", {"p50, ms": p50, "p99, ms": p99})
    table.target("None early", "", min(least for [(least, _, _)] in minutes) >= 0)
    growth = minutes[-1][0][1] / minutes[0][0][1]
    table.target("p50 back within twice what it was", f"{growth:.2f} times", growth <= 2)
    return table
