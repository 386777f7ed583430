"""Jobs accepted over HTTP, each synced before its answer. The load comes from wrk."""

import re
import subprocess
from pathlib import Path

from benchmarks import harness, install
from benchmarks.harness import ROUNDS
from benchmarks.table import Table
from benchmarks.tasks import app
from tests.support.daemons import free_port, is_listening

SECONDS = 5
RATE = "Requests a second"
QUERY = "/?delay=3600&operate=build&village=7&house=farm"
SCRIPT = """
wrk.method = "POST"
wrk.body = '{"task": "build", "delay": 3600, "payload": {"village": 7, "house": "farm"}}'
"""


def run() -> Table:
    """Synced accepts a second over HTTP, from `wrk` on 64 connections"""
    install.require(["wrk"])
    empty, short, long = [], [], []
    for _ in range(ROUNDS):
        empty.append(_empty())
        short.append(_betimes(QUERY, posts=False))
        long.append(_betimes("/v1/jobs", posts=True))
    table = Table("Server", notes=[f"{install.version('Granian')}."])
    table.add(bare := "An empty handler on Granian", {RATE: empty})
    for form, rates in (("the short form", short), ("POST /v1/jobs", long)):
        table.add(name := f"Betimes, {form}", {RATE: rates})
        share = table.median(name, RATE) / table.median(bare, RATE)
        table.target(f"35% of the empty handler, by {form}", f"{share:.0%}", share >= 0.35)
    return table


def _betimes(path: str, *, posts: bool) -> float:
    with harness.scratch() as folder, harness.server(folder) as (_, port):
        answered, rate = _load(folder, port, path, posts)
        assert app.jobs.count(task="build") >= answered
    return rate


def _empty() -> float:
    port = free_port()
    command = ("granian", "--interface=asginl", "--loop=uvloop", "--http=1", "--no-ws")
    with (
        harness.scratch() as folder,
        harness.process(folder, *command, f"--port={port}", "benchmarks.work:empty"),
    ):
        harness.until(lambda: is_listening(port))
        return _load(folder, port, QUERY, posts=False)[1]


def _load(folder: Path, port: int, path: str, posts: bool) -> tuple[int, float]:
    script = folder / "request.lua"
    script.write_text(SCRIPT if posts else "")
    command = [
        "wrk",
        "-t1",
        "-c64",
        f"-d{SECONDS}s",
        f"-s{script}",
        f"http://127.0.0.1:{port}{path}",
    ]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in report and "Socket errors" not in report, report
    [(answered, rate)] = re.findall(r"(\d+) requests in.*Requests/sec: +([\d.]+)", report, re.S)
    return int(answered), float(rate)
