"""The same measure on every entrant in turn, round after round."""

import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache

from benchmarks import install, servers
from benchmarks.entrants import Entrant
from benchmarks.harness import ROUNDS, scratch_folder
from benchmarks.table import Table, number
from benchmarks.trial import Broken, Trial, trial
from tests.support.databases import Server

Measure = Callable[[Trial], Mapping[str, float]]
Rivals = Callable[[Entrant], bool]
"""Chooses the peers of which the best is a target's yardstick."""

CLOSE = 1.5
_SERVERS = {"redis": "Redis", "postgres": "PostgreSQL"}


def anyone(entrant: Entrant) -> bool:
    return True


class Race:
    def __init__(self, entrants: Sequence[Entrant], *, lower_wins: bool = False) -> None:
        self.entrants = entrants
        self.figures: dict[Entrant, dict[str, list[float]]] = {each: {} for each in entrants}
        self._faults: dict[Entrant, Counter[str]] = {each: Counter() for each in entrants}
        self._sign = 1 if lower_wins else -1

    def run(self, measure: Measure, *yardsticks: Rivals) -> None:
        """All run once. Then Betimes goes on, with the peers that a verdict may rest on."""
        with self.stage() as take:
            for each in self.entrants:
                take(each, measure)
            for _ in range(ROUNDS - 1):
                for each in self.contenders(yardsticks):
                    take(each, measure)

    @contextmanager
    def stage(self) -> Iterator[Callable[[Entrant, Measure], None]]:
        """Gives a function that takes one measurement, on a new store."""
        _prepare(self.entrants)
        with ExitStack() as stack:
            postgresql = cache(lambda: stack.enter_context(servers.postgresql()))
            yield lambda entrant, measure: self._take(entrant, measure, postgresql)

    def contenders(self, yardsticks: Sequence[Rivals]) -> list[Entrant]:
        chosen = {each for each in self.entrants if not each.is_peer}
        for column in {column for figures in self.figures.values() for column in figures}:
            for rivals in yardsticks:
                leaders = self.ranked(column, rivals)[:2]
                figures = [self.median(each, column) for each in leaders]
                is_close = figures and 0 < max(figures) <= CLOSE * min(figures)
                chosen.update(leaders if is_close else leaders[:1])
        return [each for each in self.entrants if each in chosen]

    def ranked(self, column: str, rivals: Rivals = anyone) -> list[Entrant]:
        peers = [e for e in self.entrants if e.is_peer and rivals(e) and column in self.figures[e]]
        return sorted(peers, key=lambda each: self._sign * self.median(each, column))

    def median(self, entrant: Entrant, column: str) -> float:
        return statistics.median(self.figures[entrant][column])

    def table(self) -> Table:
        """Best first, with the verdict on whether every job ran."""
        table = Table("Entrant")
        first = next((column for figures in self.figures.values() for column in figures), "")
        placed = [each for each in self.entrants if first in self.figures[each]]
        placed.sort(key=lambda each: self._sign * self.median(each, first))
        for each in dict.fromkeys([*placed, *self.entrants]):
            table.add(each.name, self.figures[each])
            table.add(each.name, {"Synced": "yes" if each.is_synced else "no"})
        faults = {each: found for each, found in self._faults.items() if found}
        for each, found in faults.items():
            said = ", ".join(f"{count:,} {fault}" for fault, count in found.items())
            table.notes.append(f"{each.name}: {said}.")
        is_clean = all(each.is_peer for each in faults)
        if any(each.family == "Betimes" for each in self.entrants):
            table.target("Betimes runs every job once, and none early", "", is_clean)
        if is_clean:
            table.notes.append(f"Every {'other ' * bool(faults)}job ran once, and none early.")
        names = [each.family for each in self.entrants if each.is_peer]
        names += ["Node"] * ("BullMQ" in names)
        names += [_SERVERS[each.store] for each in self.entrants if each.store in _SERVERS]
        if names:
            table.notes.append(", ".join(map(install.version, dict.fromkeys(names))) + ".")
        return table

    def judge(
        self, table: Table, ours: Entrant, column: str, rivals: Rivals, factor: float, wanted: str
    ) -> None:
        """Is Betimes `factor` times as good as the best of these rivals? Both must have run."""
        if column not in self.figures.get(ours, {}) or not (ranked := self.ranked(column, rivals)):
            return
        mine, theirs = self.median(ours, column), self.median(ranked[0], column)
        is_met = mine * factor <= theirs if self._sign > 0 else mine >= factor * theirs and mine > 0
        ratio = f"{number(mine / theirs)} times" if theirs else f"{number(mine)} against 0 for"
        failed = [e for e in self.entrants if self._faults[e] and e.is_peer and rivals(e)]
        caveat = "".join(f"; {each.name} gave no figure" for each in failed if each not in ranked)
        table.target(wanted, f"{ratio} {ranked[0].name}{caveat}", is_met)

    def _take(self, entrant: Entrant, measure: Measure, postgresql: Callable[[], Server]) -> None:
        began = time.perf_counter()
        with scratch_folder() as folder, ExitStack() as stack:
            if entrant.store == "postgres":
                store = stack.enter_context(servers.database(postgresql()))
            elif entrant.store in ("redis", "beanstalkd"):
                store = stack.enter_context(servers.broker(entrant.store, folder, entrant.server))
            else:
                store = str(folder / "store.db") if entrant.store == "sqlite" else ""
            try:
                current = stack.enter_context(trial(entrant, folder, store))
                figures = measure(current)
            except Broken as error:
                self._faults[entrant][f"run failed ({str(error).splitlines()[0]})"] += 1
                print(f"  {entrant.name}: {error}", flush=True)
                return
        self._faults[entrant] += current.faults
        for column, value in figures.items():
            self.figures[entrant].setdefault(column, []).append(value)
        said = "; ".join(f"{column}: {number(value)}" for column, value in figures.items())
        print(f"  [{time.perf_counter() - began:4.1f} s] {entrant.name}: {said}", flush=True)


def _prepare(entrants: Sequence[Entrant]) -> None:
    programs = {"redis": ["redis-server"], "beanstalkd": ["beanstalkd"], "node": ["node", "npm"]}
    needs = {need for each in entrants for need in (each.store, each.runtime)}
    install.require(program for need in needs for program in programs.get(need, []))
    if "postgres" in needs:
        install.version("PostgreSQL")
    if "peers" in needs:
        install.python_peers()
    if "node" in needs:
        install.node_peers()
