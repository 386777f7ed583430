"""Query strings and forms."""

from urllib.parse import unquote_to_bytes

from betimes.model import payloads
from betimes.model.errors import InvalidJob, TooLarge, shown
from betimes.operations.requests import text_payload

_MAX_PARAMETERS = 10_000


def parse_query(query: bytes) -> dict[str, str | list[str]]:
    """Like `parse_qs`, but several times faster, and it names a value that is not UTF-8."""
    if len(query) > 3 * payloads.MAX_BYTES or query.count(b"&") > _MAX_PARAMETERS:
        raise TooLarge("the payload is over the limit of 1 MiB or 10,000 parameters")
    pairs = query.decode("latin-1").replace("+", " ").split("&")
    parts = [pair.partition("=")[::2] for pair in pairs if pair]
    if b"%" in query or not query.isascii():
        parts = [(_unquote(name, name), _unquote(name, value)) for name, value in parts]
    values: dict[str, str | list[str]] = dict(parts)
    return values if len(values) == len(parts) else text_payload(parts)


def _unquote(name: str, text: str) -> str:
    try:
        return unquote_to_bytes(text.encode("latin-1")).decode()
    except UnicodeDecodeError:
        raise InvalidJob(f"the parameter {shown(name)} is not UTF-8 text") from None


def only(values: dict[str, str | list[str]], name: str) -> str | None:
    """Take out a parameter that may be given once."""
    value = values.pop(name, None)
    if isinstance(value, list):
        raise InvalidJob(f"{name} is given {len(value)} times")
    return value
