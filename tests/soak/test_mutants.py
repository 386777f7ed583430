"""The real campaign, on an engine that is broken on purpose and on one that is not."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from soak import checker, history, mutants
from tests.support.site import ROOT

pytestmark = [
    pytest.mark.soak,
    pytest.mark.skipif(sys.platform != "linux", reason="the campaign is for Linux"),
    pytest.mark.timeout(900),
]

# Those that share a campaign break different rules, and none of them another's.
CAMPAIGNS = [
    {},
    {
        "keeps-lost-claims": "abandoned",
        "reuses-webhook-ids": "webhook-id-reused",
        "conflicts-spend-attempts": "attempt-spent",
    },
    {
        "acknowledges-first": "lost",
        "open-door": "let-in",
        "hoards-input": "memory",
        "ignores-holds": "hold-lied",
        "ticks-retry-for-ever": "cron-silent",
    },
    {
        "fires-early": "early",
        "writes-outside": "not-once",
        "consumes-unserved": "consumed",
        "replace-spares-retries": "replace-lied",
        "resume-forgets-arrears": "resume-moved",
    },
    {
        "cancel-lies": "cancel-lied",
        "ignores-lanes": "lane-overlap",
        "hoards-jobs": "memory",
        "ignores-rates": "too-fast",
        "skips-ticks": "tick-missed",
    },
    {
        "no-fence": "stale",
        "newest-first": "not-oldest-first",
        "one-queue": "delayed",
        "forgets-keys": "once-twice",
        "bulk-misses-one": "bulk-miscounted",
    },
    {
        "crash-fails-neighbours": "neighbour-failed",
        "shift-reorders": "lane-jumped",
        "pins-the-log": "long-log",
    },
]


def rules_broken(names, folder):
    command = [sys.executable, "-m", "soak", "--seconds", "4", "--keep"]
    command += [f"--store={mutants.store_for(names)}", *(f"--mutant={name}" for name in names)]
    env = os.environ | {"TMPDIR": str(folder)}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    kept = re.search(r"are kept in (.*)", done.stdout)
    assert kept, done.stdout + done.stderr
    rules = {each.rule for each in checker.check(history.read(Path(kept[1], "history.jsonl")))}
    assert done.returncode == bool(rules)
    return rules


def test_every_mutant_is_caught_and_the_true_engine_is_not(tmp_path):
    assert {name for names in CAMPAIGNS for name in names} == set(mutants.ALL)
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda names: rules_broken(names, tmp_path), CAMPAIGNS))
    assert found[0] == set()
    missed = [
        name
        for expected, rules in zip(CAMPAIGNS, found, strict=True)
        for name, rule in expected.items()
        if rule not in rules
    ]
    assert missed == []
