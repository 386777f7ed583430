"""Made-up work to fill the dashboard: `make demo-dashboard`."""

import random
import time

from betimes import App, Pipeline

app = App()
chance = random.Random()


@app.task
def build(village: int, house: str) -> None:
    pass


@app.task
def harvest(village: int) -> None:
    pass


@app.task(attempts=3)
def send_receipt(order: int) -> None:
    if order % 23 == 0:
        raise ConnectionError(f"the mail server refused order {order}")


def fetch(village: int) -> int:
    time.sleep(0.02)
    return village


def draw(village: int) -> int:
    time.sleep(0.13)
    return village


def save(villages: list[int]) -> None:
    time.sleep(0.05)


maps = app.pipeline(
    "draw_map",
    Pipeline().map(fetch, workers=2).map(draw, workers=3).batch(10, within=0.5).map(save),
)


@app.task(cron="*/2 * * * * *", retain=60)
def play() -> None:
    """What the players do in two seconds. They come in waves."""
    jobs = []
    for _ in range(chance.randint(10, 20) + abs(int(time.time()) % 300 - 150) // 3):
        village, house = chance.randrange(1, 10_000), chance.choice(["farm", "mill", "wall"])
        soon, later = chance.uniform(0.2, 2.2), chance.expovariate(1 / 240)
        building = build.using(delay=later, key=f"v{village}:{house}", if_exists="keep")
        jobs += [building.prepare(village, house), harvest.using(delay=soon).prepare(village)]
    for village in range(30):
        jobs.append(maps.using(delay=0.2 + village / 15).prepare(village))
    jobs.append(send_receipt.using(delay=1).prepare(chance.randrange(10_000)))
    app.enqueue_many(jobs)


@app.task(cron="0 3 * * *", tz="Europe/Helsinki")
def rank_villages() -> None:
    pass
