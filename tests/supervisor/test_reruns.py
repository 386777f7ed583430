"""A job whose own process dies is run again by the same worker, with no new claim."""

import os
import signal

import pytest

from tests.support import eventually

APP = """
import os, time
from pathlib import Path
from betimes import App, Pipeline

app = App()

def first_run_hangs(item: int) -> None:
    is_first = not Path("starts").exists()
    with open("starts", "a") as starts:
        starts.write(f"{os.getpid()}\\n")
    time.sleep(60 * is_first)

app.task(name="task", mode="process", workers=1)(first_run_hangs)
app.task(name="other")(lambda: None)
stages = Pipeline().map(first_run_hangs, mode="process", workers=1, on_error="skip")
app.pipeline("pipeline", stages)
"""


@pytest.mark.parametrize(("task", "payload"), [("task", {"item": 1}), ("pipeline", 1)])
def test_a_stale_worker_does_not_start_a_cancelled_job_again(site, task, payload):
    (site.folder / "apart.py").write_text(APP)
    starts = site.folder / "starts"
    stale = site.worker("--lease", "1", "--only", task, app="apart:app")
    site.worker("--lease", "1", "--only", "other", app="apart:app")
    job = site.add(task, payload)
    first = eventually(lambda: starts.exists() and starts.read_text())
    with site.between_writes():
        stale.freeze()
    os.kill(int(first), signal.SIGKILL)
    eventually(lambda: site.jobs.get(job.id).state == "scheduled")
    site.jobs.cancel(job.id)

    stale.signal(signal.SIGCONT)
    eventually(lambda: "outcomes were discarded" in stale.log)
    assert starts.read_text() == first
