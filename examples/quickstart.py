"""A village that builds houses. Serve it with `betimes serve examples.quickstart:app`."""

from betimes import App

app = App()


@app.task
def build(village: int, house: str) -> str:
    print(f"village {village} finished its {house}")
    return house
