"""Showing a webhook's URL without its secrets.

Receivers put their secrets anywhere but in the origin, so everything else is hidden: the user name
and password, the path, the query and the fragment.
"""

import base64
import html
import re
from urllib.parse import unquote

MASK = "***"

_PARTS = re.compile(r"([^:/?#]+://)(?:([^/?#]*)@)?([^/?#]*)(.*)", re.DOTALL)
_URL = re.compile(r"https?://[^\s'\"]+", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]+")
_PARAMETER_NAME = re.compile(r"(?<=[?&])[A-Za-z_-]{1,20}=(?=[^=&#])")
_ESCAPE = re.compile(r"&#?\w{1,10};|\\u([0-9a-fA-F]{4})")
_BEFORE_ANSWER = re.compile(r"\S+ (?:answered \d+ |could not be reached: its answer is not HTTP )")
_MASKS = re.compile(r"\0(?:[^\w\s]*\0|_\0)*")

# A word this long is unlikely to occur inside another by chance.
_TELLING_LENGTH = 6


def masked(url: str) -> str:
    """A URL as it may be shown, such as `https://***@hooks.example:8443/***`."""
    if (parts := _PARTS.fullmatch(url)) is None:
        return MASK
    scheme, credentials, host, rest = parts.groups()
    user = "" if credentials is None else f"{MASK}@"
    return scheme + user + host + (rest if rest in ("", "/") else f"/{MASK}")


def with_urls_masked(text: str) -> str:
    return _URL.sub(lambda found: masked(found[0]), text)


def without_secrets(text: str, url: str) -> str:
    """A receiver's answer, with whatever it repeats of the hidden parts of `url` masked.

    It may repeat any part, escaped in any way or cut short, so the two are compared word by word.
    """
    secrets = _secret_words(url)
    telling = [secret for secret in secrets if len(secret) >= _TELLING_LENGTH]

    def hide(found: re.Match[str]) -> str:
        word = found[0].lower()
        is_secret = word in secrets or (
            len(word) >= _TELLING_LENGTH and any(word in each or each in word for each in telling)
        )
        return "\0" if is_secret else found[0]

    return _MASKS.sub(MASK, _WORD.sub(hide, _unescaped(text).replace("\0", " ")))


def masked_error(error: str | None, url: str | None) -> str | None:
    """A job's stored error as it may be shown. Older stores hold receivers' answers unmasked."""
    if error is None or url is None or (lead := _BEFORE_ANSWER.match(error)) is None:
        return error
    return lead[0] + without_secrets(error[lead.end() :], url)


def _secret_words(url: str) -> set[str]:
    parts = _PARTS.fullmatch(url)
    credentials, rest = (parts[2] or "", parts[4]) if parts else ("", url)
    # An answer such as "token is missing" is of no use without the parameter's name.
    hidden = [credentials, _PARAMETER_NAME.sub("", rest)]
    if credentials:
        user, _, password = credentials.partition(":")
        hidden.append(base64.b64encode(unquote(f"{user}:{password}").encode()).decode())
    return set(_WORD.findall(_unescaped(" ".join(hidden)).lower()))


def _unescaped(text: str) -> str:
    """Undo HTML's and JSON's escapes, and percent-encoding even if it was applied again."""
    text = _ESCAPE.sub(_character, text)
    return unquote(unquote(unquote(text)))


def _character(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16)) if escape[1] else html.unescape(escape[0])
