"""`betimes pagestats` against a plain loop that reads, parses and writes with the same code."""

import itertools
import os
import shutil
import sqlite3
import statistics
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

from benchmarks.table import Table
from betimes.pagestats.database import Database
from betimes.pagestats.destination import Destination
from betimes.pagestats.files import Files
from betimes.pagestats.page import Entry
from betimes.pagestats.parse import parse
from betimes.pagestats.run import ROWS_PER_WRITE
from betimes.pagestats.sources import Folder

PAGES = Path("/usr/share/doc/python3.11/html")
COPIES = 4
COMMAND = ["betimes", "pagestats", "pages", "--out", "out.db"]
LOOP = ["benchmarks.pagestats"]


def run() -> Table:
    """`betimes pagestats` on Python's documentation, with start-up"""
    # Not at the top, where the loop's process would pay for importing them.
    from benchmarks.harness import ROUNDS, process, scratch
    from benchmarks.install import Missing

    if not PAGES.is_dir():
        raise Missing(f"it needs {PAGES}; on Debian, run: apt-get install python3.11-doc")

    def measure(arguments: list[str], watch_memory: bool = False) -> tuple[float, list[float]]:
        """Pages per second, start-up included, and peak megabytes."""
        (folder / "out.db").unlink(missing_ok=True)
        began = time.perf_counter()
        with process(folder, *arguments) as child:
            peak = _peak_memory(child) if watch_memory else []
            if child.wait():
                raise RuntimeError((folder / "log").read_text())
        seconds = time.perf_counter() - began
        with closing(sqlite3.connect(folder / "out.db")) as out:
            query = "SELECT count(*), sum(words) FROM page_stats WHERE error IS NULL"
            pages, words = out.execute(query).fetchone()
        if totals.setdefault(len(os.listdir(folder / "pages")), (pages, words)) != (pages, words):
            raise RuntimeError("two runs on the same pages gave different rows")
        return pages / seconds, peak

    totals: dict[int, tuple[int, int]] = {}
    with scratch() as folder:
        _copy_pages(folder, 1)
        _, small = measure(COMMAND, watch_memory=True)
        _copy_pages(folder, COPIES)
        rounds = [(measure(LOOP)[0], measure(COMMAND)[0]) for _ in range(ROUNDS)]
        _copy_pages(folder, 10)
        _, large = measure(COMMAND, watch_memory=True)
        _copy_pages(folder, 40)
        _, huge = measure(COMMAND, watch_memory=True)
    loop, ours = zip(*rounds, strict=True)
    ratio = statistics.median(ours) / statistics.median(loop)
    table = Table()
    table.add(f"Betimes, {totals[COPIES][0]:,} pages", {"Pages a second": ours})
    table.add("One loop on the same code", {"Pages a second": loop})
    for copies, (main, *workers) in ((1, small), (10, large), (40, huge)):
        peaks = {"Main process's peak, MB": main, "Largest parser's peak, MB": max(workers)}
        table.add(f"Betimes, {totals[copies][0]:,} pages", peaks)
    # A parser's peak is set by the largest page that it meets, and in one copy only one parser
    # meets the largest of all. So a sum would grow with no leak, and the highest is compared.
    growth = max(large[0] / small[0], max(large[1:]) / max(small[1:]))
    table.target("1.5 times the loop", f"{ratio:.2f} times", ratio >= 1.5)
    table.target("Memory within 25% at ten times the pages", f"{growth - 1:+.0%}", growth < 1.25)
    return table


def _copy_pages(folder: Path, copies: int) -> None:
    first = folder / "pages/0"
    if not first.exists():
        shutil.copytree(PAGES, first, ignore=_not_pages)
    for number in range(1, copies):
        with suppress(FileExistsError):
            shutil.copytree(first, first.with_name(str(number)), copy_function=os.link)


def _not_pages(parent: str, names: list[str]) -> list[str]:
    return [name for name in names if ".html" not in name and not Path(parent, name).is_dir()]


def _peak_memory(child: subprocess.Popen[bytes]) -> list[float]:
    """Each process's peak in megabytes, the main one first, as the kernel records it."""
    import psutil

    peaks = {}
    while child.poll() is None:
        with suppress(psutil.Error, OSError):
            for member in [psutil.Process(child.pid), *psutil.Process(child.pid).children(True)]:
                for line in Path(f"/proc/{member.pid}/status").read_text().splitlines():
                    if line.startswith("VmHWM:"):
                        peaks[member.pid] = int(line.split()[1]) * 1024 / 1e6
        time.sleep(0.1)
    return list(peaks.values())


def _loop() -> None:
    source, database = Folder("pages"), Database("out.db", "--out")
    files, destination = Files(source.root, 16_000_000), Destination(database, has_text_ids=False)
    entries = (Entry(ref, id, False, None) for id, (_, ref) in enumerate(source.listing(), 1))
    with database.connect() as connection:
        destination.claim(connection, source.name, fresh=False)
        while some := list(itertools.islice(entries, ROWS_PER_WRITE)):
            pages = [parse(read) for page in source.rows(some, None) for read in files.load(page)]
            destination.write(pages, connection)


if __name__ == "__main__":
    _loop()
