"""The visit counter on SQLite, beside nginx's `empty_gif` and GoAccess."""

import json
import random
import re
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from pathlib import Path

import psutil

from benchmarks.harness import ROUNDS, process, scratch, until
from benchmarks.install import require, version
from benchmarks.table import Table, shown
from betimes import App
from betimes.counter import reports, sites
from betimes.counter.database import Database
from betimes.counter.fold import fold
from betimes.counter.hits import NONE, day_and_hour
from betimes.counter.jobs import CounterJobs
from tests.support.daemons import find, free_port, is_listening
from tests.support.proxies import nginx_with
from tests.support.site import request

SITE = "example.com"
SECONDS = 10
EMPTY_GIF = "server { listen 80; access_log hits; location / { empty_gif; } }"
AGENTS = [
    f"Mozilla/5.0 ({system}) AppleWebKit/537.36 (KHTML, like Gecko) "
    f"Chrome/{release}.0.0.0 Safari/537.36"
    for system in (
        "Windows NT 10.0; Win64; x64",
        "X11; Linux x86_64",
        "Linux; Android 10; K",
        "Macintosh; Intel Mac OS X 10_15_7",
    )
    for release in range(100, 150)
]

# 100,000 visitors on 200 user agents, 5,000 pages and 500 referrers. wrk makes them beforehand.
SCRIPT = """
local agents, requests, at = {%s}, {}, 0
function init()
  for n = 1, 200000 do
    local who = math.random(100000)
    requests[n] = wrk.format("GET", string.format(
      "/hit.gif?site=example.com&path=%%%%2Fpages%%%%2F%%d&ref=https://r%%d.example&screen=1920x1080",
      5000 ^ math.random(), 500 ^ math.random()
    ), {
      ["Host"] = "localhost", ["User-Agent"] = agents[who %% #agents + 1],
      ["Accept-Language"] = "en-GB,en;q=0.9", ["Connection"] = "%s",
      ["X-Forwarded-For"] =
        string.format("%%d.%%d.%%d.9", 20 + who %% 80, who / 80 %% 250, who / 20000)
    })
  end
end
function request() at = at %% #requests + 1; return requests[at] end
"""


def hits() -> Table:
    """Hits a second on 64 connections, synced and being folded, beside `empty_gif` with a log"""
    require(["wrk"])
    rates: dict[tuple[str, str], list[float]] = {}
    ages, delays = [], []
    for _ in range(ROUNDS):
        for connection in ("keep-alive", "close"):
            with scratch() as folder:
                with nginx_with(EMPTY_GIF, "listen 80;", "worker_processes auto;") as port:
                    rate, _ = _load(folder, port, connection)
                    rates.setdefault((connection, "nginx"), []).append(rate)
                with _counter(folder) as (engine, port, _):
                    delays.append(_hit_to_report(engine, port))
                    with _watching(engine) as seen:
                        rate, answered = _load(folder, port, connection)
                    ages.append(max(seen))
                    rates.setdefault((connection, "Betimes"), []).append(rate)
                    until(lambda engine=engine: not engine.backlog_age())
                    assert answered < _views(engine.database) <= answered + 65
    table = Table("Server")
    columns = {"keep-alive": "Hits a second", "close": "With a new connection for each"}
    for (connection, name), values in rates.items():
        table.add(name, {columns[connection]: values, "Synced": "no" if name == "nginx" else "yes"})
    ratio = statistics.median(rates["keep-alive", "Betimes"]) / statistics.median(
        rates["keep-alive", "nginx"]
    )
    table.target("A sixth of nginx", f"{ratio:.0%}", ratio >= 1 / 6)
    table.target("Under that load, no hit waits 2 s", f"{max(ages):.2f} s", max(ages) < 2)
    table.target("At rest, a hit is reported within 2 s", f"{shown(delays)} s", max(delays) < 2)
    table.notes.append(f"{version('nginx')}.")
    return table


def importing() -> Table:
    """Lines a second of a 1,000,000-line log in which two thirds are views, with start-up"""
    count, goaccess = 1_000_000, find("goaccess", "goaccess")
    rates: dict[str, list[float]] = {"Betimes": [], "GoAccess": []}
    with scratch() as folder:
        (log := folder / "access.log").write_text("".join(_log_lines(count)))
        for number in range(ROUNDS):
            with _database(store := folder / f"{number}.db"):
                pass
            commands = {
                "Betimes": [
                    sys.executable,
                    "-m",
                    "betimes",
                    "counter",
                    "import",
                    SITE,
                    log,
                    "--db",
                    store,
                    "--json",
                ],
                "GoAccess": [goaccess, log, "--log-format=COMBINED", "--no-progress", "-o", "json"],
            }
            for name, command in commands.items():
                began = time.perf_counter()
                said = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
                rates[name].append(count / (time.perf_counter() - began))
                assert count == (said.get("lines") or said["general"]["valid_requests"])
    table = Table(rows={name: {"Lines a second": values} for name, values in rates.items()})
    ours, theirs = map(statistics.median, rates.values())
    table.target("At least GoAccess", f"{ours / theirs:.2f} times", ours >= theirs)
    table.notes.append(f"{version('GoAccess')}.")
    return table


