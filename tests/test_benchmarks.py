"""The benchmarks' own bookkeeping, with no peer installed."""

import json
import re
from array import array
from xml.etree import ElementTree

import pytest

from benchmarks import ledger, report
from benchmarks.__main__ import PARTS
from benchmarks.entrants import SQLITE, Entrant
from benchmarks.harness import ROOT
from benchmarks.install import Missing
from benchmarks.race import Race, anyone
from benchmarks.table import Table

PAGE = "Before.\n\n<!-- drain -->old<!-- /drain -->\n\n<!-- drain-two -->kept<!-- /drain-two -->\n"


@pytest.fixture
def page(tmp_path):
    (tmp_path / "docs").mkdir()
    (path := tmp_path / "docs/performance.md").write_text(PAGE)
    return path


@pytest.fixture
def table():
    table = Table("Entrant")
    table.add("Betimes", {"Rate": [30_049, 10_000, 20_000], "Synced": "yes"})
    table.add(r"A <peer> & \1", {"Rate": [0.5], "Synced": "no"})
    table.target("Twice", "1.9 times", False)
    return table


def test_a_part_rewrites_its_own_table_and_no_other(tmp_path, page, table):
    report.publish(tmp_path, "drain", "Jobs", table)
    text = page.read_text()
    assert "| Betimes | 20,000 (10,000 to 30,000) | yes | 3 |" in text
    assert r"| A <peer> & \1 | 0.5 | no | 1 |" in text
    assert "| Twice | 1.9 times | **missed** |" in text
    assert text.startswith("Before.") and "-->kept<!--" in text and "old" not in text
    report.publish(tmp_path, "drain", "Jobs", table)
    assert page.read_text() == text


def test_a_new_part_goes_at_the_end_with_its_chart_and_its_rounds(tmp_path, page, table):
    report.publish(tmp_path, "new", "Jobs", table)
    assert page.read_text().startswith(PAGE) and "(charts/new.svg)" in page.read_text()
    words = set(ElementTree.parse(tmp_path / "docs/charts/new.svg").getroot().itertext())
    assert {"Betimes", r"A <peer> & \1", "20,000", "Rate (logarithmic scale)"} <= words
    kept = json.loads((tmp_path / "benchmarks/results/new.json").read_text())
    assert kept["rows"] == table.rows


def test_every_part_has_a_place_on_the_page():
    places = re.findall(r"<!-- /(\S+) -->", (ROOT / "docs/performance.md").read_text())
    assert sorted(places) == sorted(PARTS)


@pytest.mark.parametrize(
    ("notes", "faults"),
    [
        ([(0, 5.0), (1, 10.0)], {}),
        ([(0, 5.0)], {"never ran": 1}),
        ([(0, 5.0), (0, 6.0)], {"never ran": 1, "ran again or unasked": 1}),
        ([(0, 5.0), (1, 10.1), (1, 9.999)], {"ran early": 1, "ran again or unasked": 1}),
        ([(0, 5.0), (1, 10.0), (7, 10.0)], {"ran again or unasked": 1}),
    ],
)
def test_a_job_that_is_dropped_early_or_repeated_is_noticed(notes, faults):
    assert ledger.check({0: None, 1: 10.0}, notes).faults == faults


def test_notes_are_gathered_from_every_process_and_read_once(tmp_path):
    (tmp_path / "ran.1").write_bytes(array("d", [0, 10.5]))
    (tmp_path / "ran.2").write_bytes(array("d", [1, 11.0, 2]))
    book = ledger.Ledger(tmp_path)
    outcome = book.collect({0: 10.0, 1: 10.0}, patience=5)
    assert sorted(outcome.late) == [500, 1000] and not outcome.faults
    assert book.collect({2: 10.0}, patience=0.1).faults == {"never ran": 1}


@pytest.mark.parametrize(("lower_wins", "best"), [(False, 2), (True, 0)])
def test_a_target_is_judged_against_the_best_setting(lower_wins, best):
    peers = [Entrant("Peer", f"setting {n}", "sqlite", 0) for n in range(3)]
    race, table = Race([SQLITE, *peers], lower_wins=lower_wins), Table()
    for entrant, figure in zip(race.entrants, (20, 1, 5, 100), strict=True):
        race.figures[entrant]["x"] = [figure]
    race.judge(table, SQLITE, "x", anyone, 3, "3 times")
    [(_, reached, is_met)] = table.targets
    assert reached.endswith(peers[best].name) and not is_met
    assert race.contenders([anyone]) == [SQLITE, peers[best]]


def test_missing_programs_are_named_with_their_debian_packages(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    race = Race([Entrant("BullMQ", "defaults", "redis", 0)])
    with pytest.raises(Missing, match="apt-get install nodejs npm redis-server"):
        race.run(dict)


def test_jobs_that_are_cut_off_are_not_called_dropped(tmp_path):
    (tmp_path / "ran.1").write_bytes(array("d", [0, 10.5]))
    outcome = ledger.Ledger(tmp_path).collect({0: 10.0, 1: 10.0}, patience=60, limit=0.1)
    assert outcome.late == [500] and not outcome.faults
