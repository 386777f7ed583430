"""How late timers start, beside the peers: a few, many a second, and all at once."""

import random
from collections.abc import Sequence

from benchmarks.entrants import BARE, PGQUEUER, POSTGRES, SQLITE, Entrant, entered
from benchmarks.harness import ROUNDS, SCALE, percentile, scaled
from benchmarks.race import Race, anyone, has_store
from benchmarks.table import Table, number
from benchmarks.trial import Broken, Trial

P50, P99, RATE, LAST = "p50, ms", "p99, ms", "Timers a second", "Seconds"

LOWEST_RATE, HIGHEST_RATE, LIMIT_MS = 250, 512_000, 10
CROWD = 100_000


def lateness() -> Table:
    """Lateness of 1,000 timers at random over 10 s"""
    race = Race(entered("timers", BARE), lower_wins=True)

    def measure(trial: Trial) -> dict[str, float]:
        trial.warm_up()
        return sparse(trial, seed=len(race.figures[trial.entrant].get(P50, [])))

    race.run(measure, anyone, has_store)
    table = race.table()
    for column, name, margin in ((P50, "p50", 0.3), (P99, "p99", 1)):
        _judge(race, table, column, 4, f"{name} a quarter of the best peer's")
        if race.figures.get(SQLITE) and race.figures.get(BARE):
            gap = race.median(SQLITE, column) - race.median(BARE, column)
            wanted = f"{name} within {margin} ms of the bare wait"
            table.target(wanted, f"{gap:+.2f} ms", gap <= margin)
    if race.figures.get(POSTGRES):
        p50 = race.median(POSTGRES, P50)
        table.target("On PostgreSQL, p50 under 1 ms", f"{number(p50)} ms", p50 < 1)
    wanted = "On PostgreSQL, p99 a tenth of PgQueuer's"
    race.judge(table, POSTGRES, P99, lambda e: e is PGQUEUER, 10, f"{wanted} at its defaults")
    race.judge(table, POSTGRES, P99, lambda e: e.family == "PgQueuer", 10, f"{wanted} at its best")
    return table


def rate() -> Table:
    """The most timers a second with p99 lateness under 10 ms"""
    race = Race(entered("timers"))

    def measure(trial: Trial) -> dict[str, float]:
        trial.warm_up()
        before = race.figures[trial.entrant].get(RATE, [0])[-1]
        return {RATE: _climb(trial, max(before / 2, LOWEST_RATE), leap=2 if before else 4)}

    race.run(measure, anyone, has_store)
    table = race.table()
    _judge(race, table, RATE, 5, "5 times the best peer")
    table.notes.insert(0, f"0 means that p99 was over {LIMIT_MS} ms at {LOWEST_RATE} a second.")
    return table


def instant() -> Table:
    """Seconds until the last of 100,000 timers that are due at one instant starts"""
    race, crowd = Race(entered("instant"), lower_wins=True), scaled(CROWD)
    forecasts: dict[Entrant, float] = {}

    def sample_size(entrant: Entrant) -> int:
        return scaled(entrant.backlog // 2)

    def sample(trial: Trial) -> dict[str, float]:
        first, last = _crowd(trial, count := sample_size(trial.entrant))
        forecasts[trial.entrant] = first + (last - first) * crowd / count
        return {}

    def measure(trial: Trial) -> dict[str, float]:
        return {LAST: _crowd(trial, crowd)[1]}

    with race.stage() as take:
        for each in race.entrants:
            if each.is_peer:
                take(each, sample)
        # The best two always run in full, and so does any that might beat the better of them.
        hopefuls = sorted(forecasts, key=forecasts.__getitem__)
        for place, each in enumerate(hopefuls):
            leaders = race.ranked(LAST, has_store)
            if place < 2 or not leaders or forecasts[each] < 2 * race.median(leaders[0], LAST):
                take(each, measure)
        for round_ in range(ROUNDS):
            for each in race.contenders([anyone, has_store] if round_ else []):
                take(each, measure)
    table = race.table()
    for each in hopefuls:
        if not race.figures[each]:
            forecast = f"about {forecasts[each]:,.0f}, going by {sample_size(each):,} timers"
            table.rows[each.name] = table.rows.pop(each.name) | {LAST: forecast}
    _judge(race, table, LAST, 3, "A third of the best peer's time")
    return table


def sparse(trial: Trial, seed: int) -> dict[str, float]:
    late = trial.fire(scatter(scaled(1_000), seed, 10 * SCALE))[0].late
    return {P50: percentile(late, 50), P99: percentile(late, 99)}


def scatter(count: int, seed: int, seconds: float = 10) -> Sequence[float]:
    """In random order, so that jobs do not fall due in the order in which they are stored."""
    generator = random.Random(seed)
    return [generator.uniform(0, seconds) for _ in range(count)]


def _judge(race: Race, table: Table, column: str, factor: float, wanted: str) -> None:
    race.judge(table, SQLITE, column, anyone, factor, wanted)
    if not all(map(has_store, race.ranked(column)[:1])):
        wanted += ", of those whose jobs outlive the worker"
        race.judge(table, SQLITE, column, has_store, factor, wanted)


def _climb(trial: Trial, rate: float, leap: float) -> float:
    """Go up in leaps until a step fails, and then halve the gap until it is under a fifth."""
    held, failed = 0.0, 0.0
    while LOWEST_RATE <= rate <= HIGHEST_RATE and not (held and failed and failed < 1.2 * held):
        if _holds(trial, round(rate)):
            held = rate
        else:
            failed = rate
        if held and failed:
            rate = (held * failed) ** 0.5
        else:
            rate = rate * (leap if rate < 4_000 else 2) if held else rate / 2
    return held


def _holds(trial: Trial, rate: int) -> bool:
    """One second at this rate. A near miss gets a second try, since one stall can cause it."""
    for seed in range(2):
        outcome, dues = trial.fire(scatter(rate, seed, seconds=1))
        # A producer that falls behind has spread its timers out, and so offered a lower rate.
        if len(outcome.late) < rate or max(dues) - min(dues) > 1.05:
            return False
        if percentile(outcome.late, 99) < LIMIT_MS:
            return True
        if percentile(outcome.late, 50) > LIMIT_MS:
            break
    return False


def _crowd(trial: Trial, count: int) -> tuple[float, float]:
    """Seconds from the instant to the first start, and to the last."""
    trial.warm_up(max(count // 20, 200))
    late = trial.fire([0] * count)[0].late
    if len(late) < count:
        raise Broken(f"dropped {count - len(late):,} of {count:,} timers")
    return min(late) / 1000, max(late) / 1000
