"""The search of the jobs page, as its links and forms carry it."""

import re
from collections.abc import Mapping
from urllib.parse import urlencode

_TYPED = ("key", "lane", "task")
_FIELDS = (*_TYPED, "state", "queue", "error")


def read(given: Mapping[str, str]) -> dict[str, str]:
    """The search in a query or a form. Spaces around what was typed do not count."""
    search = {name: given.get(name, "") for name in _FIELDS}
    if "exact" not in given:
        search |= {name: search[name].strip() for name in _TYPED}
    return {name: value for name, value in search.items() if value}


def fields(search: Mapping[str, str]) -> dict[str, str]:
    """What a link or a form must send for `read` to give this search."""
    has_spaces = any(value != value.strip() for name, value in search.items() if name in _TYPED)
    return {**search, "exact": "1"} if has_spaces else dict(search)


def query(search: Mapping[str, str]) -> str:
    return urlencode(fields(search))


def id_in(search: Mapping[str, str]) -> int | None:
    """The id that was typed in place of a key, if it can be one."""
    found = re.fullmatch(r"#?(\d{1,18})", search.get("key", ""), re.ASCII)
    return int(found[1]) if found else None
