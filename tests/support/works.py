"""An app with something for each part of the dashboard."""

import time

from betimes import Pipeline, current_job
from tests.support.village import app


def fetch(item: int) -> int:
    return item


def grind(item: int) -> int:
    time.sleep(0.05)
    return item


app.pipeline("mill", Pipeline().map(fetch).map(grind).map(str))
app.task(name="yearly", cron="@yearly", tz="Europe/Helsinki")(lambda: None)
app.task(name="paced", rate=0.01)(lambda: None)


@app.task(backoff=0.01)
def stumble(times: int) -> str:
    if current_job().attempt <= times:
        raise OSError(f"stumble {current_job().attempt}")
    return "upright"


@app.task(backoff=lambda attempt: 0 if attempt < 3 else 3600)
def hopeless() -> None:
    raise OSError("no route")


@app.task(rate=1000, workers=1)
def plodding() -> None:
    time.sleep(3600)
