"""Jobs accepted over HTTP, each synced before its answer. The load comes from wrk."""

import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import ROUNDS, spread, verdict
from benchmarks.tasks import app
from tests.support.daemons import free_port, is_listening

SECONDS = 5
QUERY = "/?delay=3600&operate=build&village=7&house=farm"
SCRIPT = """
wrk.method = "POST"
wrk.body = '{"task": "build", "delay": 3600, "payload": {"village": 7, "house": "farm"}}'
"""


def run() -> None:
    """requests a second on 64 connections, beside an empty ASGI handler on Granian"""
    if not shutil.which("wrk"):
        sys.exit("this benchmark needs wrk: apt-get install wrk, or brew install wrk")
    rates: dict[str, list[float]] = {"empty handler": [], "short form": [], "POST /v1/jobs": []}
    for _ in range(ROUNDS):
        rates["empty handler"].append(_empty())
        rates["short form"].append(_betimes(QUERY, posts=False))
        rates["POST /v1/jobs"].append(_betimes("/v1/jobs", posts=True))
    for name, values in rates.items():
        print(f"  {name:<14} {spread(values)}")
    empty = statistics.median(rates.pop("empty handler"))
    for name, values in rates.items():
        share = statistics.median(values) / empty
        verdict(f"{name} at 35% of the empty handler ({share:.0%})", share >= 0.35)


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
        harness.process(folder, *command, f"--port={port}", "benchmarks.peers:empty"),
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