def reporting() -> Table:
    """Each 30-day report over 10,000,000 hits, in the caller's process"""
    table = Table("Report")
    chance, first = random.Random(0), int(time.time()) // 86_400 * 1_440 - 29 * 1_440
    weights = list(accumulate(1 / rank for rank in range(1, 5_001)))
    with scratch() as folder, _database(folder / "betimes.db") as (database, site):
        for part in range(200):
            when = day_and_hour("UTC", first + part * 216)
            pages, hosts = (
                chance.choices(range(5_000), cum_weights=weights, k=50_000) for _ in "ab"
            )
            with database.write() as db:
                fold(
                    db,
                    (
                        (
                            site.id,
                            when[0],
                            "view" if n % 50 else "goal",
                            who := chance.randrange(100_000),
                            when[1],
                            f"/pages/{pages[n]}",
                            f"r{hosts[n]}.example",
                            NONE,
                            f"C{who % 200}",
                            f"{who % 500}x1080",
                            f"B{who % 40}",
                            f"S{who % 9}",
                            f"l{who % 60}",
                        )
                        for n in range(50_000)
                    ),
                )
        slowest = 0.0
        for by in reports.BY:
            times = []
            for _ in range(ROUNDS):
                began = time.perf_counter()
                with database.read() as db:
                    rows = reports.report(db, site, by, reports.period(site))
                times.append((time.perf_counter() - began) * 1000)
            table.add(by, {"Rows": f"{len(rows):,}", "Time, ms": times})
            slowest = max(slowest, statistics.median(times))
    table.target("The slowest under 50 ms", f"{slowest:.0f} ms", slowest < 50)
    return table


def idle() -> Table:
    """Resident memory of an idle counter's three processes, and their CPU over 20 s after a hit"""
    with scratch() as folder, _counter(folder) as (engine, port, pid):
        _hit_to_report(engine, port)
        family = [parent := psutil.Process(pid), *parent.children(recursive=True)]
        before = sum(sum(each.cpu_times()[:2]) for each in family)
        time.sleep(20)
        share = (sum(sum(each.cpu_times()[:2]) for each in family) - before) / 20
        size = sum(each.memory_info().rss for each in family) / 1e6
    table = Table(rows={"Betimes": {"Memory, MB": size, "% of a core": share * 100}})
    table.target("Under 1% of a core", f"{share:.2%}", share < 0.01)
    table.target("Under 200 MB", f"{size:.0f} MB", size < 200)
    return table


@contextmanager
def _database(path: Path) -> Iterator[tuple[Database, sites.Site]]:
    database = Database(App(path))
    with database.write() as db:
        site = sites.add(db, SITE)
    yield database, site
    database.app.close()


@contextmanager
def _counter(folder: Path) -> Iterator[tuple[CounterJobs, int, int]]:
    port = free_port()
    command = ("betimes", "counter", "serve", "-p", str(port), "--trusted-proxy", "127.0.0.1")
    with _database(folder / "betimes.db") as (database, _), process(folder, *command) as child:
        until(lambda: is_listening(port))
        yield CounterJobs(database.app), port, child.pid


def _load(folder: Path, port: int, connection: str) -> tuple[float, int]:
    (script := folder / "hits.lua").write_text(SCRIPT % (json.dumps(AGENTS)[1:-1], connection))
    command = [find("wrk", "wrk"), "-t1", "-c64", f"-d{SECONDS}s", "-s", script]
    said = subprocess.check_output([*command, f"http://127.0.0.1:{port}"], text=True)
    assert "Non-2xx" not in said, said
    answered = int(re.findall(r"(\d+) requests in", said)[0])
    return float(re.findall(r"Requests/sec: +([\d.]+)", said)[0]), answered


@contextmanager
def _watching(engine: CounterJobs) -> Iterator[list[float]]:
    ages, is_over = [0.0], threading.Event()

    def watch() -> None:
        while not is_over.wait(0.25):
            ages.append(engine.backlog_age())

    (thread := threading.Thread(target=watch)).start()
    try:
        yield ages
    finally:
        is_over.set()
        thread.join()


def _views(database: Database) -> int:
    with database.read() as db:
        return reports.totals(db, sites.get(db, SITE), reports.ALL_TIME)["views"]


def _hit_to_report(engine: CounterJobs, port: int) -> float:
    began = time.perf_counter()
    request(port, "GET", f"/hit.gif?site={SITE}", headers={"User-Agent": AGENTS[0]})
    return until(lambda: _views(engine.database)) - began


def _log_lines(count: int) -> Iterator[str]:
    """Ten days of 100,000 visitors. Two lines in three are views, far more than in most logs."""
    chance, start = random.Random(0), datetime(2030, 1, 1, tzinfo=UTC)
    for number in range(count):
        who, roll = chance.randrange(100_000), chance.random()
        when = start + timedelta(seconds=number * 864_000 / count)
        path = f"/pages/{5_000 ** chance.random():.0f}" if roll < 0.75 else f"/img/{who % 300}.png"
        agent = AGENTS[who % len(AGENTS)] if who % 20 else "Googlebot/2.1"
        yield (
            f"{20 + who % 80}.{who // 80 % 250}.{who // 20_000}.9 - - "
            f"[{when:%d/%b/%Y:%H:%M:%S %z}] "
            f'"GET {path} HTTP/1.1" {404 if roll < 0.05 else 200} {who} '
            f'"https://r{500 ** chance.random():.0f}.example/" "{agent}"\n'
        )
