"""Showing a webhook's URL without its secrets."""

import re

_CREDENTIALS = re.compile(r"(?<=://)[^/?#]*@")


def masked(url: str) -> str:
    """A URL as it may be shown: without its user name and password."""
    return _CREDENTIALS.sub("***@", url, count=1)
