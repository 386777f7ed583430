"""The command: `python -m soak`."""

import argparse
import math
import shutil
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

from soak import campaign, checker, history, mutants, summary, volume

SHOWN_PER_RULE = 5


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m soak", description="Run the fault campaign.")
    parser.add_argument("--store", choices=["sqlite", "cluster", "both"], default="both")
    parser.add_argument("--seconds", type=float, help="of faults, on each store (default: 60)")
    parser.add_argument("--faults", type=int, help="go on until there are so many, on each store")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", action="store_true", help="keep a sound history too")
    parser.add_argument("--mutant", choices=mutants.ALL, action="append", default=[])
    parser.add_argument("--check", type=Path, metavar="HISTORY", help="only judge this file")
    given = parser.parse_args()
    if given.check:
        return int(not judge(given.check))
    for name in given.mutant:
        if given.store != (store := mutants.store_for([name])):
            parser.error(f"--mutant {name} needs --store {store}")
    seconds = given.seconds or (math.inf if given.faults else 60)
    length = campaign.Length(seconds, given.faults or math.inf)
    if refusal := volume.enter_namespace():
        print(f"No volume can be mounted, so none is filled: {refusal}")
    # So that the nodes are ended too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = 0
    for store in ("sqlite", "cluster") if given.store == "both" else (given.store,):
        folder = Path(tempfile.mkdtemp(prefix=f"soak-{store}-"))
        print(f"{store}, seed {given.seed}, in {folder}", flush=True)
        is_sound = judge(campaign.run(store, length, given.seed, folder, given.mutant))
        if is_sound and not given.keep:
            shutil.rmtree(folder)
        else:
            print(f"  the history and the logs are kept in {folder}")
        status |= not is_sound
    return status


def judge(path: Path) -> bool:
    events = list(history.read(path))
    print(*summary.lines(events), sep="\n")
    counts: Counter[str] = Counter()
    for violation in checker.check(events):
        counts[violation.rule] += 1
        if counts[violation.rule] <= SHOWN_PER_RULE:
            print(
                f"  VIOLATION of promise {violation.promise}, {violation.rule}: {violation.detail}"
            )
    print(f"  {counts.total():,} violations", *([dict(counts)] if counts else []), flush=True)
    # An engine that refuses everything breaks no promise.
    if is_idle := not any(each["kind"] == "delivery" for each in events):
        print("  FAILED: no job went from HTTP to a webhook, so this campaign shows nothing")
    return not counts and not is_idle


if __name__ == "__main__":
    sys.exit(main())
