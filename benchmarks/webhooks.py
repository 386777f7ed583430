"""Webhook deliveries, beside a loop that only posts the same bodies to the same receiver."""

import asyncio
import http.client
import json
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import aiohttp
import uvloop

from benchmarks import install
from benchmarks.harness import ROUNDS, WORKER, process, scaled, scratch, until
from benchmarks.ledger import Ledger, Outcome
from benchmarks.table import Table
from benchmarks.tasks import app
from benchmarks.trial import PATIENCE
from tests.support.daemons import free_port, is_listening

COUNT = 30_000
CONNECTIONS = (8, 32, 128)
RATE = "Deliveries a second"
_BODY = b'{"type":"build","timestamp":"2030-01-01T00:00:00.000000Z","data":{"number":%d}}'


def run() -> Table:
    """Signed webhooks a second out of a backlog, as their receiver counts them"""
    count = scaled(COUNT)
    rounds: dict[str, list[Outcome]] = {}
    for _ in range(ROUNDS):
        rounds.setdefault("Betimes, SQLite", []).append(_betimes(count))
        for width in CONNECTIONS:
            name = f"A bare aiohttp loop, {width} connections"
            rounds.setdefault(name, []).append(_bare(count, width))
    table = Table("Sender", notes=[f"{install.version('aiohttp')}."])
    for name, outcomes in rounds.items():
        rates = [len(each.starts) / (max(each.starts) - min(each.starts)) for each in outcomes]
        table.add(name, {RATE: rates})
    ours, *bare = (table.median(name, RATE) for name in rounds)
    faults = sum((each.faults for outcomes in rounds.values() for each in outcomes), Counter())
    said = ", ".join(f"{many:,} {fault}" for fault, many in faults.items())
    table.target("Every webhook arrives once", said, not faults)
    table.target("60% of the best bare loop", f"{ours / max(bare):.0%}", ours >= 0.6 * max(bare))
    return table


def _betimes(count: int) -> Outcome:
    with scratch() as folder:
        app.jobs.count()  # `betimes secret` does not make a store.
        command = [sys.executable, "-m", "betimes", "secret", "--db", app.db]
        with _receiver(folder, subprocess.check_output(command, text=True).strip()) as url:
            _fill(folder, url, count)
            with process(folder, *WORKER):
                return Ledger(folder).collect(dict.fromkeys(range(count)), PATIENCE)


def _fill(folder: Path, url: str, count: int) -> None:
    port = free_port()
    jobs = [{"task": "build", "url": url, "payload": {"number": n}} for n in range(count)]
    options = ("--no-worker", "-p", str(port), "--allow-host", url.split("/")[2])
    with (
        process(folder, "betimes", "serve", *options),
        closing(http.client.HTTPConnection("127.0.0.1", port)) as api,
    ):
        until(lambda: is_listening(port))
        api.request("POST", "/v1/jobs", json.dumps(jobs, separators=(",", ":")))
        answer = api.getresponse()
        said = answer.read()
        assert answer.status < 300, said


def _bare(count: int, width: int) -> Outcome:
    async def post_all(url: str) -> None:
        numbers = iter(range(count))

        async def post() -> None:
            for number in numbers:
                async with session.post(url, data=_BODY % number) as response:
                    await response.read()

        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"content-type": "application/json"},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
        ) as session:
            await asyncio.gather(*(post() for _ in range(width)))

    with scratch() as folder, _receiver(folder, secret="") as url:
        uvloop.run(post_all(url))
        return Ledger(folder).collect(dict.fromkeys(range(count)), PATIENCE)


@contextmanager
def _receiver(folder: Path, secret: str) -> Iterator[str]:
    port = free_port()
    with process(folder, "benchmarks.receiver", str(port), secret):
        until(lambda: is_listening(port))
        yield f"http://127.0.0.1:{port}/"
