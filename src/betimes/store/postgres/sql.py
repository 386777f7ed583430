"""Statements with named parameters. Values travel apart from the text, so no log shows them."""

import re
from collections.abc import Iterable
from hashlib import blake2b
from typing import NamedTuple

import msgspec

TAG = "/* betimes */"
"""Begins every statement, so that Betimes's sessions can be told from an application's."""

FORCE_SYNC = """CASE current_setting('synchronous_commit')
    WHEN 'off' THEN set_config('synchronous_commit', 'on', true)
END"""

_PARAMETER = re.compile(r"\$([a-z_]+)\b(?!\$)")


class Call(NamedTuple):
    """A statement with its values. `name` is what a connection prepares the text as."""

    text: bytes
    values: list[bytes | None]
    name: bytes


class Sql:
    """A statement in which `$name` stands for a value. Call it with the values."""

    def __init__(self, text: str) -> None:
        self._names = list(dict.fromkeys(_PARAMETER.findall(text)))
        numbered = _PARAMETER.sub(lambda found: f"${self._names.index(found[1]) + 1}", text)
        self._text = f"{TAG} {numbered.strip()}".encode()
        self.name = b"betimes_" + blake2b(self._text, digest_size=8).hexdigest().encode()

    def __call__(self, **values: object) -> Call:
        given = [values[name] for name in self._names]
        encoded = [None if each is None else str(each).encode() for each in given]
        return Call(self._text, encoded, self.name)


# psycopg's own adapter takes several times as long as these for each element.
def numbers(values: Iterable[int | None]) -> str:
    """The literal of an array of integers or booleans."""
    return f"{{{msgspec.json.encode(list(values))[1:-1].decode()}}}"


def texts(values: Iterable[str | None]) -> str:
    """The literal of an array of text."""
    quoted = [
        "NULL" if each is None else '"' + each.replace("\\", "\\\\").replace('"', '\\"') + '"'
        for each in values
    ]
    return f"{{{','.join(quoted)}}}"


def blobs(values: Iterable[bytes]) -> str:
    """The literal of an array of bytea."""
    return texts(f"\\x{each.hex()}" for each in values)
