"""How late timers start, beside the peers: a few, many a second, and all at once."""

import math
import random
from collections.abc import Sequence

from benchmarks.entrants import BARE, PGQUEUER, POSTGRES, SQLITE, Entrant, entered
from benchmarks.harness import ROUNDS, SCALE, percentile, scaled
from benchmarks.race import CLOSE, Race, anyone
from benchmarks.table import Table, number
from benchmarks.trial import Broken, Trial

P50, P99, RATE, LAST = "p50, ms", "p99, ms", "Timers a second", "Seconds"

LOWEST_RATE, HIGHEST_RATE, LIMIT_MS = 250, 512_000, 10
STEP_LIMIT = 6
CROWD, SAMPLE_SECONDS = 100_000, 4


def lateness() -> Table:
    """Lateness of 1,000 timers at random over 10 s"""
    race = Race(entered("timers", BARE), lower_wins=True)

    def measure(trial: Trial) -> dict[str, float]:
        trial.warm_up()
        return sparse(trial, seed=len(race.figures[trial.entrant].get(P50, [])))

    race.run(measure, anyone, _stores_any_time)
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

    race.run(measure, anyone, _stores_any_time)
    table = race.table()
    _judge(race, table, RATE, 5, "5 times the best peer")
    table.notes.insert(0, f"0 means that p99 was over {LIMIT_MS} ms at {LOWEST_RATE} a second.")
    return table


def instant() -> Table:
    """Seconds until the last of 100,000 timers that are due at one instant starts"""
    race, crowd = Race(entered("instant"), lower_wins=True), scaled(CROWD)
    forecasts: dict[Entrant, float] = {}
    samples: dict[Entrant, int] = {}

    def sample(trial: Trial) -> dict[str, float]:
        late = _crowd(trial, scaled(trial.entrant.backlog // 2), SAMPLE_SECONDS)
        samples[trial.entrant] = len(late)
        forecasts[trial.entrant] = min(late) + (max(late) - min(late)) * crowd / len(late)
        print(f"  forecast from {len(late):,} timers: {number(forecasts[trial.entrant])} s")
        return {}

    def measure(trial: Trial) -> dict[str, float]:
        if len(late := _crowd(trial, crowd)) < crowd:
            raise Broken(f"dropped {crowd - len(late):,} of {crowd:,} timers")
        return {LAST: max(late)}

    with race.stage() as take:
        for each in race.entrants:
            if each.is_peer:
                take(each, sample)
        hopefuls = sorted(forecasts, key=forecasts.__getitem__)
        for rivals in (anyone, _stores_any_time):
            for each in filter(rivals, hopefuls):
                leaders = race.ranked(LAST, rivals)
                might_win = not leaders or forecasts[each] < CLOSE * race.median(leaders[0], LAST)
                if might_win and not race.figures[each]:
                    take(each, measure)
        for round_ in range(ROUNDS):
            for each in race.contenders([anyone, _stores_any_time] if round_ else []):
                take(each, measure)
    table = race.table()
    for each in hopefuls:
        if not race.figures[each]:
            forecast = f"about {number(forecasts[each])}, going by the first {samples[each]:,}"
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


def _stores_any_time(entrant: Entrant) -> bool:
    """Not so a worker's memory, nor beanstalkd, which keeps time only for a paced caller."""
    return entrant.store not in ("memory", "beanstalkd")


def _judge(race: Race, table: Table, column: str, factor: float, wanted: str) -> None:
    race.judge(table, SQLITE, column, anyone, factor, wanted)
    if not all(map(_stores_any_time, race.ranked(column)[:1])):
        wanted += ", of those that store a timer for any instant"
        race.judge(table, SQLITE, column, _stores_any_time, factor, wanted)


def _climb(trial: Trial, rate: float, leap: float) -> float:
    """Go up in leaps until a step fails, and then halve the gap until it is under a fifth."""
    held, failed = 0.0, 0.0
    while LOWEST_RATE <= rate <= HIGHEST_RATE and not (held and failed and failed < 1.2 * held):
        if (holds := _holds(trial, round(rate))) is None:
            break
        if holds:
            held = rate
        else:
            failed = rate
        if held and failed:
            rate = (held * failed) ** 0.5
        else:
            rate = rate * (leap if rate < 4_000 else 2) if held else rate / 2
    return held


def _holds(trial: Trial, rate: int) -> bool | None:
    """One second at this rate. A near miss gets a second try, since one stall can cause it.

    None if timers were left unrun, after which this store can measure nothing more.
    """
    for seed in range(2):
        outcome, dues = trial.fire(scatter(rate, seed, seconds=1), limit=STEP_LIMIT)
        if len(outcome.late) < rate:
            return None
        # A producer that falls behind has spread its timers out, and so offered a lower rate.
        if max(dues) - min(dues) > 1.05:
            return False
        if percentile(outcome.late, 99) < LIMIT_MS:
            return True
        if percentile(outcome.late, 50) > LIMIT_MS:
            break
    return False


def _crowd(trial: Trial, count: int, limit: float = math.inf) -> list[float]:
    """Seconds from the instant to each start."""
    trial.warm_up(max(count // 50, 100))
    return [late / 1000 for late in trial.fire([0] * count, limit)[0].late]
