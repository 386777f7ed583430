import os
import pty
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from betimes import Pipeline


def test_the_report_counts_and_names_the_bottleneck(stage):
    before = Pipeline().filter(lambda n: n % 4, name="before")
    pipeline = stage(lambda n: time.sleep(0.03) or 1 / (n - 1), after=before, on_error="skip")
    report = pipeline.map(abs, name="after", workers=2).run(range(24))
    assert [(row.name, row.items, row.errors) for row in report.stages] == [
        ("before", 24, 0),
        ("work", 18, 1),
        ("after", 17, 0),
    ]
    assert report.bottleneck == "work" and report["work"].busy >= 18 * 0.03
    assert report["before"].blocked > report["before"].busy
    assert report["after"].starved > report["after"].busy
    lines = str(report).splitlines()
    assert lines[0].split() == ["stage", "workers", "items", "errors", "busy", "starved", "blocked"]
    assert lines[3].startswith("work") and lines[3].endswith("<- bottleneck")


@pytest.mark.parametrize("slow", ["source", "consumer"])
def test_the_bottleneck_may_lie_outside_the_stages(slow):
    def source():
        for number in range(20):
            time.sleep(0.01 * (slow == "source"))
            yield number

    stream = Pipeline().map(abs).stream(source())
    for _ in stream:
        time.sleep(0.01 * (slow == "consumer"))
    assert stream.report.bottleneck == slow


def test_progress_can_be_followed_from_code_and_in_a_log(capsys):
    reports = []
    Pipeline().map(time.sleep).run([0.01] * 50, progress=reports.append)
    counts = [report["sleep"].items for report in reports]
    assert counts == sorted(counts) and counts[0] < counts[-1] == 50
    Pipeline().map(abs).run(range(1000), progress=True)
    assert capsys.readouterr().err.startswith("1,000 of 1,000 inputs (100%)")


def test_progress_counts_the_inputs_that_are_finished(capsys):
    with pytest.raises(ZeroDivisionError):
        Pipeline().map(abs).batch(10).map(lambda rows: 1 / (20 - rows[0])).run(
            range(50), progress=True
        )
    assert capsys.readouterr().err.startswith("20 of 50 inputs")


def test_progress_on_a_terminal_is_a_live_table_that_leaves_standard_output_alone():
    ours, theirs = pty.openpty()
    code = """if True:
        import time, betimes
        stage = lambda n: time.sleep(0.1) or print(n)
        betimes.Pipeline().map(stage, name='[red]x').run(range(4), progress=True)
    """
    script = subprocess.Popen(
        [sys.executable, "-c", code],
        stdout=subprocess.PIPE,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
    )
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 65536):
            shown += chunk
    os.close(ours)
    assert script.communicate()[0] == b"0\n1\n2\n3\n"
    assert shown.count(b"[red]x") >= 2 and b"bottleneck" in shown and b"4 of 4 inputs" in shown
