"""Instants and addresses as the dashboard writes them."""

import re

from betimes.times import to_datetime
from betimes.urls import masked


def moment(micros: int) -> str:
    return f"{to_datetime(micros):%Y-%m-%d %H:%M:%S.%f}"[:-3] + " UTC"


def address(url: str) -> str:
    """A query's values are often a key, and a screen is seen by more people than an API is."""
    path, mark, query = masked(url).partition("?")
    return path + mark + re.sub(r"(^|&)([^&=]*=)?[^&]+", r"\1\2***", query)
