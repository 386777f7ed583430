"""The game's numbers."""

from typing import Literal, NamedTuple

Kind = Literal["farm", "sawmill", "mine"]


class Price(NamedTuple):
    wood: int
    seconds: int


BUILDINGS: dict[Kind, Price] = {
    "farm": Price(wood=30, seconds=10),
    "sawmill": Price(wood=40, seconds=20),
    "mine": Price(wood=80, seconds=45),
}
PRODUCTS: dict[Kind, str] = {"sawmill": "wood", "mine": "gold"}

PLOTS = 6
TOP_LEVEL = 3
START = {"wood": 300, "wheat": 10, "gold": 20}

BEAT = 15
"""A sawmill or a mine yields this often, in seconds."""
YIELD = 5

SEED = 2
GROWING = 30
HARVEST = 6

HURRY_COST = 5
HURRY_SECONDS = 15


def price(kind: Kind, level: int) -> Price:
    first = BUILDINGS[kind]
    return Price(first.wood * level, first.seconds * level * level)
